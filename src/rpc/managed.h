/*
 * A managed call is one that the library does not send as it is: it goes to a pool, is observed, or
 * has a trace or a parent. Each attempt at it is an ordinary call of the library's own.
 */
#ifndef VERVE_RPC_MANAGED_H
#define VERVE_RPC_MANAGED_H

#include "rpc/session.h"
#include "transport/call/call.h"
#include "transport/call/request.h"

/* What verve_set_trace and verve_inherit leave for the next submission. */
struct call_origin {
    struct trace_context trace;
    struct verve_request *parent; /* or NULL; it may have been answered, and its struct reused */
    uint64_t family;              /* the parent's, which tells */
    struct verve_endpoint *parent_endpoint;
    int64_t deadline;
};

/* In the `reserved` of a call that is prepared, crossing or managed. */
struct outer_state {
    struct call_progress progress;
    struct task task; /* while crossing */
    struct managed_call *managed;
    bool has_origin;
    struct connection *connection;
    struct call_origin origin;
} __attribute__((may_alias));

_Static_assert(offsetof(struct outer_state, connection) == offsetof(struct call_state, connection),
               "verve_cancel finds it in either");
_Static_assert(sizeof(struct outer_state) <= offsetof(struct call_state, transfer),
               "an idle call has no transfer");

static inline struct outer_state *outer_state(struct verve_call *call)
{
    void *reserved = call->reserved;
    return reserved;
}

/* The origin lies over fields that call_submit expects to be zero. */
static inline void outer_state_end(struct verve_call *call)
{
    outer_state(call)->origin = (struct call_origin){0};
    outer_state(call)->progress.phase = CALL_IDLE;
}

struct attempt {
    struct traced_call sent;
    struct managed_call *managed; /* NULL: not in flight */
    struct pool_member *member;   /* or NULL */
    int64_t began;
    uint32_t ahead; /* the member's calls at that time */
};

/* Where a pool's calls go. None of these runs the application's code. */
struct router {
    /* Starts an attempt, has the call wait in `queued`, or gives it up. */
    void (*route)(struct managed_call *managed);
    /* Returns whether the call deserves another attempt. */
    bool (*attempt_ended)(struct attempt *attempt, bool is_wanted);
    /* -ENOBUFS if a new call would find every live member's queue full. */
    int (*check_room)(const struct server_pool *pool);
};

struct managed_call {
    struct verve_call *call;
    struct verve_session *session; /* held */
    struct list link;              /* in endpoint->managed */
    struct list sibling;           /* in parent->children */
    struct verve_request *parent;  /* pinned; or NULL */
    struct trace_context trace;
    int64_t began, deadline;
    uint32_t attempt_count;
    bool may_have_run;
    bool is_settled; /* `call` has its result, and waits only for its attempts to end */
    bool is_hedged;
    char *reason;        /* for a result that had to wait; or NULL */
    struct buffer reply; /* likewise */
    struct task task;
    char peer[ADDRESS_TEXT_SIZE]; /* of the attempt that settled it, if it is observed */

    /* The router's. Settling the call stops the timer, and takes it off the queue. */
    struct timer timer;
    struct list queued;
    const struct pool_member *last; /* only to compare with */
    uint32_t lost;                  /* attempts that may have run */

    struct attempt attempts[2];
};

/* request_deadline for any thread, also while the request's handler runs. */
static inline int64_t deadline_of(const struct verve_request *request)
{
    if (is_owner(endpoint_of(request->connection)))
        method_keep_timed(request_method(request));
    if (!request_arrival(request))
        request_set_arrival((struct verve_request *)request, clock_now());
    return request_deadline(request);
}

/* For struct call_context and struct server. */
int managed_submit(struct connection *connection, struct verve_call *call, bool has_origin);
void managed_cancel_children(struct verve_request *request);

/* One of `attempts` is free. NULL if the session refused it, with the error in *error. */
struct attempt *managed_attempt(struct managed_call *managed, struct verve_session *session,
                                int *error);

/* The application's call for one whose reply is about to be placed; a rival attempt is ended. */
struct verve_call *managed_claim_placing(struct verve_call *sent);

/* Unless it is settled, completes it from the loop with `status` and verve_errmsg(). */
void managed_give_up(struct managed_call *managed, int status);
void managed_cancel(struct managed_call *managed);

#endif
