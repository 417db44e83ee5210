#include "transport/timers.h"

#include "transport/bulk_qp.h"
#include "transport/deadlines.h"
#include "transport/recovery.h"

/* Keeps one turn of the loop short when thousands fall due together. */
#define TIMERS_PER_TURN 256

static void place(struct engine *engine, uint32_t index, struct timer timer)
{
    engine->timers[index] = timer;
    timer.session->timer_index = index;
}

static void sift_up(struct engine *engine, uint32_t index, struct timer timer)
{
    for (; index && timer.at < engine->timers[(index - 1) / 2].at; index = (index - 1) / 2)
        place(engine, index, engine->timers[(index - 1) / 2]);
    place(engine, index, timer);
}

NOINLINE void timer_advance(struct session *session, int64_t at)
{
    struct engine *engine = session->engine;
    uint32_t index = session->timer_at == NEVER ? engine->timer_count++ : session->timer_index;
    session->timer_at = at;
    sift_up(engine, index, (struct timer){at, session});
    engine->wake_at = MIN(engine->wake_at, at);
}

void timer_cancel(struct session *session)
{
    struct engine *engine = session->engine;
    if (session->timer_at == NEVER)
        return;
    session->timer_at = NEVER;

    /* Sink the hole to a leaf, and refill it with the last entry. */
    uint32_t count = --engine->timer_count;
    uint32_t hole = session->timer_index;
    if (hole == count)
        return;
    for (uint32_t child = 2 * hole + 1; child < count; child = 2 * hole + 1) {
        child += child + 1 < count && engine->timers[child + 1].at < engine->timers[child].at;
        place(engine, hole, engine->timers[child]);
        hole = child;
    }
    sift_up(engine, hole, engine->timers[count]);
}

static void expire(struct session *session)
{
    struct engine *engine = session->engine;
    int64_t next = session->client ? deadlines_check(session) : NEVER;
    if (session_is_up(session)) {
        int64_t due = session->reliable ? bulk_qps_check(session) : recovery_check(session);
        next = MIN(next, due);
        if (session->reliable)
            recovery_sample_reliable(session);
        recovery_set_timer_span(session);
    }
    if (session->alarm_at <= engine->now) {
        session->alarm_at = NEVER;
        engine->hooks->alarm(session);
    }
    next = MIN(next, session->alarm_at);
    timer_no_later_than(session, MAX(next, engine->now + 1));
}

void timers_run(struct engine *engine)
{
    for (int i = 0; i < TIMERS_PER_TURN; i++) {
        if (!engine->timer_count || engine->timers[0].at > engine->now)
            return;
        struct session *session = engine->timers[0].session;
        timer_cancel(session);
        expire(session);
    }
}
