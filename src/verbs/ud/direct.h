/* The UD link's fast path on mlx5, without the provider. The rest of the link is shared. */
#ifndef VERVE_VERBS_UD_DIRECT_H
#define VERVE_VERBS_UD_DIRECT_H

#include "verbs/ud/ud.h"

DIRECT_CPU void ud_direct_send(struct link *link, struct path *path, size_t len);
DIRECT_CPU void ud_direct_send_from(struct link *link, struct path *path, size_t len,
                                    const struct sge *payload);
DIRECT_CPU void ud_direct_flush(struct link *link);
void ud_direct_arm(struct link *link);

/* Queues a packet of `len` bytes, and returns where to build it, in the send ring. NULL: it must go
 * through link->packet. */
DIRECT_CPU char *ud_direct_reserve(struct link *link, struct path *path, size_t len);

/* For a queue pair that is new or has been reset. */
int ud_direct_adopt(struct ud_link *ud);

/* These are as their namesakes in ud.h. */
DIRECT_CPU void ud_direct_post_queued(struct link *link);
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
    int left = LINK_BATCH;
    do {
        OPAQUE(left);
        struct mlx5_cqe64 *entry = cq->next;
        uint8_t kind = direct_cq_peek(cq, entry);
        if (likely(!kind)) {
            size_t len = be32toh(entry->byte_cnt);
            const uint8_t *packet = ud_direct_packet(ud, be16toh(entry->wqe_counter));
            if (likely(ud_is_plain(ud, packet, len))) {
                direct_cq_advance(cq, entry);
                deliver(ud->base.arg, packet, len - UD_GRH_SIZE, false);
                continue;
            }
        } else if (likely(kind & MLX5_CQE_OWNER_MASK)) {
            break;
        }
        ud_direct_complete(ud);
    } while (likely(--left));
    ud->base.repost_count += (uint32_t)(LINK_BATCH - left);
    return LINK_BATCH - left;
}

#endif
