/*
 * Deadlines, and the wait before a call counts as late. Submitting reads no clock: a call takes the
 * time of the last poll and joins context->recent, and a tick gives those that linger there a
 * timer.
 */
#ifndef VERVE_TRANSPORT_CALL_CALL_TIMERS_H
#define VERVE_TRANSPORT_CALL_CALL_TIMERS_H

#include "transport/call/call.h"

/* Due at context->tick_at, when it may leave the youngest for the next tick, and before a sleep. */
void calls_tick(struct call_context *context, bool before_sleep);

/* The loop has paused since the clock read `before`, so the calls that took that time may be much
 * younger. They count from `now` instead, and so never time out early. */
void calls_restamp(struct call_context *context, int64_t before, int64_t now);

#endif
