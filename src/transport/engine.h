/*
 * One endpoint's protocol state. The owner hands it packets and the time; it never reads a clock
 * or makes a system call, so it runs the same on a simulated link in virtual time.
 *
 * A turn of the loop is: engine_begin_poll, the links' `poll`, engine_chores if it is due, and
 * engine_flush. Sessions are torn down only in engine_chores, never under a packet or a callback.
 */
#ifndef VERVE_TRANSPORT_ENGINE_H
#define VERVE_TRANSPORT_ENGINE_H

#include "base/clock.h"
#include "base/task_queue.h"
#include "base/thread_pool.h"
#include "link/link.h"
#include "transport/buffer.h"
#include "transport/counters.h"

struct engine;
struct session;

/* A step that may block: `run` happens on another thread, then `done` inside the loop. */
struct errand {
    void (*run)(struct errand *errand);
    void (*done)(struct errand *errand);
    struct job job; /* these three are the owner's */
    struct task task;
    struct engine *engine;
};

struct engine_hooks {
    /* After session_break. The owner calls session_stop. */
    void (*broken)(struct session *session);
    /* The time given to session_set_alarm has come. Must run no application code. */
    void (*alarm)(struct session *session);
    /* Another probe is going out, and nothing was acknowledged since `stalled_since`. Likewise. */
    void (*stalled)(struct session *session);
    /* The last hold is gone, and the session is the owner's to free. */
    void (*released)(struct session *session);
    int (*start_errand)(struct engine *engine, struct errand *errand);
};

struct method {
    verve_handler *handler; /* never NULL */
    void *arg;
};

struct route_entry {
    uint64_t route; /* while no session is up here: a value that leads to another entry */
    union {
        struct session *session;
        uint32_t next_free;
    };
};

struct timer {
    int64_t at;
    struct session *session;
};

#define ENGINE_LINKS 3

struct engine {
    int64_t now;
    int64_t wake_at;                  /* when engine_chores is next due */
    int64_t polled_at, polled_before; /* the starts of this poll and of the one before */
    struct session *dirty;            /* a stack of those with something to say */
    struct route_entry *routes;
    uint32_t route_mask;
    uint32_t served_methods; /* `method_count`, or 0 while draining */
    struct method *methods;
    struct pool requests;
    struct link *links[ENGINE_LINKS + 1]; /* those that have had a path; ends with NULL */
    struct list backlog;                  /* sessions with fragments, or waiting for link room */

    struct timer *timers; /* a heap, with room for every session */
    uint32_t timer_count;
    uint32_t free_route; /* past route_mask: none */
    uint32_t method_count;
    int work; /* done since the owner last cleared it */
    bool draining;

    struct list broken;   /* sessions */
    struct list finished; /* calls whose callback is owed */
    struct list settling; /* transfers that wait for the NIC to let go */

    struct list assembling, waiting_for_room; /* transfers of large requests */
    uint64_t max_reassembly;                  /* bytes */
    int64_t evict_at;
    bool room_changed;

    struct list starved_bulk_qps; /* bulk QPs that wait for a bounce buffer */
    uint64_t bounce_in_use[2];    /* a bit for each buffer: receiving, sending */

    int64_t peer_timeout;
    struct pool notices;
    struct buffer_store buffers;
    struct counters counters; /* of what belongs to no session */
    const struct engine_hooks *hooks;
};

/* For link_options, with the engine as `arg`. */
extern const struct link_upcalls engine_upcalls;

int engine_init(struct engine *engine, const struct engine_hooks *hooks, int64_t peer_timeout,
                uint64_t max_reassembly);

/* Every session is released by now. */
void engine_destroy(struct engine *engine);

/* A NULL handler removes the method. */
int engine_set_method(struct engine *engine, uint16_t method, verve_handler *handler, void *arg);

/* Refuses every new request from now on. */
void engine_drain(struct engine *engine);

static inline void engine_begin_poll(struct engine *engine, int64_t now)
{
    engine->polled_before = engine->polled_at;
    engine->polled_at = now;
    engine->now = now;
}

/* Timers, teardown and deferred callbacks. Due when `wake_at` has come. */
void engine_chores(struct engine *engine, int64_t now);

/* Transmits. Due when `dirty` is set, and after engine_chores. */
void engine_flush(struct engine *engine, int64_t now);

/* After a turn that did no work: how long the owner may sleep unless a link has news. */
int64_t engine_next_deadline(const struct engine *engine);

static inline void engine_want_chores(struct engine *engine)
{
    engine->wake_at = 0;
}

/* Whether the packets of this poll can have waited in the ring only briefly. */
static inline bool engine_is_prompt(const struct engine *engine)
{
    return engine->now - engine->polled_before < 20 * MICROSECOND;
}

/* The session table; for session.c. */
int engine_add_session(struct engine *engine, struct session *session);
void engine_remove_session(struct engine *engine, struct session *session);
void engine_route(struct engine *engine, struct session *session, bool reachable);

#endif
