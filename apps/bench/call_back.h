/* The server's half of -b: it calls the client as the client calls it. */
#ifndef VERVE_BENCH_CALL_BACK_H
#define VERVE_BENCH_CALL_BACK_H

#include "verve.h"

struct call_back;

/* Handles METHOD_CALL_BACK. `*state` starts as NULL and keeps the sessions for later runs. They go
 * only to the address that the request came from. */
void call_back_run(struct call_back **state, verve_endpoint *endpoint, verve_request *request,
                   const void *data, size_t len);

/* Both take NULL. `values` has VERVE_COUNTER_COUNT entries. */
void call_back_add_counters(const struct call_back *state, uint64_t *values);
void call_back_release(struct call_back *state);

#endif
