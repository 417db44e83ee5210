/* A session's handle: its life above the protocol, from connecting until it is closed. */
#ifndef VERVE_RPC_SESSION_H
#define VERVE_RPC_SESSION_H

#include "rpc/endpoint.h"

enum session_state {
    SESSION_DOWN,       /* a client's waits for its next attempt */
    SESSION_CONNECTING, /* has a channel */
    SESSION_UP,
    SESSION_DRAINING, /* a client's takes no new calls, and ends when its last is answered */
    SESSION_ENDING,   /* its channel has ended, and its last packets are being read */
    SESSION_OVER,     /* it has dropped its own hold */
};

/* What a client needs to connect again. */
struct connector {
    struct session_settings settings; /* `transports` is resolved */
    int64_t backoff;                  /* ns before the next attempt */
    unsigned avoid; /* TRANSPORT_BITs that could not be set up since it was last up */
    uint8_t turn;   /* likewise, the pairs of NICs */
    char address[];
};

struct liveness {
    int64_t heard_at;     /* while the control connection is silent: the last sign of life; or 0 */
    uint64_t packets;     /* received, at the last look */
    int64_t pinged_stall; /* the start of the stall that `pongs` is about */
    uint8_t unanswered;   /* probes since `heard_at` */
    uint8_t pongs;
    bool ping_outstanding;
    uint8_t quiet_steps; /* of a drain */
    uint32_t quiet_bytes;
};

/* For a session whose events go to a pool instead of the watcher. */
struct session_owner {
    void (*changed)(struct verve_session *session, bool is_up); /* also if it failed to come up */
    void (*released)(struct verve_session *session);            /* just before it is freed */
};

struct verve_session {
    struct connection connection;
    struct list link; /* in endpoint->sessions */
    _Atomic(void *) user;
    struct connector *connector; /* NULL on the server's side */
    struct channel *channel;     /* NULL between attempts */
    struct handshake *handshake; /* while one is under way */
    struct list of_peer;         /* on the server's side */

    /* While a client's calls finish on a draining server, a second session that the program does
     * not see takes its new ones to the successor. That holds its `principal`. */
    struct verve_session *stand_in, *principal;

    const struct session_owner *owner; /* NULL unless it is a pool's handle or member */
    const struct router *router;       /* NULL unless it is the handle */
    union {
        struct server_pool *pool;
        struct pool_member *member;
    };
    struct task disconnected;       /* drops a hold, after the calls that other threads submitted */
    struct verve_session_info info; /* for other threads, under endpoint->sessions_lock */

    struct timer alarm; /* its state says what for */
    struct liveness liveness;
    int64_t ended_at;          /* SESSION_DRAINING or ENDING: since when, */
    uint32_t polled_since_end; /* and the packets since, of any session */
    uint8_t state;
    uint8_t tos, service_level, hop_limit; /* as agreed, for all its paths */
    uint16_t mtu_cap;                      /* likewise; bytes, or 0 */
    bool announced_up;
    bool counts_as_rc; /* in endpoint->rc_sessions */
    char *identity;    /* in the peer's certificate; or NULL */
    char peer[ADDRESS_TEXT_SIZE];
};

extern const struct engine_hooks session_hooks;
extern const struct channel_events session_events;

static inline struct verve_session *session_of(const struct connection *connection)
{
    return container_of(connection, struct verve_session, connection);
}

static inline struct verve_session *session_at(const struct list *node)
{
    return container_of(node, struct verve_session, link);
}

static inline struct verve_endpoint *session_endpoint(const struct verve_session *session)
{
    return endpoint_of(&session->connection);
}

static inline void session_count_as_rc(struct verve_session *session, bool counts)
{
    session_endpoint(session)->rc_sessions += (uint32_t)counts - session->counts_as_rc;
    session->counts_as_rc = counts;
}

/* For good. The rest happens in the next poll. */
void session_close(struct verve_session *session);

/* Ends a handshake that would keep the link from being replaced while it waits for its peer. */
void session_on_dead_link(struct verve_session *session, const struct link *link);

/* A client's session that is down, with one hold; or NULL. Takes `connector` either way. */
struct verve_session *session_new(struct verve_endpoint *endpoint, struct connector *connector,
                                  int *error);

/* NULL if out of memory. */
struct connector *connector_new(const struct session_settings *settings, const char *address);

/* connect.c. Checks what verve_connect is given, and makes a session that is down. */
int session_prepare(struct verve_endpoint *endpoint, const char *address,
                    const verve_config *overrides, struct verve_session **session);

/* session_info.c. Lets other threads see `session` as `source` is now. */
void session_publish(struct verve_session *session, const struct verve_session *source);

/* Tells an accepted session's client which of its calls were taken. */
void session_send_goaway(struct verve_session *session);

/* Begins a client's attempt to connect. */
void session_connect(struct verve_session *session);

/* metrics.c. Under endpoint->sessions_lock. */
void metrics_retire_session(struct verve_session *session);

#endif
