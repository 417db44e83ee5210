#include "verbs/ud/direct.h"

static ALWAYS_INLINE char *begin_request(struct ud_link *ud, struct ud_slot *slot,
                                         const struct ud_path *to)
{
    slot->first_block = ud->sq.next;
    char *request = direct_begin(&ud->sq, slot->flags & IBV_SEND_SIGNALED);
    direct_write_address(request, &to->entry->av, &to->target);
    return request;
}

void ud_direct_send(struct link *link, struct path *path, size_t len)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_path *to = ud_path_of(path);
    const char *packet = link->packet;
    if (unlikely(to->base.fault))
        return;
    struct ud_slot *slot = ud_take_slot(ud);
    char *request = begin_request(ud, slot, to);
    if (likely((uint32_t)len <= DIRECT_INLINE_MAX(DIRECT_ADDRESSED))) {
        direct_write_inline(&ud->sq, request, DIRECT_ADDRESSED, packet, (uint32_t)len);
    } else {
        slot->sge[0].length = (uint32_t)len;
        direct_write_gather(&ud->sq, request, DIRECT_ADDRESSED, slot->sge, 1);
    }
}

void ud_direct_send_from(struct link *link, struct path *path, size_t len,
                         const struct sge *payload)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_path *to = ud_path_of(path);
    if (unlikely(to->base.fault))
        return;
    struct ud_slot *slot = ud_take_slot(ud);
    slot->sge[0].length = (uint32_t)len;
    slot->sge[1] = (struct ibv_sge){(uintptr_t)payload->base, payload->len, payload->key};
    direct_write_gather(&ud->sq, begin_request(ud, slot, to), DIRECT_ADDRESSED, slot->sge,
                        payload->len ? 2 : 1);
    slot->posted = ++link->posted;
}

void ud_direct_post_queued(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_slot *last = ud->last_queued;
    if (unlikely(!last))
        return;
    bool alone = last == ud->unposted;
    ud->unposted = ud->building;
    ud->last_queued = NULL;
    direct_ring(&ud->direct.doorbell, &ud->sq, last->first_block, alone);
}

void ud_direct_flush(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    if (ud->posted_at_flush != link->posted) {
        ud->posted_at_flush = ud->last_queued->posted = link->posted;
        direct_signal(&ud->sq, ud->last_queued->first_block);
    }
    ud_direct_post_queued(link);
}

void ud_direct_arm(struct link *link)
{
    direct_arm(&ud_link_of(link)->direct, verbs_link_of(link));
}

void ud_direct_post_ring(struct ud_link *ud, uint32_t first)
{
    ud->base.ring_used = verbs_link_ring_needed(&ud->base);
    for (uint32_t i = first; i < ud->base.ring_used; i++)
        direct_rq_add(&ud->rq, &ud->base.ring[i].sge);
}

NOINLINE void ud_direct_refill(struct ud_link *ud)
{
    ud->base.repost_count = 0;
    direct_cq_release(&ud->direct.cq);
    direct_rq_refill(&ud->rq);
}

NOINLINE void ud_direct_complete(struct ud_link *ud)
{
    struct direct_completion taken = direct_cq_take(&ud->direct.cq);
    uint16_t index = be16toh(taken.counter);
    struct ibv_wc completion = {.status = taken.status};
    if (taken.is_receive && !taken.status) {
        ud->rq.last_filled = index;
        completion.wr_id = (uintptr_t)ud_direct_packet(ud, index);
        completion.byte_len = taken.byte_len;
        completion.wc_flags = taken.has_grh ? IBV_WC_GRH : 0;
        ud_receive_slow(ud, &completion);
        return;
    }
    const struct ud_slot *slot = ud->oldest;
    while (!taken.status && (uint16_t)slot->first_block != index)
        slot = slot->next;
    completion.wr_id = slot->wr.wr_id;
    ud_complete_other(ud, &completion);
}
