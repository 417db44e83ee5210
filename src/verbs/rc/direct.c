#include "verbs/rc/direct.h"

/* ---- A completion names only its queue pair's number. ---- */

static ALWAYS_INLINE struct rc_queue **find(struct rc_link *rc, uint32_t qp_number)
{
    struct rc_queue **place = &rc->by_number[qp_number & rc->number_mask];
    while (likely(*place) && unlikely((*place)->listed_number != qp_number))
        place = &(*place)->next_by_number;
    return place;
}

void rc_direct_forget(struct rc_link *rc, struct rc_queue *queue)
{
    if (queue->listed_number)
        *find(rc, queue->listed_number) = queue->next_by_number;
    queue->listed_number = 0;
}

/* At its first send, so that only the endpoint's thread uses the table. */
static COLD void list_by_number(struct rc_link *rc, struct rc_queue *queue)
{
    uint32_t number = direct_qp_number(&queue->sq);
    struct rc_queue *destroyed = *find(rc, number);
    if (destroyed) {
        direct_cq_disown(&rc->direct.cq, number);
        rc_direct_forget(rc, destroyed);
    }
    *find(rc, number) = queue;
    queue->listed_number = number;
}

/* ---- Sends ---- */

/* The request ends a list, with the path's latest send. */
static ALWAYS_INLINE void ask_for_completion(struct rc_link *rc, struct rc_queue *queue,
                                             char *request)
{
    direct_signal(request);
    rc_direct_note_signalled(queue);
    if (unlikely(!queue->listed_number))
        list_by_number(rc, queue);
}

/* A path's first is always due. */
static ALWAYS_INLINE void signal_if_due(struct rc_link *rc, struct rc_queue *queue, char *request)
{
    if (unlikely((int32_t)(queue->sent - queue->signal_due) >= 0))
        ask_for_completion(rc, queue, request);
}

DIRECT_CPU char *rc_direct_reserve(struct link *link, struct path *path, size_t len)
{
    (void)link;
    struct rc_queue *queue = rc_queue_of_path(path);
    if (unlikely(!direct_fits_in_place(&queue->sq, DIRECT_CONNECTED, len) || queue->base.fault ||
                 queue->first_queued))
        return NULL;
    char *request = direct_write_in_place(&queue->sq, DIRECT_CONNECTED, (uint32_t)len);
    return direct_inline_data(request, DIRECT_CONNECTED);
}

DIRECT_CPU void rc_direct_commit(struct link *link, struct path *path, const char *packet,
                                 size_t len)
{
    struct rc_link *rc = rc_link_of(link);
    struct rc_queue *queue = rc_queue_of_path(path);
    char *request = (char *)packet - DIRECT_INLINE_AT(DIRECT_CONNECTED);
    rc_count_send(queue);
    signal_if_due(rc, queue, request);
    direct_ring_one(&rc->direct.doorbell, &queue->sq, request,
                    DIRECT_INLINE_AT(DIRECT_CONNECTED) + len);
}

/* A packet that is half empty is its path's last for now, so it goes at once. */
DIRECT_CPU void rc_direct_send(struct link *link, struct path *path, size_t len)
{
    struct rc_link *rc = rc_link_of(link);
    struct rc_queue *queue = rc_queue_of_path(path);
    if (unlikely(queue->base.fault))
        return;
    if (unlikely(2 * (uint32_t)len > path->mtu || queue->first_queued)) {
        rc_queue_packet(rc, queue, len);
        return;
    }
    uint32_t first = queue->sq.next;
    char *request = direct_begin(&queue->sq);
    rc_count_send(queue);
    if ((uint32_t)len <= DIRECT_INLINE_MAX(DIRECT_CONNECTED)) {
        signal_if_due(rc, queue, request);
        direct_write_inline(&queue->sq, request, DIRECT_CONNECTED, link->packet, (uint32_t)len);
        direct_ring(&rc->direct.doorbell, &queue->sq, first, true);
        return;
    }
    struct ibv_sge sge = {(uintptr_t)link->packet, (uint32_t)len, rc->building->sge.lkey};
    direct_write_gather(&queue->sq, request, DIRECT_CONNECTED, &sge, 1);
    rc_hold_slot(rc, queue);
    signal_if_due(rc, queue, request);
    direct_ring_one(&rc->direct.doorbell, &queue->sq, request, DIRECT_BLOCK);
}

