#include "verbs/ud/direct.h"

#define SIGNAL_BLOCKS 128

/* ---- Room in the ring ---- */

static uint32_t ring_blocks(const struct ud_link *ud)
{
    return (ud->sq.byte_mask + 1) / DIRECT_BLOCK;
}

/* The NIC is done with all before `block`. One request of each kind may begin just before the ring
 * is full, since only those with a slot can end signalled. */
static void note_room_from(struct ud_link *ud, uint32_t block)
{
    ud->full_block = block + ring_blocks(ud) - 2 * DIRECT_BLOCKS_MAX;
}

static bool is_full(const struct ud_link *ud)
{
    return (int32_t)(ud->sq.next - ud->full_block) >= 0;
}

static NOINLINE void move_stop(struct ud_link *ud)
{
    uint32_t next = ud->sq.next;
    int32_t before_wrap = (int32_t)(ring_blocks(ud) - next % ring_blocks(ud)) - DIRECT_BLOCKS_MAX;
    int32_t room = (int32_t)(ud->full_block - next);
    ud->stop_block = next + (uint32_t)MIN(MIN(before_wrap + 1, room), SIGNAL_BLOCKS);
    if (is_full(ud))
        ud->base.link.packet = NULL;
}

static ALWAYS_INLINE bool is_at_stop(const struct ud_link *ud)
{
    return (int32_t)(ud->sq.next - ud->stop_block) >= 0;
}

int ud_direct_adopt(struct ud_link *ud)
{
    int error = direct_adopt_qp(ud->qp, &ud->sq, &ud->rq, &ud->direct.doorbell);
    ud->unrung_block = ud->stop_block = 0;
    note_room_from(ud, 0);
    return error;
}

/* ---- Sends ---- */

DIRECT_CPU char *ud_direct_reserve(struct link *link, struct path *path, size_t len)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_path *to = ud_path_of(path);
    if (unlikely(len > DIRECT_INLINE_MAX(DIRECT_ADDRESSED) || is_at_stop(ud) || to->base.fault))
        return NULL;
    ud->last_block = ud->sq.next;
    char *request = direct_write_in_place(&ud->sq, DIRECT_ADDRESSED, (uint32_t)len);
    direct_write_address(request, &to->entry->av, &to->target);
    return direct_inline_data(request, DIRECT_ADDRESSED);
}

static ALWAYS_INLINE char *begin_request(struct ud_link *ud, struct ud_slot *slot,
                                         const struct ud_path *to)
{
    slot->first_block = ud->last_block = ud->sq.next;
    char *request = direct_begin(&ud->sq);
    direct_write_address(request, &to->entry->av, &to->target);
    return request;
}

static ALWAYS_INLINE void end_request(struct ud_link *ud, const struct ud_slot *slot, char *request)
{
    if (likely(!is_at_stop(ud) && !(slot->flags & IBV_SEND_SIGNALED)))
        return;
    direct_signal(request);
    move_stop(ud);
}

DIRECT_CPU void ud_direct_send(struct link *link, struct path *path, size_t len)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_path *to = ud_path_of(path);
    const char *packet = link->packet;
    if (unlikely(to->base.fault))
        return;
    struct ud_slot *slot = ud_take_slot(ud);
    char *request = begin_request(ud, slot, to);
    if ((uint32_t)len <= DIRECT_INLINE_MAX(DIRECT_ADDRESSED)) {
        direct_write_inline(&ud->sq, request, DIRECT_ADDRESSED, packet, (uint32_t)len);
    } else {
        struct ibv_sge sge = {(uintptr_t)packet, (uint32_t)len, slot->sge[0].lkey};
        direct_write_gather(&ud->sq, request, DIRECT_ADDRESSED, &sge, 1);
    }
    end_request(ud, slot, request);
}

DIRECT_CPU void ud_direct_send_from(struct link *link, struct path *path, size_t len,
                                    const struct sge *payload)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_path *to = ud_path_of(path);
    if (unlikely(to->base.fault))
        return;
    struct ud_slot *slot = ud_take_slot(ud);
    char *request = begin_request(ud, slot, to);
    slot->sge[0].length = (uint32_t)len;
    slot->sge[1] = (struct ibv_sge){(uintptr_t)payload->base, payload->len, payload->key};
    direct_write_gather(&ud->sq, request, DIRECT_ADDRESSED, slot->sge, payload->len ? 2 : 1);
    end_request(ud, slot, request);
    slot->posted = ++link->posted;
}

DIRECT_CPU void ud_direct_post_queued(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    uint32_t first = ud->unrung_block;
    if (unlikely(first == ud->sq.next))
        return;
    ud->unrung_block = ud->sq.next;
    direct_ring(&ud->direct.doorbell, &ud->sq, ud->last_block, ud->last_block == first);
}

DIRECT_CPU void ud_direct_flush(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    if (ud->posted_at_flush != link->posted) {
        ud->posted_at_flush = ud->building->previous->posted = link->posted;
        direct_signal(direct_block(&ud->sq, ud->building->previous->first_block));
    }
    ud_direct_post_queued(link);
}

/* ---- Receives and completions ---- */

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
    ud_sample_mark(ud, ud_direct_packet(ud, ud->rq.oldest));
    direct_cq_release(&ud->direct.cq);
    direct_rq_refill(&ud->rq, ud->base.repost_count);
    ud->base.repost_count = 0;
}

NOINLINE void ud_direct_complete(struct ud_link *ud)
{
    struct direct_completion taken = direct_cq_take(&ud->direct.cq);
    uint16_t index = be16toh(taken.counter);
    struct ibv_wc completion = {.status = taken.status};
    if (taken.is_receive && !taken.status) {
        completion.wr_id = (uintptr_t)ud_direct_packet(ud, index) - UD_GRH_SIZE;
        completion.byte_len = taken.byte_len;
        completion.wc_flags = taken.has_grh ? IBV_WC_GRH : 0;
        ud_receive_slow(ud, &completion);
        return;
    }
    const struct ud_slot *slot = ud->completed->next;
    while (!taken.status && (uint16_t)slot->first_block != index)
        slot = slot->next;
    completion.wr_id = slot->wr.wr_id;
    ud_complete_other(ud, &completion);
    ud->base.repost_count -= !taken.status; /* the caller counts it as a receive */
    if (!taken.status)
        note_room_from(ud, slot->first_block);
    if (is_full(ud))
        ud->base.link.packet = NULL;
}
