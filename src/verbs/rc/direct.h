/*
 * The fast path of RC paths on mlx5, without the provider. They have a CQ of their own. Bulk QPs
 * stay on verbs and on the link's other CQ, since a chunk dwarfs the cost of posting it.
 */
#ifndef VERVE_VERBS_RC_DIRECT_H
#define VERVE_VERBS_RC_DIRECT_H

#include "verbs/rc/rc.h"

void rc_direct_send(struct link *link, struct path *path, size_t len);
void rc_direct_flush(struct link *link);
void rc_direct_arm(struct link *link);

void rc_direct_post_ring(struct rc_link *rc, uint32_t first);
void rc_direct_refill(struct rc_link *rc);

/* For rc->on_direct_send. */
void rc_direct_complete_send(struct rc_link *rc, const struct direct_completion *completion);

/* That send, counted from 0, asks for a completion. */
static inline void rc_direct_note_signalled(struct rc_queue *queue, uint32_t number)
{
    queue->signalled |= 1U << number % RC_DEEP_SENDS;
}

/* The oldest signalled send has completed. */
void rc_direct_confirm(struct rc_link *rc, struct rc_queue *queue);

/* Before the queue is freed. */
void rc_direct_forget(struct rc_link *rc, struct rc_queue *queue);

/* Takes the direct CQ's next entry, whatever it is. */
void rc_direct_complete(struct rc_link *rc);

/* Returns how many completions the bulk QPs had. */
int rc_direct_poll_bulk(struct rc_link *rc);

static ALWAYS_INLINE const uint8_t *rc_direct_take_packet(struct rc_link *rc, __be16 counter)
{
    rc->base.repost_count++;
    return (const uint8_t *)rc->base.memory.pages.base +
           direct_srq_take(&rc->direct_srq, counter) * BUFFER_STRIDE;
}

/* The larger of the two CQs' counts, so less than LINK_BATCH only if both are empty. */
static ALWAYS_INLINE int rc_direct_poll_cq(struct rc_link *rc, packet_upcall *deliver)
{
    struct direct_cq *cq = &rc->direct.cq;
    if (unlikely(rc->base.repost_count >= REFILL_BATCH))
        rc_direct_refill(rc);
    int count = 0;
    do {
        struct mlx5_cqe64 *entry = cq->next;
        uint8_t kind = direct_cq_peek(cq, entry);
        if (likely(!kind)) {
            uint32_t len = be32toh(entry->byte_cnt);
            const uint8_t *packet = rc_direct_take_packet(rc, entry->wqe_counter);
            direct_cq_advance(cq, entry);
            deliver(rc->base.arg, packet, len, false);
        } else if (likely(kind & MLX5_CQE_OWNER_MASK)) {
            break;
        } else {
            rc_direct_complete(rc);
        }
    } while (likely(++count != LINK_BATCH));
    int chunks = unlikely(rc->chunks_out) ? rc_direct_poll_bulk(rc) : 0;
    return MAX(count, chunks);
}

#endif