DIRECT_CPU void rc_direct_send_empty(struct rc_link *rc, struct rc_queue *queue)
{
    char *request = direct_begin(&queue->sq);
    direct_write_gather(&queue->sq, request, DIRECT_CONNECTED, NULL, 0);
    rc_count_send(queue);
    ask_for_completion(rc, queue, request);
    direct_ring_one(&rc->direct.doorbell, &queue->sq, request, DIRECT_BLOCK);
}

static DIRECT_CPU NOINLINE void post_queued(struct rc_link *rc, struct rc_queue *queue)
{
    char *request;
    for (const struct ibv_send_wr *wr = queue->first_queued;; wr = wr->next) {
        request = direct_begin(&queue->sq);
        direct_write_gather(&queue->sq, request, DIRECT_CONNECTED, wr->sg_list, 1);
        if (wr == queue->last_queued)
            break;
    }
    signal_if_due(rc, queue, request);
    direct_ring(&rc->direct.doorbell, &queue->sq, queue->sq.next - 1,
                queue->first_queued == queue->last_queued);
    queue->first_queued = NULL;
}

DIRECT_CPU void rc_direct_flush(struct link *link)
{
    struct rc_link *rc = rc_link_of(link);
    for (struct rc_queue *queue; unlikely(queue = rc->queued);) {
        rc->queued = queue->next_queued;
        post_queued(rc, queue);
    }
}

void rc_direct_sent(struct rc_link *rc, uint32_t qp_number)
{
    struct rc_queue *queue = *find(rc, qp_number);
    if (likely(queue && queue->signalled))
        rc_direct_confirm(rc, queue);
}

/* The buffers of a failed path come back when its queue pair is destroyed. */
void rc_direct_fail(struct rc_link *rc, uint32_t qp_number, enum ibv_wc_status status)
{
    struct rc_queue *queue = *find(rc, qp_number);
    if (queue)
        qp_base_fail(&rc->base, &queue->base, status);
}

/* ---- Receives ---- */

void rc_direct_post_ring(struct rc_link *rc, uint32_t first)
{
    rc->base.ring_used = verbs_link_ring_needed(&rc->base);
    for (uint32_t i = first; i < rc->base.ring_used; i++)
        direct_srq_add(&rc->direct_srq, i, &rc->base.ring[i].sge);
}

NOINLINE void rc_direct_refill(struct rc_link *rc)
{
    direct_cq_release(&rc->direct.cq);
    direct_srq_refill(&rc->direct_srq, rc->base.repost_count - rc->direct_sends);
    rc->base.repost_count = rc->direct_sends = 0;
}

NOINLINE void rc_direct_complete(struct rc_link *rc)
{
    struct direct_completion completion = direct_cq_take(&rc->direct.cq);
    if (!completion.is_receive) {
        rc->direct_sends++;
        rc->on_direct_error(rc, completion.qp_number, completion.status);
        return;
    }
    const void *packet = direct_srq_take(&rc->direct_srq, completion.counter);
    if (!completion.status)
        rc_deliver(rc, rc->base.upcalls.packet, packet, completion.byte_len);
}

NOINLINE int rc_direct_poll_bulk(struct rc_link *rc)
{
    int count = ibv_poll_cq(rc->base.cq, LINK_BATCH, rc->base.completions);
    for (int i = 0; i < count; i++)
        rc_complete_other(rc, &rc->base.completions[i]);
    return count < 0 ? verbs_link_fail(&rc->base) : count;
}

void rc_direct_arm(struct link *link)
{
    direct_arm(&rc_link_of(link)->direct, verbs_link_of(link));
}
