/*
 * One endpoint's protocol state. The owner hands it packets and the time; it has no clock of its
 * own and makes no system call, so it runs the same on a simulated link in virtual time.
 *
 * A poll is: engine_set_time, the links' `poll`, the fast transmit loop, and engine_run_deferred if
 * it is due. Connections are torn down only there, never under a packet or a callback.
 */
#ifndef VERVE_TRANSPORT_ENGINE_ENGINE_H
#define VERVE_TRANSPORT_ENGINE_ENGINE_H

#include "transport/engine/engine_state.h"

/* For link_options, with the engine as `arg`. */
extern const struct link_upcalls engine_upcalls, engine_sealed_upcalls;

struct engine_limits {
    int64_t peer_timeout, max_queue_delay; /* ns; the second may be VERVE_FOREVER */
    uint64_t max_reassembly;
    uint32_t workers;
};

int engine_init(struct engine *engine, const struct engine_hooks *hooks,
                const struct engine_limits *limits);

/* Every connection is released by now. */
void engine_destroy(struct engine *engine);

/* Timers, teardown, the callbacks that they owe, and requests that have waited. Due when
 * scheduler.wake_at has come; the caller then sets the time again and flushes. The links gave
 * `polled` completions in this poll, which began at `polled_at`. */
void engine_run_deferred(struct engine *engine, int64_t polled_at, int polled);

/* After a poll that did no work: how long the owner may sleep unless a link has news. */
int64_t engine_next_deadline(struct engine *engine);

void engine_note_pause(struct engine *engine, int64_t now);

static inline void engine_set_time(struct engine *engine, int64_t now)
{
    if (unlikely(now - engine->scheduler.now > LOOP_PAUSE))
        engine_note_pause(engine, now);
    engine->scheduler.now = now;
    /* A loop that has just paused may well do so again. */
    engine->scheduler.until_clock = scheduler_is_prompt(&engine->scheduler) ? UNCLOCKED_MAX : 0;
}

#endif
