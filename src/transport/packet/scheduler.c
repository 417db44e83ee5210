#include "transport/packet/scheduler.h"

int scheduler_init(struct scheduler *scheduler, int64_t peer_timeout)
{
    *scheduler = (struct scheduler){.peer_timeout = peer_timeout};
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
