/* What becomes of each call and request, once verve_observe asks: counts, times and the hook. */
#ifndef VERVE_RPC_OBSERVER_H
#define VERVE_RPC_OBSERVER_H

#include "rpc/endpoint.h"

#include <stdio.h>

/* Fills in the name and the trace. `is_known` is false for a method that has no handler. */
void observer_report(struct verve_endpoint *endpoint, struct verve_observation *seen,
                     const struct trace_context *trace, bool is_known);

#define OBSERVER_FAMILIES 6

/* Any thread. One family's samples of an endpoint, after its heading if *has_heading is false. */
void observer_print(FILE *out, struct verve_endpoint *endpoint, int family, const char *labels,
                    bool *has_heading);

void observer_free(struct observer *observer);

#endif
