/* The stages of a run. Each adds to the verdict, and does nothing more after Ctrl-C. */
#ifndef VERVE_ACCEPT_CHECKS_H
#define VERVE_ACCEPT_CHECKS_H

#include <jansson.h>

#include "cluster.h"

/* probe.c: asks every host about itself and its NICs. Returns whether one of them refused the
 * devices or the configuration as bad usage. */
bool probe_hosts(struct cluster *cluster);

/* inspect.c: what is wrong with a NIC before any test */
void inspect_card(struct nic *nic, const json_t *report, const json_t *port, bool socket_direct);
void inspect_plan(struct nic *nic, const json_t *steps);
void inspect_peers(const struct cluster *cluster);

/* compare.c */
void describe_nics(const struct cluster *cluster);
void compare_ends(struct link *link);
void report_nics(const struct cluster *cluster);

/* perftest.c, rpc.c */
void run_perftest(const struct cluster *cluster, const struct batch *batch, enum test test);
void run_verve(const struct cluster *cluster, const struct batch *batch, enum test test);
void run_incast(const struct cluster *cluster, const struct batch *batch);

/* rank.c, suspects.c: `links` are those of all rounds of pairs. */
void rank_hosts(const struct cluster *cluster, const struct batch *links);
void report_suspects(const struct cluster *cluster, const struct batch *links);

#endif
