#include "transport/call/stalls.h"

#include "transport/call/admission.h"

static struct transfer *transfer_at(struct list *room)
{
    return container_of(room, struct transfer, room);
}

/* Returns whether it has now stalled for peer_timeout. */
static bool count_stall(struct transfer *transfer, bool progressed)
{
    transfer->stalls = progressed ? 0 : transfer->stalls + 1;
    return transfer->stalls >= STALL_TICKS;
}

static void evict_stalled(struct list *transfers, enum outcome outcome)
{
    list_for_each (node, transfers) {
        struct transfer *transfer = transfer_at(node);
        bool progressed = transfer->progressed;
        transfer->progressed = false;
        if (count_stall(transfer, progressed))
            request_shed(request_of(transfer), outcome);
    }
}

/* Memory that only handlers hold may be waiting for these very requests, by way of other servers.
 */
static void refuse_deadlocked(struct server *server)
{
    uint32_t tick = server->stall_tick;
    list_for_each (node, &server->assembling) /* these will finish, or be evicted */
        server->progress_tick = transfer_connection(transfer_at(node))->share->progress_tick = tick;
    list_for_each (node, &server->waiting_for_room) {
        struct transfer *transfer = transfer_at(node);
        const struct peer_share *share = transfer_connection(transfer)->share;
        uint32_t moved_at =
            share->bytes[FOR_REQUESTS] ? share->progress_tick : server->progress_tick;
        if (count_stall(transfer, moved_at == tick))
            request_shed(request_of(transfer), OUTCOME_BUSY);
    }
}

/* Likewise, when every worker waits for a call. */
static void unblock_workers(struct request_queue *queue)
{
    queue->stalls = queue->count && queue->blocked >= queue->capacity ? queue->stalls + 1 : 0;
    if (queue->stalls > STALL_TICKS)
        admission_refuse_all(queue);
}

void stalls_tick(struct timer *timer)
{
    struct call_context *context = container_of(timer, struct call_context, server.stall_timer);
    struct server *server = &context->server;
    if (!list_empty(&server->waiting_for_room)) {
        refuse_deadlocked(server);
        evict_stalled(&server->assembling, OUTCOME_EVICTED);
    }
    bool lacks_room = (server->inline_queue.lacks_room && server->inline_queue.count) ||
                      (server->worker_queue.lacks_room && server->worker_queue.count);
    if (lacks_room && server->bytes[FOR_REPLIES] >= server->max_bytes)
        evict_stalled(&server->replying, OUTCOME_REPLY_NO_MEMORY);
    unblock_workers(&server->worker_queue);
    server->stall_tick++;
    if (lacks_room || server->worker_queue.count || !list_empty(&server->waiting_for_room))
        requests_watch_stalls(context);
}
