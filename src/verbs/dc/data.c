/* Lends the initiators to paths, and sends on them. */
#include "verbs/dc/dc.h"

#include <stdlib.h>

/* For the last packets of a closed path, which is far cheaper than a restart. */
#define LINGER (100 * MILLISECOND)

/* ---- Sending ---- */

static ALWAYS_INLINE struct dc_initiator *warmest_idle(const struct dc_link *dc)
{
    return container_of(dc->idle.prev, struct dc_initiator, node);
}

static ALWAYS_INLINE void borrow(struct dc_link *dc, struct dc_path *path,
                                 struct dc_initiator *initiator)
{
    list_remove(&initiator->node);
    initiator->path = path;
    initiator->moved_at = dc->ticks;
    path->initiator = initiator;
}

DIRECT_CPU char *dc_reserve(struct link *link, struct path *to, size_t len)
{
    struct dc_link *dc = dc_link_of(link);
    struct dc_path *path = dc_path_of(to);
    if (unlikely(path->queue.base.fault || path->queue.first_queued || list_empty(&dc->idle)))
        return NULL;
    struct dc_initiator *initiator = path->initiator ? path->initiator : warmest_idle(dc);
    if (unlikely(!direct_fits_in_place(&initiator->sq, DIRECT_ADDRESSED, len) ||
                 initiator->sgid != dc->sgid))
        return NULL;
    if (!path->initiator)
        borrow(dc, path, initiator);
    char *request = direct_write_in_place(&initiator->sq, DIRECT_ADDRESSED, (uint32_t)len);
    direct_write_address(request, &path->av, &path->target);
    return direct_inline_data(request, DIRECT_ADDRESSED);
}

DIRECT_CPU void dc_commit(struct link *link, struct path *to, const char *packet, size_t len)
{
    struct dc_path *path = dc_path_of(to);
    char *request = (char *)packet - DIRECT_INLINE_AT(DIRECT_ADDRESSED);
    direct_signal(request);
    rc_count_send(&path->queue);
    rc_direct_note_signalled(&path->queue);
    direct_ring_one(&rc_link_of(link)->direct.doorbell, &path->initiator->sq, request,
                    DIRECT_INLINE_AT(DIRECT_ADDRESSED) + len);
}

void dc_send(struct link *link, struct path *path, size_t len)
{
    struct rc_queue *queue = rc_queue_of_path(path);
    if (likely(!queue->base.fault))
        rc_queue_packet(rc_link_of(link), queue, len);
}

/* The list ends signalled, so that the initiator comes back. */
static DIRECT_CPU NOINLINE void post(struct dc_link *dc, struct dc_path *path)
{
    struct rc_queue *queue = &path->queue;
    struct direct_sq *sq = &path->initiator->sq;
    uint32_t last = sq->next;
    queue->last_queued->next = NULL;
    for (const struct ibv_send_wr *wr = queue->first_queued; wr; wr = wr->next) {
        const struct ibv_sge *sge = wr->sg_list;
        last = sq->next;
        char *wqe = direct_begin(sq);
        if (!wr->next)
            direct_signal(wqe);
        direct_write_address(wqe, &path->av, &path->target);
        if (sge->length <= DIRECT_INLINE_MAX(DIRECT_ADDRESSED))
            direct_write_inline(sq, wqe, DIRECT_ADDRESSED, wr_id_pointer(sge->addr), sge->length);
        else
            direct_write_gather(sq, wqe, DIRECT_ADDRESSED, sge, 1);
    }
    rc_direct_note_signalled(queue);
    direct_ring(&dc->rc.direct.doorbell, sq, last, queue->first_queued == queue->last_queued);
    queue->first_queued = NULL;
}

NOINLINE void dc_lend(struct dc_link *dc)
{
    while (!list_empty(&dc->idle) && !list_empty(&dc->waiting)) {
        struct dc_path *path = container_of(dc->waiting.next, struct dc_path, node);
        struct dc_initiator *initiator = warmest_idle(dc);
        if (unlikely(path->queue.base.fault)) {
            list_remove(&path->node);
        } else if (unlikely(initiator->sgid != dc->sgid)) {
            list_remove(&initiator->node); /* an event is pending, which restarts it */
        } else {
            list_remove(&path->node);
            borrow(dc, path, initiator);
            post(dc, path);
        }
    }
    if (unlikely(!dc->ticking && !list_empty(&dc->waiting))) {
        dc->ticking = true;
        async_events_retry_later(&dc->rc.base.events);
    }
}

void dc_flush(struct link *link)
{
    struct dc_link *dc = dc_link_of(link);
    bool contended = !list_empty(&dc->waiting);
    for (struct rc_queue *queue; (queue = dc->rc.queued);) {
        struct dc_path *path = container_of(queue, struct dc_path, queue);
        dc->rc.queued = queue->next_queued;
        if (unlikely(queue->base.fault))
            continue;
        if (!path->initiator)
            list_append(&dc->waiting, &path->node);
        else if (contended)
            path->yielding = true;
        else
            post(dc, path);
    }
    if (!list_empty(&dc->waiting))
        dc_lend(dc);
}

/* ---- Taking back ---- */

static NOINLINE void release_buffers(struct dc_link *dc, struct dc_path *path)
{
    path->queue.confirmed = path->queue.sent;
    rc_release_slots(&dc->rc, &path->queue);
    if (path->queue.base.fault == FAULT_CLOSED)
        free(path);
}

void dc_take_back(struct dc_link *dc, struct dc_initiator *initiator)
{
    struct dc_path *path = initiator->path;
    initiator->path = NULL;
    if (!path)
        return;
    path->initiator = NULL;
    if (unlikely(path->queue.base.fault)) {
        release_buffers(dc, path);
    } else if (path->yielding) {
        path->yielding = false;
        list_append(&dc->waiting, &path->node);
    }
}

void dc_sent(struct rc_link *rc, uint32_t qp_number)
{
    struct dc_link *dc = container_of(rc, struct dc_link, rc);
    struct dc_initiator *initiator = *dc_find_initiator(dc, qp_number);
    if (unlikely(!initiator || initiator->restarting))
        return;
    struct rc_queue *queue = &initiator->path->queue;
    rc_direct_confirm(rc, queue);
    if (queue->signalled) {
        initiator->moved_at = dc->ticks;
        return;
    }
    dc_take_back(dc, initiator);
    list_append(&dc->idle, &initiator->node);
    if (unlikely(!list_empty(&dc->waiting)))
        dc_lend(dc);
}

void dc_path_close(struct link *link, struct path *closed)
{
    struct dc_link *dc = dc_link_of(link);
    struct dc_path *path = dc_path_of(closed);
    dc_flush(link);
    qp_base_detach(&dc->rc.base, &path->queue.base);
    list_remove(&path->node);
    path->abandon_at = clock_from_kernel() + LINGER;
    if (!path->initiator)
        release_buffers(dc, path);
    else if (dc->rc.base.dead)
        dc_take_back(dc, path->initiator);
    else
        async_events_retry_later(&dc->rc.base.events);
}
