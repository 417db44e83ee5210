/* One end of a session. A client's outlives its connections; a server's has only one. */
#ifndef VERVE_TRANSPORT_SESSION_H
#define VERVE_TRANSPORT_SESSION_H

#include "transport/congestion.h"
#include "transport/engine.h"
#include "transport/wire.h"

enum item_kind {
    ITEM_CALL,         /* in a struct call_state */
    ITEM_PLAIN_REPLY,  /* in a request that holds nothing else */
    ITEM_STORED_REPLY, /* in any other request */
    ITEM_NOTICE,       /* from engine->notices */
    ITEM_FRAGMENT,     /* likewise; `payload` is its struct part */
};

/* A frame that must get through, from when it is queued until it is acknowledged. */
struct item {
    struct list link; /* in session->items; `prev` is NULL when it is not */
    struct frame frame;
    const void *payload;
    int64_t sent_at; /* most recently; 0: never */
    uint32_t number; /* of the packet that it then went in */
    uint8_t kind;
    uint8_t losses;
};

struct slot {
    void *owner;       /* client: a struct verve_call, or SLOT_ABANDONED; server: a verve_request */
    uint32_t sequence; /* of its latest call */
    uint32_t next_free; /* client only */
};

/* Its call has completed, but the server may still be working on it. */
#define SLOT_ABANDONED ((void *)1)
#define NO_SLOT        UINT32_MAX

/* No packet has these flags. */
#define NO_ROUTINE 0xff

/* What the handshake settled. */
struct session_terms {
    uint64_t peer_route;
    uint32_t slots, window, max_message;
    bool congestion_control;
};

struct session {
    /* Every packet touches these. */
    struct packet_header header; /* of the next packet: its number, and all we have received */
    struct engine *engine;
    struct link *link; /* NULL while down */
    struct path *path;
    struct session *next_dirty;
    struct list items;      /* sent ones in the order of their packets, then unsent ones */
    struct list *last_sent; /* in `items`, or its head */
    struct slot *slots;
    uint32_t slot_count;
    uint32_t free_slot;
    uint32_t mtu;         /* bytes, a multiple of 8 */
    uint32_t max_payload; /* bytes in one frame */
    uint32_t plain_below; /* above the smaller of that and max_message; 0 once broken */
    uint32_t peer_ack;    /* the highest of our numbers that the peer has received */
    uint32_t free_run;    /* with fewer packets than this in flight, sending needs no checks */
    uint32_t default_timeout_wire;
    uint8_t header_size;
    uint8_t peer_marks;    /* the last `marks` that it sent */
    uint8_t routine_flags; /* beside it, as in a header; NO_ROUTINE: look closely at the next one */
    uint8_t unacknowledged; /* packets received since we last sent one */
    bool dirty;
    bool client;
    bool reliable;
    bool careful;   /* acknowledgements go through congestion control until this round ends */
    bool all_acked; /* items up to `peer_ack` have arrived, but may still be listed */
    bool urgent;    /* an acknowledgement, a probe or a stream needs a look at the next flush */
    int64_t received_at;  /* packet header.ack */
    int64_t last_sent_at; /* any numbered packet */
    int64_t rtt_sample;   /* ns; the latest, not yet in `rtt`; 0: none */
    int64_t timer_at;     /* no later than anything that is due; NEVER: not in the heap */
    int64_t timer_span;   /* ns; nothing falls due sooner than this after a send */
    struct list waiting;  /* calls without a slot */
    struct counters counters;

    /* Loss recovery. */
    int64_t rtt, rtt_spread; /* ns, smoothed; 0 before any sample */
    int64_t rtt_latest;
    int64_t stalled_since;               /* the first probe since `peer_ack` last moved; 0: none */
    int64_t lost_at;                     /* when a frame was last found lost */
    int64_t hopeless_since, hopeless_at; /* the first and last of a run of repeated losses */
    uint32_t stalled_ack;                /* `peer_ack` then */
    uint32_t probe_number;               /* of the latest */
    uint32_t window;                     /* packets */
    uint32_t calls_at_sample; /* on a reliable link: calls and requests by the last timed probe */
    uint16_t since_ack_now;   /* packets */
    uint8_t probes;           /* since `stalled_since` */
    uint8_t probe_owed;       /* enum probe */
    bool probe_unanswered;    /* on a reliable link */
    bool ack_owed;
    bool held_back; /* by pacing */
    struct congestion congestion;

