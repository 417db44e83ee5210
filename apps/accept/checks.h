/* The stages of a run. Each adds to the verdict, and does nothing more after Ctrl-C. */
#ifndef VERVE_ACCEPT_CHECKS_H
#define VERVE_ACCEPT_CHECKS_H

#include "rack.h"

void describe_nics(const struct rack *rack);
void compare_ends(const struct link *link);

void run_perftest(const struct rack *rack, const struct round *round, enum test test);
void run_verve(const struct rack *rack, const struct round *round, enum test test);

/* Every other host sends to the first, on all NICs at once. */
void run_incast(const struct rack *rack);

void report_costs(void);
void rank_hosts(const struct rack *rack);

#endif
