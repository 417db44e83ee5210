/* The server's side of a call, from its arrival until the client has the reply. */
#ifndef VERVE_TRANSPORT_REQUEST_H
#define VERVE_TRANSPORT_REQUEST_H

#include "transport/transfer.h"

enum request_state {
    REQUEST_PLAIN,      /* the application's, and holding nothing beyond the first part below */
    REQUEST_HANDLING,   /* the application's */
    REQUEST_ASSEMBLING, /* its data has not all arrived */
    REQUEST_REPLYING,   /* `item` is its reply */
    REQUEST_RETIRING,   /* out of its slot, and waiting for the NIC */
    REQUEST_RETIRED,    /* waiting only for its pins */
};

#define INLINE_REPLY_SIZE 128

struct verve_request {
    struct item item; /* its frame has the slot and sequence from the start */
    struct session *session;
    const void *data; /* while the handler runs, or once kept */
    uint32_t len;
    uint32_t timeout; /* as on the wire */
    int64_t arrived_at;
    _Atomic uint8_t state;
    _Alignas(16) char inline_reply[INLINE_REPLY_SIZE];

    /* The rest is zero in a plain request, and in the pool. */
    struct transfer *transfer;
    struct buffer held; /* `data`, if that is not in the ring */
    uint32_t body_len;
    uint32_t pins;     /* handlers that are reading `held` */
    int cancel_status; /* why its body will not come */
    bool holds_session;
    struct list detached; /* in session->detached, once out of its slot while still unanswered */
    atomic_bool cancelled;

    /* These belong to whichever thread the application answers from. */
    atomic_bool receiving; /* a `received` callback is owed */
    bool body_taken;
    bool kept;
    bool answered;
    bool reply_is_held; /* the reply's data lies within `held` */
    bool reply_copied;
    struct buffer reply, unused_slot;
    const void *reply_data;
    uint32_t reply_len;
    uint16_t code;
    uint8_t outcome;
    struct task task; /* these two carry its work from that thread to the loop */
    void *handoff;
};

static inline enum request_state request_state(const struct verve_request *request)
{
    return atomic_load_explicit(&request->state, memory_order_relaxed);
}

static inline void request_set_state(struct verve_request *request, enum request_state state)
{
    atomic_store_explicit(&request->state, state, memory_order_relaxed);
}

/* Any thread, before it touches the second part of the struct. */
static inline void request_complicate(struct verve_request *request)
{
    if (request_state(request) == REQUEST_PLAIN)
        request_set_state(request, REQUEST_HANDLING);
}

static inline struct verve_request *request_of(const struct transfer *transfer)
{
    return container_of(transfer->head, struct verve_request, item);
}

/* For a plain request whose reply has been delivered. */
static ALWAYS_INLINE void request_recycle(struct engine *engine, struct session *session,
                                          struct verve_request *request)
{
    session->slots[request->item.frame.slot].owner = NULL;
    pool_put(&engine->requests, request);
}

/* Those that return bool return false for a malformed frame. */
void request_on_frame(struct engine *engine, struct session *session, const struct frame *frame);
bool request_on_cancel(struct session *session, const struct frame *frame);
bool request_on_finished(struct session *session, const struct frame *frame);

/* A new request in the frame's slot; NULL if the frame is stale or has been refused. */
struct verve_request *request_admit(struct session *session, const struct frame *frame);

/* Runs the handler, unless the method has none. */
void request_dispatch(struct verve_request *request, uint16_t method);

/* The handler of methods that have none. */
verve_handler request_unhandled;

/* Answers with a bare outcome, and retires the request. */
void request_refuse(struct verve_request *request, enum outcome outcome);

/* Takes it out of its slot, and frees it once nothing refers to it. */
void request_retire(struct verve_request *request);
void request_check_delivered(struct verve_request *request);

/* Returns request->transfer, which it makes if need be; NULL if out of memory. */
struct transfer *request_transfer(struct verve_request *request);

/* Room for `len` bytes of data in request->held, counted against max_reassembly. */
bool request_hold(struct verve_request *request, size_t len);
const void *request_keep(struct verve_request *request);

/* A pin keeps the struct, its data and its session, even past the reply. */
void request_pin(struct verve_request *request);
void request_unpin(struct verve_request *request);

/* Frees request->held if nothing needs it any more. */
void request_trim(struct verve_request *request);

/* Any thread: checks a verve_receive and claims the body. The loop then fetches it; if that fails,
 * `received` is not run. */
int request_claim_body(struct verve_request *request, const struct iovec *place, int count);
int request_fetch_body(struct verve_request *request, const struct iovec *place, int count,
                       verve_received *received, void *arg);
void request_unclaim_body(struct verve_request *request);
void request_end_body(struct transfer *transfer, int status);

/* Whether a drain has to wait for more than an acknowledgement. */
bool request_is_busy(const struct verve_request *request);

void requests_detach_all(struct session *session);

/* Retires those that the application never answered. For closing the endpoint. */
void requests_abandon_detached(struct session *session);

#endif
