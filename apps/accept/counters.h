/* The change in each NIC's counters over all tests. */
#ifndef VERVE_ACCEPT_COUNTERS_H
#define VERVE_ACCEPT_COUNTERS_H

#include <jansson.h>

#include "cluster.h"

/* `port` is from `verve-info --health`, which also says what is a fault. */
void counters_add(struct nic *nic, const json_t *port);

/* Fails each NIC that counted one, such as a CRC error or a link flap. */
void judge_faults(const struct cluster *cluster);

void report_counters(const struct cluster *cluster);

#endif
