/* The UD link's fast path on mlx5, without the provider. The rest of the link is shared. */
#ifndef VERVE_VERBS_UD_DIRECT_H
#define VERVE_VERBS_UD_DIRECT_H

#include "verbs/ud/ud.h"

void ud_direct_send(struct link *link, struct path *path, size_t len);
void ud_direct_send_from(struct link *link, struct path *path, size_t len,
                         const struct sge *payload);
void ud_direct_flush(struct link *link);
void ud_direct_arm(struct link *link);

/* These are as their namesakes in ud.h. */
void ud_direct_post_queued(struct link *link);
void ud_direct_post_ring(struct ud_link *ud, uint32_t first);
void ud_direct_refill(struct ud_link *ud);

/* Takes the CQ's next entry, whatever it is. */
void ud_direct_complete(struct ud_link *ud);

static ALWAYS_INLINE const uint8_t *ud_direct_packet(const struct ud_link *ud, uint32_t index)
{
    return wr_id_pointer(be64toh(ud->rq.entries[index & ud->rq.mask].addr) + UD_GRH_SIZE);
}

static ALWAYS_INLINE int ud_direct_poll_cq(struct ud_link *ud, packet_upcall *deliver)
{
    struct direct_cq *cq = &ud->direct.cq;
    if (unlikely(ud->base.repost_count >= REFILL_BATCH))
        ud_direct_refill(ud);
    int count = 0;
    do {
        struct mlx5_cqe64 *entry = cq->next;
        uint8_t kind = direct_cq_peek(cq, entry);
        if (kind & MLX5_CQE_OWNER_MASK)
            break;
        uint16_t index = be16toh(entry->wqe_counter);
        size_t len = be32toh(entry->byte_cnt);
        const uint8_t *packet = ud_direct_packet(ud, index);
        if (likely(!kind && ud_is_plain(ud, packet, len))) {
            ud->rq.last_filled = index;
            direct_cq_advance(cq, entry);
            deliver(ud->base.arg, packet, len - UD_GRH_SIZE, false);
        } else {
            ud_direct_complete(ud);
        }
    } while (likely(++count != LINK_BATCH));
    ud->base.repost_count += (uint32_t)count;
    return count;
}

#endif
