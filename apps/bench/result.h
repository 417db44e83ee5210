/* A result is one JSON object. The table, the CSV and the plots are views of it. */
#ifndef VERVE_BENCH_RESULT_H
#define VERVE_BENCH_RESULT_H

#include "caller.h"
#include "fields.h"

/* Adds up the last measurement of every caller. `latency` receives the histogram that the run is
 * about: in an incast, the small call's. NULL if memory ran out. */
json_t *result_create(const struct caller *callers, bool interrupted, struct histogram *latency);

double flow_seconds(const struct flow *flow);
double gigabits_per_second(double calls_per_second, size_t size);

#endif
