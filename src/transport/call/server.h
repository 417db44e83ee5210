/* What the requests of an endpoint share, and the part of it that each peer holds. */
#ifndef VERVE_TRANSPORT_CALL_SERVER_H
#define VERVE_TRANSPORT_CALL_SERVER_H

#include "base/timer_wheel.h"
#include "memory/pool.h"
#include "transport/packet/wire.h"
#include "verve.h"

struct connection;

/* Stalls are counted in ticks of the loop, this many to a peer_timeout. A pause of our own, however
 * long, is one tick. */
#define STALL_TICKS 8

enum memory_use {
    FOR_REQUESTS, /* being reassembled, waiting or kept */
    FOR_REPLIES,  /* copies that are on their way */
};

/* One client endpoint, however many sessions it has. */
struct peer_share {
    struct list flows;
    uint64_t bytes[2];      /* by enum memory_use */
    uint32_t progress_tick; /* the last stall tick at which its requests' memory moved */
};

/* Requests that wait for the loop, or for a worker. */
struct request_queue {
    struct list flows; /* in the order of their turns */
    uint32_t flow_count, count;
    bool runnable;   /* something has changed since no request could be started */
    bool lacks_room; /* a flow was passed over for its peer's replies */

    uint32_t capacity;    /* handlers that run at once */
    uint32_t started;     /* given to the workers, and not yet back */
    uint32_t blocked;     /* of those, waiting for a call of their own */
    int64_t started_time; /* ns that they are expected to take */
    uint8_t stalls;       /* stall ticks since a worker last came back */

    uint32_t busy_period; /* counts the times that it filled from empty */
    int64_t quantum;      /* ns; the longest handler time of this period */
    int64_t overloaded_until;
};

struct method {
    verve_handler *direct; /* `handler`, while that is quick and needs no admission; else NULL */
    void *arg;
    verve_handler *handler; /* NULL: there is no such method */
    struct request_queue *queue;
    int64_t time; /* ns that the handler takes, from `samples` runs in `busy_period` */
    uint32_t busy_period;
    uint32_t abandoned; /* requests that nobody waits for, and that the handler has yet to answer */
    uint8_t samples;
    uint8_t quick_runs; /* in a row */
    bool large_replies;
    bool reads_deadline;
    uint64_t unused; /* a power of two is quicker to index */
};

_Static_assert(sizeof(struct method) == 64, "see `unused`");

/* Which requests admission sees after a pause of the loop. The queues wait until the ring is empty,
 * so that they judge all that has come. */
enum __attribute__((packed)) watch {
    WATCH_NONE,
    WATCH_TIMED, /* those of methods that are not direct */
    WATCH_ALL,
};

struct server {
    struct method *methods;
    size_t served_methods; /* `method_count`, or 0 while draining or in WATCH_ALL */
    uint32_t method_count;
    bool draining;

    enum watch watch;
    uint8_t short_pauses, late_replies; /* they wrap */
    bool slept;                         /* the next pause is a sleep, in which no packet waited */
    int64_t paused_at, resumed_at, watch_until;
    int64_t unqueued_time; /* ns that timed handlers have taken since the queue was last served */

    struct request_queue inline_queue, worker_queue;
    int64_t max_queue_delay; /* ns, or VERVE_FOREVER */
    struct list cancelled;   /* requests whose cancel callback is owed */
    struct pool requests, flows;
    struct pool request_slabs; /* that hold them */

    uint64_t bytes[2], max_bytes; /* by enum memory_use; the limit is for each */
    size_t stored_bytes;          /* in the stores of replies that are kept */
    uint32_t reclaim_next;        /* the connection whose kept replies go next */
    struct list assembling, waiting_for_room, replying; /* transfers */
    uint64_t overtake_below; /* bytes; a larger request waits behind those that do */
    bool room_changed;

    struct timer stall_timer;
    uint32_t stall_tick, progress_tick;

    void (*expire_request)(struct timer *timer);
    int64_t (*read_clock)(struct server *server);
    void (*start_worker)(verve_request *request);
    void (*cancel_children)(verve_request *request);

    /* NULL unless the endpoint is observed. `request` is NULL if it was refused at sight. */
    void (*observe)(struct connection *connection, const verve_request *request, uint16_t method,
                    enum outcome outcome);
};

static inline void peer_share_init(struct peer_share *share)
{
    *share = (struct peer_share){0};
    list_init(&share->flows);
}

static inline bool queue_is_overloaded(const struct request_queue *queue, int64_t now)
{
    return now < queue->overloaded_until;
}

static inline void server_update_gate(struct server *server)
{
    bool is_closed = server->draining || server->watch == WATCH_ALL;
    server->served_methods = is_closed ? 0 : server->method_count;
}

/* Its next requests go through admission. */
static inline void method_slow_down(struct method *method)
{
    method->direct = NULL;
    method->quick_runs = 0;
}

/* Its handler asks how long it has, and a direct one's start is not known. */
static inline void method_keep_timed(struct method *method)
{
    method->reads_deadline = true;
    method->direct = NULL;
}

#endif
