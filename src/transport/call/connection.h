/*
 * One end of a session, as the protocol sees it: a call table, the path that its frames take, and
 * its large messages. A client's goes up and down again; a server's is up only once.
 */
#ifndef VERVE_TRANSPORT_CALL_CONNECTION_H
#define VERVE_TRANSPORT_CALL_CONNECTION_H

#include "transport/bulk/part.h"
#include "transport/call/server.h"

struct connection;

/* One for each endpoint. */
struct call_context {
    struct list recent;   /* calls since the last tick, which have no timer on the wheel yet */
    uint64_t tick_period; /* ns; the next tick is no further off */
    int32_t spare_calls;  /* how many more may take slots before the links must expect more */
    struct server server;

    struct scheduler *scheduler;
    struct buffer_store *buffers;
    int64_t tick_at;
    int64_t timestamp_at; /* when a call last asked for a timestamp */
    struct list finished; /* calls whose callback is owed */

    verve_placer *placer; /* may be NULL */
    void *placer_arg;

    /* Queues a concluded call again; or returns false, having set its status. */
    bool (*retry)(struct verve_call *call);
    /* Takes a call that is prepared or observed, or goes to a pool. */
    int (*manage)(struct connection *connection, struct verve_call *call, bool is_prepared);
    /* The last hold is gone, and the connection is the owner's to free. */
    void (*released)(struct connection *connection);
    /* Refuses a response_body that cannot be written. May be NULL. */
    int (*check_destination)(const struct connection *connection, const struct verve_call *call);
};

struct slot {
    void *owner;        /* client: a verve_call, or SLOT_ABANDONED; server: a verve_request */
    uint32_t sequence;  /* of its latest call */
    uint32_t next_free; /* client only */
};

/* Its call has completed, but the server may still be working on it. */
#define SLOT_ABANDONED ((void *)1)
#define NO_SLOT        UINT32_MAX

/* The slots last while both ends remember each other. */
struct call_table {
    struct slot first_slots[8]; /* `slots`, until more are needed */
    struct call_context *context;
    struct slot *slots;
    int64_t default_timeout; /* ns, or VERVE_FOREVER */
    uint32_t free_slot;      /* the last to be freed, so that few slots keep a reply */
    uint32_t waiting_count;
    uint16_t call_slots, request_slots; /* how many exist; a server has none of the first */
    uint16_t slot_limit;                /* as negotiated */
    bool is_client;
};

struct connection {
    _Alignas(CACHE_LINE) struct call_table table;
    struct path_state path;
    struct bulk bulk;

    /* A client's. */
    struct list waiting;        /* calls without a slot */
    struct connection *forward; /* takes its new calls, if not NULL */
    uint32_t max_queued;
    uint32_t turn_starts; /* calls that have left `waiting` since `turn_began` */
    int64_t turn_began;
    int64_t turn_time; /* ns in which all the slots were last used once, while calls waited */
    int64_t overloaded_until;
    bool draining; /* its server takes no more calls */
    bool is_pool;  /* it never comes up, and `manage` takes its calls */

    /* A server's. */
    struct peer_share *share; /* the owner's, and outlasts the connection */
    struct list detached;     /* requests that outlived their slots */
    uint32_t detached_count;

    uint32_t max_message, own_max_message; /* bytes: as negotiated, and as configured */
    uint32_t holds;
    bool closed; /* for good: it takes no more calls */
};

_Static_assert(offsetof(struct connection, path.counters) <=
                   sizeof(((struct call_table *)0)->first_slots) + (size_t)2 * CACHE_LINE,
               "a small call touches its slot, two cache lines and the counters");

static inline struct connection *connection_of(const struct path_state *path)
{
    return container_of(path, struct connection, path);
}

static inline struct connection *transfer_connection(const struct transfer *transfer)
{
    return container_of(transfer->bulk, struct connection, bulk);
}

static inline struct server *request_server_of(const struct connection *connection)
{
    return &connection->table.context->server;
}

static inline void connection_hold(struct connection *connection)
{
    connection->holds++;
}

static inline void connection_release(struct connection *connection)
{
    if (--connection->holds)
        return;
    path_destroy(&connection->path);
    connection->table.context->released(connection);
}

#endif