    /* Calls. */
    int64_t default_timeout;  /* ns, or VERVE_FOREVER */
    int64_t shortest_timeout; /* of those submitted lately */
    int64_t next_scan_at;     /* no deadline comes before it */
    uint32_t waiting_count, max_queued;
    uint32_t max_message, own_max_message;

    /* Large messages. */
    struct list streams;       /* parts with fragments to send */
    struct list backlog;       /* in engine->backlog */
    struct bulk_qps *bulk_qps; /* NULL until one is needed */
    uint32_t notice_count;
    bool streams_turn; /* whole messages filled the window, so fragments get its next opening */

    /* Lifetime. */
    bool closed; /* for good: it takes no more calls */
    uint32_t holds;
    uint32_t index, timer_index;
    uint64_t route;
    int64_t alarm_at;
    struct list broken;   /* in engine->broken */
    struct list detached; /* requests that outlived the connection */
    int error;            /* why it last broke, or failed to connect; 0 while all is well */
    char *reason;         /* the sentence for that; may be NULL */
    const char *name;     /* the peer, for messages; the owner's */
};

struct session_limits {
    int64_t call_timeout;
    uint32_t max_queued, max_message;
};

/* Starts down, with one hold. `limits` is NULL on the server's side. */
int session_init(struct session *session, struct engine *engine, const char *name,
                 const struct session_limits *limits);

/* Chooses the next connection's route, from 40 bits of `random`. */
uint64_t session_new_route(struct session *session, uint64_t random);

/* Takes over the connected `path`, unless it fails. */
int session_start(struct session *session, struct link *link, struct path *path,
                  const struct session_terms *terms);

/* Asks for hooks->broken, with verve_errmsg() as the reason. Safe anywhere; the first one wins. */
void session_break(struct session *session, int error);

/* Closes the path, and fails all that is in flight or waiting with the session's error. */
void session_stop(struct session *session);

void session_note_error(struct session *session, int error);

/* Makes verve_errmsg() give the session's reason. */
void session_explain(const struct session *session);

void session_set_alarm(struct session *session, int64_t at);

/* Asks the peer for a sign of life. */
void session_probe(struct session *session);

/* Whether it has a request to answer, or anything unsent. */
bool session_is_busy(const struct session *session);

/* Whether the peer may lack something that was sent, up to the last probe. */
bool session_is_unconfirmed(const struct session *session);

static inline void session_hold(struct session *session)
{
    session->holds++;
}

void session_release(struct session *session);

static inline bool session_is_up(const struct session *session)
{
    return session->link;
}

/* `engine` is the session's own, which a hot path has at hand. */
static inline void session_mark_dirty_in(struct engine *engine, struct session *session)
{
    if (session->dirty)
        return;
    session->dirty = true;
    session->next_dirty = engine->dirty;
    engine->dirty = session;
}

static inline void session_mark_dirty(struct session *session)
{
    if (!session->dirty)
        session_mark_dirty_in(session->engine, session);
}

static inline void session_mark_urgent(struct session *session)
{
    session->urgent = true;
    session_mark_dirty(session);
}

static inline uint32_t session_in_flight(const struct session *session)
{
    return session->header.number - 1 - session->peer_ack;
}

static inline void session_count(struct session *session, enum verve_counter which, uint64_t amount)
{
    counter_add(&session->counters, which, amount);
}

/* Unlike an increment inlined on a hot path, this marks its branch as the rare one. */
COLD void session_count_drop(struct session *session, enum verve_counter cause);

static inline struct item *item_of(struct list *node)
{
    return container_of(node, struct item, link);
}

static inline void item_queue(struct session *session, struct item *item, enum item_kind kind)
{
    item->kind = kind;
    item->losses = 0;
    item->sent_at = 0;
    list_append(&session->items, &item->link);
    session_mark_dirty(session);
}

static inline bool item_is_listed(const struct item *item)
{
    return item->link.prev;
}

/* For a listed item that is about to be queued again or forgotten. */
static inline void item_unlink(struct session *session, struct item *item)
{
    if (session->last_sent == &item->link)
        session->last_sent = item->link.prev;
    list_unlink(&item->link);
}

/* Harmless on an item that is not listed. */
static inline void item_withdraw(struct session *session, struct item *item)
{
    if (!item_is_listed(item))
        return;
    item_unlink(session, item);
    item->link.prev = NULL;
}

/* An item that stands alone. */
struct notice {
    struct item item;
    struct link_address payload; /* the largest that one carries */
};

/* Queues `frame` and a copy of its payload, or breaks the session. */
void notice_send(struct session *session, struct frame frame, const void *payload);
void notice_free(struct session *session, struct item *item);

#endif
