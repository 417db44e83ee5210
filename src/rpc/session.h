/* A session's life above the protocol: its channel, handshake, liveness and reconnection. */
#ifndef VERVE_RPC_SESSION_H
#define VERVE_RPC_SESSION_H

#include "rpc/endpoint.h"
#include "transport/session.h"

/* The first byte of each message on a session's channel. */
enum channel_message {
    MESSAGE_HELLO = 1, /* client: what it wants */
    MESSAGE_CHOICE,    /* server: the transport, the terms and its address */
    MESSAGE_ADDRESS,   /* client: its address */
    MESSAGE_READY,     /* server: packets may flow */
    MESSAGE_POKE,      /* either: is your loop turning? */
    MESSAGE_POKED,
};

/* What a client needs to connect again. */
struct dialler {
    struct session_settings settings; /* `transports` is resolved */
    int64_t backoff;                  /* ns before the next attempt */
    bool avoid_rc;                    /* the device had no queue pair for the last attempt */
    char address[];
};

struct liveness {
    int64_t heard_at;    /* while the control connection is silent: the last sign of life; or 0 */
    uint64_t packets;    /* received, at the last look */
    int64_t poked_stall; /* the `stalled_since` that `pokes` is about */
    uint8_t unanswered;  /* probes since `heard_at` */
    uint8_t pokes;       /* answered */
    bool poke_outstanding;
};

struct verve_session {
    struct session core;
    struct list link; /* in endpoint->sessions */
    _Atomic(void *) user;
    struct dialler *dialler;     /* NULL on the server's side */
    struct channel *channel;     /* NULL between attempts */
    struct handshake *handshake; /* while one is under way */
    struct liveness liveness;
    int64_t ended_at;          /* when the channel of a session that is still up ended; or 0 */
    uint32_t polled_since_end; /* packets, of any session */
    uint8_t tos;
    bool counts_as_rc; /* in endpoint->rc_sessions */
    bool announced;    /* the watcher has had UP, and not yet DOWN */
    bool over;         /* it has dropped its own hold */
    char peer[ADDRESS_TEXT_SIZE];
};

extern const struct engine_hooks session_hooks;
extern const struct channel_events session_events;

static inline struct verve_session *session_of(const struct session *core)
{
    return container_of(core, struct verve_session, core);
}

static inline struct verve_session *session_at(const struct list *node)
{
    return container_of(node, struct verve_session, link);
}

static inline struct verve_endpoint *session_endpoint(const struct verve_session *session)
{
    return endpoint_of(session->core.engine);
}

/* For good. The rest happens in the next turn of the loop. */
void session_close(struct verve_session *session);

void session_count_as_rc(struct verve_session *session, bool counts);

/* The handshake is done, and session_start has succeeded. */
void session_established(struct verve_session *session);

/* Gives up this attempt, with verve_errmsg() as the reason. Waiting calls stay for the next. */
void session_try_again(struct verve_session *session, int error);

/* handshake.c. Each reports failure through session_break or session_try_again. */
void handshake_begin(struct verve_session *session);
void handshake_on_message(struct verve_session *session, const void *data, size_t len);
void handshake_abandon(struct verve_session *session);

/* liveness.c */
void liveness_on_silence(void *owner, int64_t silent_ns);
void liveness_on_poke(struct verve_session *session, enum channel_message type);
void liveness_on_stall(struct session *core);
void liveness_check(struct verve_session *session);
int liveness_silent_error(const struct verve_session *session);

/* metrics.c. Under endpoint->sessions_lock. */
void metrics_retire_session(struct verve_session *session);

#endif
