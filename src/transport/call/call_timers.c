#include "transport/call/call_timers.h"

#include "transport/call/call_recovery.h"
#include "transport/call/submit.h"
#include "transport/packet/recovery.h"

#include <errno.h>

/* ns between ticks; the second where loss is likely. */
#define TICK       MILLISECOND
#define LOSSY_TICK (100 * MICROSECOND)

#define YOUNG_CALL (LOSSY_TICK / 4)

/* The least ns between the calls of an endpoint that carry a timestamp. */
#define TIMESTAMP_PERIOD (10 * MILLISECOND)

static struct call_state *state_of(struct list *node)
{
    return container_of(node, struct call_state, timer.link);
}

/* When a call that may well time out asks its server where it is, so that it can say. */
static int64_t ask_at(struct call_state *state)
{
    if (state->progress.phase != CALL_ACTIVE || state->progress.asked || state->deadline == NEVER)
        return NEVER;
    return state->deadline - call_timeout(state->connection, call_of(state)) / 4;
}

static void note_whereabouts(struct call_state *state)
{
    const struct transfer *transfer = state->transfer;
    if (state->progress.phase == CALL_WAITING) {
        state->progress.whereabouts = WHERE_UNSENT;
        state->frame.number = 0;
        for (const struct list *node = state->frame.link.prev;
             node != &state->connection->waiting && state->frame.number < AHEAD_MAX;
             node = node->prev)
            state->frame.number++;
    } else if (transfer && transfer->has_reply) {
        state->progress.whereabouts = WHERE_ANSWERED;
    } else if (!frame_was_sent(&state->frame) ||
               (transfer && !transfer->parts[PART_DATA].all_sent)) {
        state->progress.whereabouts = WHERE_BLOCKED;
    }
}

/* The timer is on no list. */
static void set_timer(struct call_state *state, int64_t sent_at)
{
    struct path_state *path = &state->connection->path;
    int64_t at = MIN(state->deadline, ask_at(state));
    if (call_is_untracked(state)) {
        bool is_lossy = recovery_is_lossy(path->scheduler, path->lost_at);
        int64_t late_at = sent_at + recovery_wait(path, is_lossy, state->progress.backoff);
        at = MIN(at, late_at);
    }
    if (at == NEVER)
        list_init(&state->timer.link);
    else
        scheduler_start_timer(path->scheduler, &state->timer, at);
}

static void expire(struct timer *timer)
{
    struct call_state *state = state_of(&timer->link);
    struct path_state *path = &state->connection->path;
    struct frame *frame = &state->frame;
    if (path->scheduler->now >= state->deadline) {
        if (path_is_up(path) && state->connection->table.waiting_count)
            calls_note_overload(state->connection);
        note_whereabouts(state);
        call_abort(call_of(state), -ETIMEDOUT);
        return;
    }
    if (path->scheduler->now >= ask_at(state)) {
        state->progress.asked = true;
        if (frame_was_sent(frame))
            control_frame_answer(path, frame_about(&frame->header, FRAME_QUERY));
    }
    if (frame->state == FRAME_QUEUED && frame->header.type == FRAME_REQUEST) {
        frame->header.value = call_timeout_to_wire(state);
    } else if (call_is_untracked(state)) {
        state->progress.late = true;
        recovery_want_probe(path);
    }
    state->progress.backoff += state->progress.backoff < UINT8_MAX;
    set_timer(state, path->scheduler->now);
}

/* Ticks catch sessions in proportion to the time that their calls take. */
static void sample_round_trip(struct call_context *context, struct call_state *state)
{
    int64_t now = context->scheduler->now;
    if (now - context->timestamp_at < TIMESTAMP_PERIOD || state->progress.phase != CALL_ACTIVE)
        return;
    context->timestamp_at = now;
    rtt_request_timestamp(&state->connection->path);
}

/* It will most likely be answered in a moment, and a timer would touch its path's cold lines. */
static bool can_wait_a_tick(struct call_state *state, int64_t period)
{
    const struct connection *connection = state->connection;
    return connection->path.scheduler->now - state->timer.at < YOUNG_CALL &&
           !state->progress.has_deadline &&
           (uint64_t)call_timeout(connection, call_of(state)) >= 2 * (uint64_t)period;
}

void calls_tick(struct call_context *context, bool before_sleep)
{
    const struct scheduler *scheduler = context->scheduler;
    int64_t period = recovery_is_lossy(scheduler, scheduler->lost_at) ? LOSSY_TICK : TICK;
    context->tick_period = (uint64_t)period;
    context->tick_at = scheduler->now + period;
    list_for_each (node, &context->recent) {
        struct call_state *state = state_of(node);
        sample_round_trip(context, state);
        if (!before_sleep && can_wait_a_tick(state, period))
            continue;
        list_unlink(node);
        call_fix_deadline(state);
        state->timer.expire = expire;
        set_timer(state, state->timer.at);
    }
}

/* One ns early, so that the next pause does not move them again. */
void calls_restamp(struct call_context *context, int64_t before, int64_t now)
{
    for (struct list *node = context->recent.prev;
         node != &context->recent && state_of(node)->timer.at == before; node = node->prev)
        state_of(node)->timer.at = now - 1;
}
