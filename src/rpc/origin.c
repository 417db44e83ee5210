/* What a call takes from elsewhere: a trace, or the request on whose behalf it is made. */
#include "rpc/managed.h"

#include "base/error.h"
#include "rpc/trace.h"

#include <errno.h>

static struct call_origin *prepare(struct verve_call *call)
{
    struct outer_state *outer = outer_state(call);
    if (outer->progress.phase == CALL_IDLE)
        outer->origin = (struct call_origin){.deadline = NEVER};
    outer->progress.phase = CALL_PREPARED;
    return &outer->origin;
}

int verve_set_trace(struct verve_call *call, const char *traceparent)
{
    struct trace_context trace;
    int error = call_check_idle(call);
    if (!error)
        error = trace_parse(&trace, traceparent);
    if (!error)
        prepare(call)->trace = trace;
    return error;
}

int verve_inherit(struct verve_call *call, verve_request *parent)
{
    struct verve_endpoint *endpoint = endpoint_of(parent->connection);
    if (!request_is_the_applications(parent) || parent->answered)
        return fail(-EALREADY, "this request has already been answered");
    int error = call_check_idle(call);
    if (error)
        return error;
    request_complicate(parent);
    if (!parent->family)
        parent->family = ++endpoint->families;
    struct call_origin *origin = prepare(call);
    if (!origin->trace.is_set)
        origin->trace = parent->trace;
    origin->parent = parent;
    origin->family = parent->family;
    origin->parent_endpoint = endpoint;
    origin->deadline = deadline_of(parent);
    return 0;
}

int verve_request_trace(const verve_request *request, char traceparent[VERVE_TRACE_SIZE])
{
    trace_format(&request->trace, traceparent);
    return request->trace.is_set ? 0 : fail(-ENOENT, "the call carries no trace context");
}
