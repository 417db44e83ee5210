/* The client's side of a call: its state, its slot and its one completion. */
#ifndef VERVE_TRANSPORT_CALL_CALL_H
#define VERVE_TRANSPORT_CALL_CALL_H

#include "transport/bulk/transfer.h"
#include "transport/call/connection.h"

enum call_phase {
    CALL_IDLE,
    CALL_WAITING,   /* for a slot; frame.link is in connection->waiting */
    CALL_ACTIVE,    /* has a slot */
    CALL_CONCLUDED, /* has its result; settling, or frame.link is in context->finished */

    /* In these the struct's state is the engine's owner's. */
    CALL_PREPARED, /* idle, but its next submission is managed */
    CALL_CROSSING, /* from another thread */
    CALL_MANAGED,
};

/* Where a call was last known to be. */
enum whereabouts {
    WHERE_SENT,
    WHERE_UNSENT,    /* in `waiting`, with frame.number others before it */
    WHERE_BLOCKED,   /* it has a slot, but not all of it has left */
    WHERE_ANSWERED,  /* its reply is on its way in */
    WHERE_AT_SERVER, /* plus an enum request_place */
};

/* Beyond this, frame.number does not count. */
#define AHEAD_MAX 1000

#define CALL_PUBLIC_FLAGS (VERVE_CALL_FAIL_FAST | VERVE_CALL_IDEMPOTENT | VERVE_CALL_HEDGE)

/* A flag for the library's own calls: it is a struct traced_call. */
#define CALL_TRACED 0x8000u

struct traced_call {
    struct verve_call call;
    struct trace_context trace;
};

/* Set as one word at submission. */
struct call_progress {
    _Alignas(8) uint8_t phase;
    bool has_deadline; /* it has seen a tick */
    bool promised;     /* the server tracks its reply, so the client need not ask for it */
    bool late;         /* it waits for its path's turn to probe */
    uint8_t backoff;
    bool connection_failed : 1; /* the path's reason explains its status */
    bool outlasts_path : 1;     /* it came when the path was already lost, and waits for the next */
    bool asked : 1;             /* its server, where it is, since its deadline is near */
    uint8_t whereabouts : 3;
    bool to_retry; /* a draining server did not take it, so it waits again once concluded */
};

/* Lives in the call's `reserved`. */
struct call_state {
    struct call_progress progress;
    struct timer timer; /* while in context->recent, `at` is when it joined */
    struct connection *connection;
    struct frame frame;        /* its request, or a query about it; if FRAME_SENT, no transfer */
    struct transfer *transfer; /* NULL while request and reply are one frame each */
    int64_t deadline;
};

_Static_assert(sizeof(struct call_state) <= sizeof(((struct verve_call *)0)->reserved), "fits");

static inline struct call_state *call_state(struct verve_call *call)
{
    void *reserved = call->reserved;
    return reserved;
}

static inline struct verve_call *call_of(struct call_state *state)
{
    return container_of(state, struct verve_call, reserved);
}

static inline struct call_state *call_state_of_frame(struct frame *frame)
{
    return container_of(frame, struct call_state, frame);
}

static inline bool call_is_idle(struct verve_call *call)
{
    uint8_t phase = call_state(call)->progress.phase;
    return phase == CALL_IDLE || phase == CALL_PREPARED;
}

/* Whether another thread has asked for that. */
static inline bool call_is_cancelling(const struct verve_call *call)
{
    return __atomic_load_n(&call->cancelling, __ATOMIC_RELAXED);
}

/* NULL if the slot is free or abandoned. */
static inline struct call_state *slot_call(const struct slot *slot)
{
    return (uintptr_t)slot->owner > (uintptr_t)SLOT_ABANDONED ? call_state(slot->owner) : NULL;
}

/* In ns, or VERVE_FOREVER. */
static inline int64_t call_timeout(const struct connection *connection,
                                   const struct verve_call *call)
{
    return call->timeout_ns ? call->timeout_ns : connection->table.default_timeout;
}

static inline void slot_free(struct call_table *table, struct slot *slot, uint32_t index)
{
    slot->owner = NULL;
    slot->next_free = table->free_slot;
    table->free_slot = index;
    table->context->spare_calls++;
}

static inline void call_set_result(struct verve_call *call, int status, bool may_have_run)
{
    call->status = status;
    call->code = 0;
    call->may_have_run = may_have_run;
    call->reply = NULL;
    call->reply_len = call->reply_body_len = 0;
}

/* The time that it has left, as its request's frame gives it. */
uint32_t call_timeout_to_wire(struct call_state *state);

/* Leaves the slot free if the server has never heard of the call, and else tells the server. */
void call_leave_slot(struct call_state *state, bool timed_out);

/* The call has its result and no slot. Its callback runs from the deferred work. */
void call_conclude(struct call_state *state);

/* Concludes a waiting or active call with `status`. The caller then refills the slot. */
void call_end(struct call_state *state, int status);

/* Except those that can wait for the next path, if this one was up and there will be a next. */
void calls_fail_all(struct connection *connection);

/* Sets its deadline, unless it has one. Its timer is in context->recent or on the wheel. */
void call_fix_deadline(struct call_state *state);

/* Those with VERVE_CALL_FAIL_FAST, after a failed attempt to connect. */
void calls_fail_impatient(struct connection *connection);

void calls_complete_finished(struct call_context *context);

/* call_status.c. Sets verve_errmsg() for a call that failed. */
void call_explain(struct verve_call *call);
int outcome_status(uint32_t outcome);

/* -EBUSY for a struct that is in use. */
int call_check_idle(struct verve_call *call);

#endif
