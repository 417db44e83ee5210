/* The server's side of a call: its state, and how long it and its memory last. */
#ifndef VERVE_TRANSPORT_CALL_REQUEST_H
#define VERVE_TRANSPORT_CALL_REQUEST_H

#include "transport/bulk/transfer.h"
#include "transport/call/connection.h"

/* A simple request holds nothing beyond the first part of the struct. */
enum request_state {
    REQUEST_SIMPLE,       /* the application's */
    REQUEST_HANDLING,     /* the application's, and not simple */
    REQUEST_ASSEMBLING,   /* its data has not all arrived */
    REQUEST_WAITING,      /* in a flow, for its turn */
    REQUEST_SIMPLE_REPLY, /* `frame` is its reply, and the slot's next call can reuse it as it is */
    REQUEST_REPLYING,     /* `frame` is its reply */
    REQUEST_RETIRING,     /* out of its slot, and waiting for the NIC */
    REQUEST_RETIRED,      /* waiting only for its pins */
};

enum callback_state {
    CALLBACK_NONE,
    CALLBACK_SET,
    CALLBACK_RUNNING,
};

#define INLINE_STORE_SIZE 64

struct verve_request {
    _Alignas(CACHE_LINE) struct frame
        frame; /* has its reply's subject from the start; `payload` is the store */
    struct connection *connection;
    const void *data;   /* while the handler runs, or once kept */
    int64_t arrived_at; /* 0 until request_stamp, which a quick reply never needs */
    union {             /* as in its first frame */
        uint64_t detail;
        struct {
            uint16_t frame_len, method;
            uint32_t timeout;
        };
    };
    uint32_t len;

    /* The store keeps a reply of one frame until the slot's next request confirms it. */
    uint32_t store_size; /* bytes that a reply may have there */
    _Atomic uint8_t state;
    _Alignas(8) char inline_store[INLINE_STORE_SIZE];
    struct buffer grown_store;

    /* The rest is zero in a simple request, and in the pool. */
    struct transfer *transfer;
    struct buffer held; /* `data`, if that is not in the ring */
    uint32_t body_len;
    uint32_t pins;     /* handlers that are reading `held` */
    int cancel_status; /* why its body will not come */
    bool holds_connection;
    bool promised; /* the client has been told that its reply will be tracked */
    atomic_bool cancelled;
    struct list detached; /* in connection->detached, once out of its slot and still unanswered */
    struct timer expiry;  /* at its deadline, if it holds more than a slot */
    struct list queued;   /* in `flow`; later in server->cancelled */
    struct flow *flow;
    verve_handler *handler; /* these two as they were when it arrived */
    void *arg;
    uint32_t reply_bytes; /* counted FOR_REPLIES */
    int64_t started_at;   /* its handler, if it is observed; or 0 */
    struct trace_context trace;
    _Atomic uint64_t family; /* names it to its children, since the struct is reused; or 0 */
    struct list children;    /* calls that are cancelled with it */

