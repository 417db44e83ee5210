/* What the paths of an endpoint share: the time, the timers, and the queues of work to do. */
#ifndef VERVE_TRANSPORT_PACKET_SCHEDULER_H
#define VERVE_TRANSPORT_PACKET_SCHEDULER_H

#include "base/blocking_work.h"
#include "base/clock.h"
#include "base/timer_wheel.h"
#include "config/nic_request.h"
#include "link/link.h"
#include "memory/pool.h"
#include "transport/packet/connection_ids.h"
#include "transport/packet/counters.h"
#include "transport/packet/wire.h"

/* ns between two readings of the clock from which the loop counts as having paused. */
#define LOOP_PAUSE (20 * MICROSECOND)

/* The most polls and packets for which a busy loop goes without reading the clock. */
#define UNCLOCKED_MAX 31

/* UDP and shared memory, and RC, UD and DC on each NIC. */
#define LINKS_MAX (2 + 3 * RAILS_MAX)

struct scheduler;

/* What the protocol needs from the owner of the links. NICs count from 0. */
struct link_hooks {
    /* The NIC's link for the path's packets, or for its bulk QPs. NULL, with the error's message
     * set, while the NIC is unusable. */
    struct link *(*find)(const struct path_state *path, unsigned nic, bool for_bulk);
    /* A bit for each NIC in the subnet of that address. */
    unsigned (*nics_near)(const struct path_state *path, const struct link_address *address);
    void (*options)(const struct path_state *path, struct path_options *options);
    /* Sends a frame about a rail on the control connection. */
    void (*tell_peer)(struct path_state *path, const struct frame_header *frame,
                      const void *payload);
    int (*start_blocking)(struct scheduler *scheduler, struct blocking_work *work);
    /* A link has joined scheduler->links, or has lost its last user. Must close no link. */
    void (*changed)(struct scheduler *scheduler);
};

struct scheduler {
    int64_t now;              /* when the clock was last read; callbacks may have run since */
    int64_t wake_at;          /* when deferred work is next due */
    struct path_state *dirty; /* a stack of those with something to send */
    int32_t until_clock;      /* UNCLOCKED_MAX, less the polls and packets counted since `now` */
    struct id_table ids;

    int64_t resumed_at;  /* the end of the loop's last pause */
    int work;            /* done since the owner last cleared it */
    struct list backlog; /* paths that wait for room on their link, or for their turn */
    struct list failed;  /* paths */
    struct list probing; /* paths that wait for their turn to probe */
    int64_t next_probe_at;
    int64_t lost_at; /* when any path last saw loss; 0: never */

    uint32_t replies; /* as in every link that is polled */

    int64_t peer_timeout;
    struct pool frames;                              /* control frames and fragments */
    struct counters counters;                        /* of what belongs to no connection */
    void (*read_clock)(struct scheduler *scheduler); /* sets `now` */
    const struct link_hooks *hooks;
    /* A rail has become ready or unready, and perhaps the packets have `moved` to another. */
    void (*rails_changed)(struct path_state *path, bool moved);
    struct link *links[LINKS_MAX + 1]; /* those to poll; ends with NULL */
    struct timer_wheel timers;
};

int scheduler_init(struct scheduler *scheduler, const struct link_hooks *hooks,
                   int64_t peer_timeout);
void scheduler_destroy(struct scheduler *scheduler);

/* A link is polled from its first hold on, until its owner drops it. */
void scheduler_hold_link(struct scheduler *scheduler, struct link *link);
void scheduler_release_link(struct scheduler *scheduler, struct link *link);
bool scheduler_polls(const struct scheduler *scheduler, const struct link *link);

/* Has every link ready for this many more packets, from any peers. */
void scheduler_expect_replies(struct scheduler *scheduler, uint32_t packets);

/* For a link without users, and not during a poll of the links. Harmless if it is not polled. */
void scheduler_drop_link(struct scheduler *scheduler, const struct link *link);

/* A poll need not begin by reading the clock. Whatever leaves the fast path under one calls this.
 */
static inline void scheduler_refresh(struct scheduler *scheduler)
{
    if (scheduler->until_clock != UNCLOCKED_MAX)
        scheduler->read_clock(scheduler);
}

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
