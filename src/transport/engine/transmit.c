#include "transport/engine/transmit.h"

#include "transport/bulk/fragments.h"
#include "transport/packet/recovery.h"

/* Packets from one path before the next has its turn. */
#define PATH_BURST 32

/* Numbered packets on a reliable link, after which they ask to be acknowledged. */
#define LONGEST_UNACKED 1024

NOINLINE void transmit_later(struct scheduler *scheduler)
{
    struct path_state *path = scheduler->dirty;
    scheduler->dirty = path->next_dirty;
    path->dirty = false;
    path->send_credit = 0;
    if (!list_linked(&path->backlog))
        list_append(&scheduler->backlog, &path->backlog);
    scheduler_defer(scheduler);
}

/*
 * The flags for a packet that starts with the first queued frame, or 0 if it must wait. Short
 * frames pass the congestion window: slots bound their number, and they would otherwise wait a
 * pacing interval behind a large message.
 */
static uint8_t admit(struct bulk *bulk)
{
    struct path_state *path = bulk->path;
    uint32_t with_it = path_in_flight(path) + 1;
    uint32_t cwnd = congestion_window(&path->congestion);
    bool is_paced = congestion_paced(&path->congestion);
    if (path->reliable)
        return PACKET_NUMBERED | (with_it > LONGEST_UNACKED ? PACKET_ACK_SOON : 0);
    if (with_it < cwnd && !is_paced)
        return PACKET_NUMBERED;
    if (path->queue->header.len <= SHORT_PAYLOAD && with_it <= path->window) {
        path->cwnd_limited = true;
        path->is_calm = false;
        return PACKET_NUMBERED | (with_it == path->window ? PACKET_ACK_NOW : 0);
    }
    if ((bulk->streams_turn && !list_empty(&bulk->streams)) || !send_window_open(path))
        return 0;
    bulk->streams_turn = with_it == cwnd || is_paced;
    return send_charge(path, with_it == cwnd);
}

/* These two return whether only the budget or the link's room stopped them. */
static bool send_frames(struct bulk *bulk, int *budget)
{
    struct path_state *path = bulk->path;
    for (; path_has_queued(path); --*budget) {
        if (*budget <= 0 || !send_has_room(path))
            return true;
        uint8_t flags = admit(bulk);
        if (!flags)
            break;
        send_queued(path, flags);
    }
    return false;
}

static bool serve(struct bulk *bulk, int *budget)
{
    struct path_state *path = bulk->path;
    bool had_turn = bulk->streams_turn;
    path->blocked = false;
    bool has_more = send_frames(bulk, budget);
    has_more |= fragments_send(bulk, budget);
    if (had_turn && !bulk->streams_turn)
        has_more |= send_frames(bulk, budget);
    has_more |= !send_due(path);
    if (!has_more && list_empty(&bulk->streams))
        send_renew_credit(path);
    return has_more;
}

static void serve_backlog(struct engine *engine, int budget)
{
    struct scheduler *scheduler = &engine->scheduler;
    struct list passed_over;
    struct list served;
    list_init(&passed_over);
    list_init(&served);
    while (budget > 0 && !list_empty(&scheduler->backlog)) {
        struct path_state *path = container_of(scheduler->backlog.next, struct path_state, backlog);
        if (path->link && !path->link->packet && !scheduler->links[1])
            break;
        list_remove(&path->backlog);
        if (!path->link) /* it is scheduled again once it has one */
            continue;
        if (!send_has_room(path)) {
            if (path->link_path->full)
                recovery_note_full(path);
            list_append(&passed_over, &path->backlog);
            continue;
        }
        int burst = PATH_BURST;
        if (serve(&connection_of(path)->bulk, &burst))
            list_append(&served, &path->backlog);
        budget -= MAX(PATH_BURST - burst, 1);
    }
    /* Work that was done keeps the loop from sleeping while there is more that it could send. */
    scheduler->work += budget <= 0 || !list_empty(&served);
    list_splice(&passed_over, &scheduler->backlog);
    list_splice(&passed_over, &served);
    if (list_empty(&passed_over))
        return;
    list_splice(&scheduler->backlog, &passed_over);
    scheduler_defer(scheduler);
}

static void transmit_dirty(struct scheduler *scheduler, int budget)
{
    for (struct path_state *path; (path = scheduler->dirty); budget--) {
        if (budget <= 0 || !path->send_credit)
            transmit_later(scheduler);
        else if (path->reliable)
            transmit_top(scheduler, path, path->link, true, false, path->link->ops->send);
        else
            transmit_top(scheduler, path, path->link, false, false, path->link->ops->send);
    }
}

static void flush_links(struct engine *engine)
{
    for (struct link **link = engine->scheduler.links; *link; link++)
        (*link)->ops->flush(*link);
}

void engine_transmit(struct engine *engine, int budget)
{
    transmit_dirty(&engine->scheduler, budget);
    flush_links(engine);
}

void engine_flush(struct engine *engine, int budget)
{
    transmit_dirty(&engine->scheduler, budget);
    if (!list_empty(&engine->scheduler.backlog))
        serve_backlog(engine, budget);
    flush_links(engine);
}
