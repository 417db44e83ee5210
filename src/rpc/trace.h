/* A trace context as W3C's traceparent header writes it. */
#ifndef VERVE_RPC_TRACE_H
#define VERVE_RPC_TRACE_H

#include "transport/packet/wire.h"
#include "verve.h"

int trace_parse(struct trace_context *trace, const char *text);

/* Empty if it is not set. */
void trace_format(const struct trace_context *trace, char text[VERVE_TRACE_SIZE]);

#endif