    /* These belong to whichever thread the application answers from. */
    atomic_bool receiving; /* a `received` callback is owed */
    _Atomic uint8_t callback_state;
    verve_cancelled *on_cancel;
    void *cancel_arg;
    bool body_taken;
    bool kept;
    bool answered;
    bool reply_is_held; /* the reply's data lies within `held` */
    bool reply_copied;
    struct buffer reply, unused_slot;
    const void *reply_data;
    uint32_t body_offset; /* of the range that is claimed */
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

static inline bool request_is_the_applications(const struct verve_request *request)
{
    return request_state(request) <= REQUEST_HANDLING;
}

static inline bool request_has_reply(const struct verve_request *request)
{
    enum request_state state = request_state(request);
    return state == REQUEST_SIMPLE_REPLY || state == REQUEST_REPLYING;
}

/* Any thread, before it touches the second part of the struct. */
static inline void request_complicate(struct verve_request *request)
{
    if (request_state(request) == REQUEST_SIMPLE)
        request_set_state(request, REQUEST_HANDLING);
}

static inline struct verve_request *request_of_frame(struct frame *frame)
{
    return container_of(frame, struct verve_request, frame);
}

static inline struct verve_request *request_of(const struct transfer *transfer)
{
    return request_of_frame(transfer->rts);
}

static inline struct call_context *request_context(const struct verve_request *request)
{
    return request->connection->table.context;
}

static inline struct server *request_server(const struct verve_request *request)
{
    return &request_context(request)->server;
}

static inline struct method *request_method(const struct verve_request *request)
{
    return &request_server(request)->methods[request->method];
}

static inline void request_set_arrival(struct verve_request *request, int64_t at)
{
    __atomic_store_n(&request->arrived_at, at, __ATOMIC_RELAXED);
}

static inline int64_t request_arrival(const struct verve_request *request)
{
    return __atomic_load_n(&request->arrived_at, __ATOMIC_RELAXED);
}

/* On the loop's thread: it counts as having arrived now, unless it has that time already. */
void request_stamp(struct verve_request *request, struct scheduler *scheduler);

/* Once it is stamped. */
static inline int64_t request_deadline(const struct verve_request *request)
{
    return request->timeout ? request_arrival(request) + timeout_from_wire(request->timeout)
                            : NEVER;
}

static inline void request_observe(const struct verve_request *request, enum outcome outcome)
{
    const struct server *server = request_server(request);
    if (server->observe)
        server->observe(request->connection, request, request->method, outcome);
}

/* Tells the client where it is, and that its reply will be tracked. */
void request_send_working(struct verve_request *request);

/* NULL if out of memory. */
struct verve_request *request_new(struct connection *connection);

/* Answers the frame's call with a bare outcome, which is tracked. */
void request_send_outcome(struct connection *connection, const struct frame_header *about,
                          enum outcome outcome);

/* Does that, and retires the request. */
void request_refuse(struct verve_request *request, enum outcome outcome);

/* The same for lack of time or memory, which is counted. */
void request_shed(struct verve_request *request, enum outcome outcome);

/* Takes it out of its slot, and frees it once nothing refers to it. */
void request_retire(struct verve_request *request);

/* Returns request->transfer, which it makes if need be; NULL if out of memory. */
struct transfer *request_transfer(struct verve_request *request);

/* Lets the request outlast its connection's own hold. */
void request_hold_connection(struct verve_request *request);

/* Has it cancelled at its deadline, since a client that has paused will not do so. */
void request_watch_deadline(struct verve_request *request);

/* Leaves the slot to the client's next call. The application still has to answer. */
void request_detach(struct verve_request *request);

/* Counts `bytes` more, or fewer, against the endpoint's limit and the peer's share. */
void request_count_memory(struct verve_request *request, enum memory_use use, int64_t bytes);

/* Room for `len` bytes of data in request->held, counted FOR_REQUESTS. */
bool request_hold(struct verve_request *request, size_t len);

/* Copies the data there, unless it is there already. */
bool request_hold_data(struct verve_request *request);
const void *request_keep(struct verve_request *request);

/* A pin keeps the struct, its data and its connection, even past the reply. */
void request_pin(struct verve_request *request);
void request_unpin(struct verve_request *request);

/* Frees request->held if nothing needs it any more. */
void request_trim(struct verve_request *request);

/* Gives up the memory of a grown store. The request has no reply there. */
void request_shrink_store(struct verve_request *request);

/* Has reassembly_admit run, if any request waits for room. */
void requests_note_room(struct call_context *context);

/* Something waits for memory or a worker, so stalls need watching for. */
void requests_watch_stalls(struct call_context *context);

/* request_body.c. Any thread: checks a verve_receive and claims the body. The loop then fetches it;
 * if that fails, `received` is not run. */
#define WHOLE_BODY SIZE_MAX /* as an offset */
int request_claim_body(struct verve_request *request, size_t offset, const struct iovec *place,
                       int count);
int request_fetch_body(struct verve_request *request, const struct iovec *place, int count,
                       verve_received *received, void *arg);
void request_unclaim_body(struct verve_request *request);
void request_end_body(struct transfer *transfer, int status);

#endif
