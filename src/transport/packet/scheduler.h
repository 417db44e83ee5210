/* What the paths of an endpoint share: the time, the timers, and the queues of work to do. */
#ifndef VERVE_TRANSPORT_PACKET_SCHEDULER_H
#define VERVE_TRANSPORT_PACKET_SCHEDULER_H

#include "base/clock.h"
#include "base/timer_wheel.h"
#include "memory/pool.h"
#include "transport/packet/connection_ids.h"
#include "transport/packet/counters.h"

/* ns between two readings of the clock from which the loop counts as having paused. */
#define LOOP_PAUSE (20 * MICROSECOND)

struct scheduler {
    int64_t now;              /* when the clock was last read; callbacks may have run since */
    int64_t wake_at;          /* when deferred work is next due */
    struct path_state *dirty; /* a stack of those with something to send */
    struct id_table ids;

    int64_t resumed_at;  /* the end of the loop's last pause */
    int work;            /* done since the owner last cleared it */
    struct list backlog; /* paths that wait for room on their link, or for their turn */
    struct list failed;  /* paths */
    struct list probing; /* paths that wait for their turn to probe */
    int64_t next_probe_at;
    int64_t lost_at; /* when any path last saw loss; 0: never */

    int64_t peer_timeout;
    struct pool frames;       /* control frames and fragments */
    struct counters counters; /* of what belongs to no connection */
    struct timer_wheel timers;
};

int scheduler_init(struct scheduler *scheduler, int64_t peer_timeout);
void scheduler_destroy(struct scheduler *scheduler);

static inline void scheduler_defer(struct scheduler *scheduler)
{
    scheduler->wake_at = 0;
}

/* The timer is on no list. */
static inline void scheduler_start_timer(struct scheduler *scheduler, struct timer *timer,
                                         int64_t at)
{
    timer->at = at;
    timer_wheel_add(&scheduler->timers, timer);
    scheduler->wake_at = MIN(scheduler->wake_at, at);
}

/* Whether the packets of this poll can have waited in the ring only briefly. */
static inline bool scheduler_is_prompt(const struct scheduler *scheduler)
{
    return scheduler->now - scheduler->resumed_at >= LOOP_PAUSE;
}

#endif
