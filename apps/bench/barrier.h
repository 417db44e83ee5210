/* Where the clients of an incast wait for each other, and learn each other's results. */
#ifndef VERVE_BENCH_BARRIER_H
#define VERVE_BENCH_BARRIER_H

#include "verve.h"

/* Handles METHOD_BARRIER. A process holds one barrier at a time, across all of its endpoints. */
void barrier_wait(verve_request *request, const void *data, size_t len, void *arg);

/* Sends away whoever is waiting. Call it before the endpoints close. */
void barrier_abort(void);

#endif
