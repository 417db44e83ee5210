/* The client's side of a call, from submission to its one completion. */
#ifndef VERVE_TRANSPORT_CALL_H
#define VERVE_TRANSPORT_CALL_H

#include "transport/transfer.h"

enum call_phase {
    CALL_IDLE,
    CALL_WAITING,   /* for a slot; item.link is in session->waiting */
    CALL_ACTIVE,    /* has a slot */
    CALL_CONCLUDED, /* has its result; settling, or item.link is in engine->finished */
};

/* Lives in the call's `reserved`. */
struct call_state {
    struct item item;
    struct session *session;
    struct transfer *transfer; /* NULL while request and reply are one frame each */
    int64_t deadline;          /* 0: not yet worked out; see deadlines.h */
    uint8_t phase;
    bool session_failed; /* the session's reason explains its status */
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

/* In ns; negative: none. */
static inline int64_t call_timeout(const struct session *session, const struct verve_call *call)
{
    return call->timeout_ns ? call->timeout_ns : session->default_timeout;
}

int call_submit(struct session *session, struct verve_call *call);

/* Ends a waiting or active call with `status`. Its callback runs from engine_chores. */
void call_abort(struct verve_call *call, int status);

/* Gives free slots to waiting calls. */
void calls_start(struct session *session);
void calls_fail_all(struct session *session);

/* Those with VERVE_CALL_FAIL_FAST, after a failed attempt to connect. */
void calls_fail_impatient(struct session *session);

void calls_complete_finished(struct engine *engine);

void call_on_reply(struct session *session, const struct frame *frame);
bool call_on_reply_head(struct session *session, const struct frame *frame);

/* Concludes the call if all of its reply has arrived. */
void call_check_reply(struct transfer *transfer);

/* Sets verve_errmsg() for a call that failed. */
void call_explain(const struct session *session, struct verve_call *call);
int outcome_status(uint32_t outcome);

#endif
