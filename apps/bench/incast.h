/* What an incast adds to a run: a common start, and the figures of every flow of every client. */
#ifndef VERVE_BENCH_INCAST_H
#define VERVE_BENCH_INCAST_H

#include "caller.h"

/* Both run between steps, and return an exit status. */

/* Waits until --clients processes are ready. */
int incast_gather(struct caller *callers);

/* Adds `flows`, `total_gbps` and `fairness`. Where the other clients cannot be heard, those cover
 * this process alone, and `clients` is 1. */
int incast_summarise(struct caller *callers, json_t *result);

/* Jain's index of the "gbps" of `flows`: 1 if all are equal, 1/n if one has everything. */
double jain_fairness(const json_t *flows);

#endif
