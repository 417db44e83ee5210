#include "transport/packet/scheduler.h"

int scheduler_init(struct scheduler *scheduler, const struct link_hooks *hooks,
                   int64_t peer_timeout)
{
    *scheduler = (struct scheduler){.hooks = hooks, .peer_timeout = peer_timeout};
    list_init(&scheduler->backlog);
    list_init(&scheduler->failed);
    list_init(&scheduler->probing);
    timer_wheel_init(&scheduler->timers);
    return id_table_init(&scheduler->ids);
}

void scheduler_destroy(struct scheduler *scheduler)
{
    pool_empty(&scheduler->frames);
    id_table_destroy(&scheduler->ids);
}

/* Where it is, or would join. */
static size_t place_of(const struct scheduler *scheduler, const struct link *link)
{
    size_t place = 0;
    while (scheduler->links[place] && scheduler->links[place] != link)
        place++;
    return place;
}

bool scheduler_polls(const struct scheduler *scheduler, const struct link *link)
{
    return scheduler->links[place_of(scheduler, link)];
}

void scheduler_hold_link(struct scheduler *scheduler, struct link *link)
{
    if (link->users++ || scheduler_polls(scheduler, link))
        return;
    scheduler->links[place_of(scheduler, link)] = link;
    link->replies = scheduler->replies; /* it grows when a path moves to it */
    scheduler->hooks->changed(scheduler);
}

void scheduler_release_link(struct scheduler *scheduler, struct link *link)
{
    if (!--link->users)
        scheduler->hooks->changed(scheduler);
}

void scheduler_expect_replies(struct scheduler *scheduler, uint32_t packets)
{
    scheduler->replies += packets;
    for (struct link **link = scheduler->links; *link; link++) {
        (*link)->replies = scheduler->replies;
        if ((*link)->ops->grow)
            (*link)->ops->grow(*link);
    }
}

void scheduler_drop_link(struct scheduler *scheduler, const struct link *link)
{
    for (size_t place = place_of(scheduler, link); scheduler->links[place]; place++)
        scheduler->links[place] = scheduler->links[place + 1];
}
