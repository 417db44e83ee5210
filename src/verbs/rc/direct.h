/*
 * The fast path of RC paths on mlx5, without the provider. They have a CQ of their own. Bulk QPs
 * stay on verbs and on the link's other CQ, since a chunk dwarfs the cost of posting it.
 */
#ifndef VERVE_VERBS_RC_DIRECT_H
#define VERVE_VERBS_RC_DIRECT_H

#include "verbs/rc/slots.h"

DIRECT_CPU void rc_direct_send(struct link *link, struct path *path, size_t len);
DIRECT_CPU void rc_direct_flush(struct link *link);
DIRECT_CPU void rc_direct_send_empty(struct rc_link *rc, struct rc_queue *queue);

/* Returns where to build a packet of `len` bytes, in the path's send ring; rc_direct_commit then
 * sends it. NULL: it must go through link->packet. */
DIRECT_CPU char *rc_direct_reserve(struct link *link, struct path *path, size_t len);
DIRECT_CPU void rc_direct_commit(struct link *link, struct path *path, const char *packet,
                                 size_t len);

void rc_direct_arm(struct link *link);

void rc_direct_post_ring(struct rc_link *rc, uint32_t first);
void rc_direct_refill(struct rc_link *rc);

/* A signalled send of that queue pair has completed. */
typedef void direct_sent(struct rc_link *rc, uint32_t qp_number);
direct_sent rc_direct_sent;

/* For rc->on_direct_error. */
void rc_direct_fail(struct rc_link *rc, uint32_t qp_number, enum ibv_wc_status status);

/* The path's latest send asks for a completion. */
static ALWAYS_INLINE void rc_direct_note_signalled(struct rc_queue *queue)
{
    _Static_assert(RC_DEEP_SENDS <= 32, "`signalled` has a bit for each");
    queue->signalled |= 1U << (queue->sent - queue->confirmed - 1);
    rc_note_signalled(queue);
}

/* The oldest signalled send has completed. */
static ALWAYS_INLINE void rc_direct_confirm(struct rc_link *rc, struct rc_queue *queue)
{
    uint32_t count = (uint32_t)__builtin_ctz(queue->signalled) + 1;
    queue->signalled = (uint32_t)((uint64_t)queue->signalled >> count);
    queue->confirmed += count;
    queue->send_limit += count;
    rc_release_slots(rc, queue);
    queue->base.path.full = rc_awaits_slots(rc, queue);
}

/* Before the queue is freed. */
void rc_direct_forget(struct rc_link *rc, struct rc_queue *queue);

/* Takes the direct CQ's next entry, which is neither a plain receive nor a good send. */
void rc_direct_complete(struct rc_link *rc);

/* Returns how many completions the bulk QPs had. */
int rc_direct_poll_bulk(struct rc_link *rc);

/* The larger of the two CQs' counts, so less than LINK_BATCH only if both are empty. */
static ALWAYS_INLINE int rc_direct_poll_cq(struct rc_link *rc, packet_upcall *deliver,
                                           direct_sent *sent)
{
    struct direct_cq *cq = &rc->direct.cq;
    if (unlikely(rc->base.repost_count >= REFILL_BATCH))
        rc_direct_refill(rc);
    int left = LINK_BATCH;
    do {
        OPAQUE(left);
        struct mlx5_cqe64 *entry = cq->next;
        uint8_t kind = direct_cq_peek(cq, entry);
        if (likely(!kind)) {
            size_t len = be32toh(entry->byte_cnt);
            OPAQUE(len);
            const void *packet = direct_srq_take(&rc->direct_srq, entry->wqe_counter);
            direct_cq_advance(cq, entry);
            rc_deliver(rc, deliver, packet, len);
        } else if (likely(kind & MLX5_CQE_OWNER_MASK)) {
            break;
        } else if (likely(kind == DIRECT_SENT)) {
            rc->direct_sends++;
            direct_cq_advance(cq, entry);
            sent(rc, direct_cq_qp_number(entry));
        } else {
            rc_direct_complete(rc);
        }
    } while (likely(--left));
    int count = LINK_BATCH - left;
    rc->base.repost_count += (uint32_t)count;
    if (likely(!rc->chunks_out))
        return count;
    int chunks = rc_direct_poll_bulk(rc);
    return MAX(count, chunks);
}

#endif
