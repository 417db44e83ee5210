#include "verbs/rc/direct.h"

/* ---- A completion names only its queue pair's number. ---- */

static struct rc_queue **find(struct rc_link *rc, uint32_t qp_number)
{
    struct rc_queue **place = &rc->by_number[qp_number & rc->number_mask];
    while (*place && direct_qp_number(&(*place)->sq) != qp_number)
        place = &(*place)->next_by_number;
    return place;
}

void rc_direct_forget(struct rc_link *rc, struct rc_queue *queue)
{
    if (queue->listed)
        *find(rc, direct_qp_number(&queue->sq)) = queue->next_by_number;
    queue->listed = false;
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
    queue->listed = true;
}

/* ---- Sends ---- */

/* For a list that ends with the path's latest send. Its first is always due. */
static ALWAYS_INLINE bool signal_if_due(struct rc_link *rc, struct rc_queue *queue)
{
    if (likely((int32_t)(queue->sent - queue->signal_due) < 0))
        return false;
    if (unlikely(!queue->listed))
        list_by_number(rc, queue);
    rc_direct_note_signalled(queue, queue->sent - 1);
    queue->signal_due = queue->sent + queue->send_depth / 2;
    return true;
}

void rc_direct_send(struct link *link, struct path *path, size_t len)
{
    struct rc_link *rc = rc_link_of(link);
    struct rc_queue *queue = rc_queue_of_path(path);
    if (unlikely(queue->base.fault))
        return;
    if (unlikely((uint32_t)len > DIRECT_INLINE_MAX(DIRECT_CONNECTED) || queue->first_queued)) {
        rc_queue_packet(rc, queue, len);
        return;
    }
    rc_count_send(queue);
    bool signalled = signal_if_due(rc, queue);
    uint32_t start = queue->sq.next;
    direct_write_inline(&queue->sq, direct_begin(&queue->sq, signalled), DIRECT_CONNECTED,
                        link->packet, (uint32_t)len);
    direct_ring(&rc->direct.doorbell, &queue->sq, start, true);
}

static ALWAYS_INLINE void write_held(struct direct_sq *sq, const struct ibv_send_wr *wr,
                                     bool signalled)
{
    direct_write_gather(sq, direct_begin(sq, signalled), DIRECT_CONNECTED, wr->sg_list, 1);
}

void rc_direct_flush(struct link *link)
{
    struct rc_link *rc = rc_link_of(link);
    for (struct rc_queue *queue; unlikely(queue = rc->queued);) {
        rc->queued = queue->next_queued;
        const struct ibv_send_wr *wr = queue->first_queued;
        for (; wr != queue->last_queued; wr = wr->next)
            write_held(&queue->sq, wr, false);
        uint32_t last = queue->sq.next;
        write_held(&queue->sq, wr, signal_if_due(rc, queue));
        direct_ring(&rc->direct.doorbell, &queue->sq, last, wr == queue->first_queued);
        queue->first_queued = NULL;
    }
}

void rc_direct_confirm(struct rc_link *rc, struct rc_queue *queue)
{
    _Static_assert(RC_DEEP_SENDS == 32, "`signalled` has a bit for each");
    unsigned from = queue->confirmed % RC_DEEP_SENDS;
    uint64_t twice = (uint64_t)queue->signalled << RC_DEEP_SENDS | queue->signalled;
    uint32_t number = queue->confirmed + (uint32_t)__builtin_ctzll(twice >> from);
    queue->signalled &= ~(1U << number % RC_DEEP_SENDS);
    rc_complete_send(rc, queue, rc_wr_id(queue, number));
}

/* The buffers of a failed path come back when its queue pair is destroyed. */
void rc_direct_complete_send(struct rc_link *rc, const struct direct_completion *completion)
{
    struct rc_queue *queue = *find(rc, completion->qp_number);
    if (queue && completion->status)
        qp_base_fail(&rc->base, &queue->base, completion->status);
    else if (queue && queue->signalled)
        rc_direct_confirm(rc, queue);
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
    direct_srq_refill(&rc->direct_srq, rc->base.repost_count);
    rc->base.repost_count = 0;
}

NOINLINE void rc_direct_complete(struct rc_link *rc)
{
    struct direct_completion completion = direct_cq_take(&rc->direct.cq);
    if (!completion.is_receive) {
        rc->on_direct_send(rc, &completion);
        return;
    }
    const uint8_t *packet = rc_direct_take_packet(rc, completion.counter);
    if (!completion.status)
        rc->base.upcalls.packet(rc->base.arg, packet, completion.byte_len, false);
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
