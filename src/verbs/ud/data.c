/* The UD link's fast path. */
#include "verbs/ud/ud.h"

COLD void ud_request_restart(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    if (!ud->needs_restart)
        async_events_raise(&ud->base.events, ASYNC_DEFERRED_WORK);
    ud->needs_restart = true;
}

static COLD void post_failed(struct ud_link *ud, int result)
{
    verbs_link_post_failed(&ud->base, result);
    ud_request_restart(&ud->base.link);
}

static ALWAYS_INLINE struct ud_slot *take_slot(struct ud_link *ud, struct ibv_ah *ah,
                                               uint32_t qp_number, uint32_t q_key)
{
    struct ud_slot *slot = ud->building;
    slot->wr.wr.ud.ah = ah;
    slot->wr.wr.ud.remote_qpn = qp_number;
    slot->wr.wr.ud.remote_qkey = q_key;
    return ud_take_slot(ud);
}

static ALWAYS_INLINE struct ud_slot *queue_packet(struct ud_link *ud, const struct ud_path *to,
                                                  size_t len, unsigned flag_mask)
{
    struct ud_slot *slot = ud->building;
    slot->sge[0].length = (uint32_t)len;
    slot->wr.send_flags = slot->flags & flag_mask;
    return take_slot(ud, to->ah, to->qp_number, to->q_key);
}

void ud_send(struct link *link, struct path *path, size_t len)
{
    struct ud_link *ud = ud_link_of(link);
    struct ud_path *to = ud_path_of(path);
    if (likely((uint16_t)len < to->base.inline_below)) {
        queue_packet(ud, to, len, ~0u);
    } else if (likely(!to->base.fault)) {
        to->base.inline_below = (uint16_t)(ud->base.inline_max + 1);
        queue_packet(ud, to, len, len > ud->base.inline_max ? ~(unsigned)IBV_SEND_INLINE : ~0u);
    }
}

void ud_send_from(struct link *link, struct path *path, size_t len, const struct sge *payload)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_path *to = ud_path_of(path);
    if (unlikely(to->base.fault))
        return;
    struct ud_slot *slot = queue_packet(ud, to, len, ~(unsigned)IBV_SEND_INLINE);
    slot->sge[1] = (struct ibv_sge){(uintptr_t)payload->base, payload->len, payload->key};
    slot->wr.num_sge = payload->len ? 2 : 1; /* some NICs read a length of 0 as 2 GiB */
    slot->posted = ++link->posted;
}

/* Returns 0, or a positive errno. */
static int post_receives(struct ud_link *ud, struct ibv_recv_wr *first)
{
    struct ibv_recv_wr *refused;
    int error = ibv_post_recv(ud->qp, first, &refused);
    if (unlikely(error))
        post_failed(ud, error); /* the restart posts the whole ring */
    return error ? verbs_errno(error) : 0;
}

NOINLINE void ud_refill(struct ud_link *ud)
{
    struct ud_receive *last = ud->repost - 1;
    ud_sample_mark(ud, wr_id_pointer(last->sge.addr + UD_GRH_SIZE));
    ud->reposts->sge.addr = last->sge.addr;
    ud->repost = ud->reposts + 1;
    last->wr.next = NULL;
    post_receives(ud, &ud->repost->wr);
    last->wr.next = &last[1].wr;
}

int ud_post_ring(struct ud_link *ud, uint32_t first)
{
    struct receive_buffer *ring = ud->base.ring;
    uint32_t end = ud->base.ring_used = verbs_link_ring_needed(&ud->base);
    if (first == end)
        return 0;
    for (uint32_t i = first; i < end; i++) {
        ring[i].wr.wr_id = ring[i].sge.addr;
        ring[i].wr.next = i + 1 < end ? &ring[i + 1].wr : NULL;
    }
    return post_receives(ud, &ring[first].wr);
}

void ud_post_queued(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    struct ud_slot *first = ud->unposted;
    struct ud_slot *next = ud->building;
    if (unlikely(first == next))
        return;
    struct ud_slot *last = next->previous;
    ud->unposted = next;

    struct ibv_send_wr *refused;
    last->wr.next = NULL;
    int error = ibv_post_send(ud->qp, &first->wr, &refused);
    last->wr.next = &next->wr;
    if (unlikely(error))
        post_failed(ud, error); /* the restart frees the slots; their packets are lost */
}

/* Every slot is left with one SGE, as ud_send expects. */
static void post_queued_signalled(struct ud_link *ud)
{
    struct ud_slot *slot = ud->unposted;
    ud->posted_at_flush = ud->building->previous->posted = ud->base.link.posted;
    ud->building->previous->wr.send_flags |= IBV_SEND_SIGNALED;
    ud_post_queued(&ud->base.link);
    do
        slot->wr.num_sge = 1;
    while ((slot = slot->next) != ud->building);
}

void ud_flush(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    if (unlikely(ud->posted_at_flush != link->posted))
        post_queued_signalled(ud);
    else
        ud_post_queued(link);
}

static NOINLINE void end_slotless_run(struct ud_link *ud)
{
    if (ud->unposted == ud->building) /* the path has failed */
        return;
    ud->slotless_end = ud->building->previous;
    post_queued_signalled(ud);
}

void ud_send_last(struct link *link, struct path *path, size_t len)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_path *to = ud_path_of(path);
    if (unlikely((uint16_t)len >= to->base.inline_below || ud->unposted != ud->building ||
                 !ud->slotless_room)) {
        ud_send(link, path, len);
        if (likely(ud->slotless_room || ud->slotless_end))
            ud_post_queued(link);
        else
            end_slotless_run(ud);
        return;
    }
    ud->slotless_ahs[--ud->slotless_room] = ud->slotless.wr.ud.ah = to->ah;
    ud->slotless.wr.ud.remote_qpn = to->qp_number;
    ud->slotless.wr.ud.remote_qkey = to->q_key;
    ud->slotless_sge.addr = (uintptr_t)link->packet;
    ud->slotless_sge.length = (uint32_t)len;
    struct ibv_send_wr *refused;
    int error = ibv_post_send(ud->qp, &ud->slotless, &refused);
    if (unlikely(error))
        post_failed(ud, error);
}

/* Only a later signalled send shows that an unsignalled one is over. On an idle link that has to
 * be an empty packet, which the peer's link drops. */
static void send_empty_packet(struct ud_link *ud, const struct ibv_send_wr *like)
{
    struct ud_slot *slot =
        take_slot(ud, like->wr.ud.ah, like->wr.ud.remote_qpn, like->wr.ud.remote_qkey);
    slot->wr.num_sge = 0;
    slot->wr.send_flags = 0;
    post_queued_signalled(ud);
}

static bool still_sending_slotless(struct ud_link *ud, const struct ibv_ah *ah)
{
    size_t at = ud->slotless_room;
    while (at < UD_SLOTLESS && ud->slotless_ahs[at] != ah)
        at++;
    if (at < UD_SLOTLESS && !ud->slotless_end && ud->base.link.packet) {
        while (ud->slotless_room)
            ud->slotless_ahs[--ud->slotless_room] = NULL;
        ud->slotless_end = ud->building;
        send_empty_packet(ud, &ud->slotless);
    }
    return at < UD_SLOTLESS;
}

bool ud_still_sending(struct ud_link *ud, const struct ibv_ah *ah)
{
    ud_flush(&ud->base.link);
    if (still_sending_slotless(ud, ah))
        return true;
    const struct ud_slot *user = NULL;
    bool covered = false;
    for (const struct ud_slot *slot = ud->completed->next; slot != ud->building;
         slot = slot->next) {
        if (slot->wr.wr.ud.ah == ah) {
            user = slot;
            covered = false;
        }
        covered |= (slot->wr.send_flags & IBV_SEND_SIGNALED) != 0;
    }

    if (user && !covered && ud->base.link.packet)
        send_empty_packet(ud, &user->wr);
    return user != NULL;
}

NOINLINE void ud_receive_slow(struct ud_link *ud, const struct ibv_wc *completion)
{
    const uint8_t *packet = wr_id_pointer(completion->wr_id + UD_GRH_SIZE);
    size_t len = completion->byte_len & UD_LENGTH_MASK;
    /* Without a GRH, the mark is only what was left there. */
    bool marked = completion->wc_flags & IBV_WC_GRH && ud_looks_marked(ud, packet);
    if (marked)
        ud_watch_marks(ud);
    if (len > UD_GRH_SIZE && len <= UD_GRH_SIZE + LINK_MTU_MAX)
        ud->base.upcalls.packet(ud->base.arg, packet, len - UD_GRH_SIZE, marked);
}

/* Moves the group that has just completed to right after the one that is being filled, so that no
 * more slots go through the caches than the NIC's delay requires. */
static void reuse_group_next(struct ud_link *ud, struct ud_slot *last)
{
    struct ud_slot *first = last - ud->group_mask;
    struct ud_slot *filling = &ud->slots[(ud->building - ud->slots) | ud->group_mask];
    if (filling == last || filling == first->previous)
        return;
    ud->completed = first->previous;
    ud_chain(first->previous, last->next);
    ud_chain(last, filling->next);
    ud_chain(filling, first);
}

NOINLINE void ud_complete_other(struct ud_link *ud, const struct ibv_wc *completion)
{
    if (unlikely(completion->status != IBV_WC_SUCCESS)) {
        ud_request_restart(&ud->base.link);
        return;
    }
    struct ud_slot *slot = wr_id_pointer(completion->wr_id - WR_ID_OTHER);
    ud->completed = slot;
    if (slot == ud->slotless_end) {
        ud->slotless_room = UD_SLOTLESS;
        ud->slotless_end = NULL;
    }
    if (slot->flags & IBV_SEND_SIGNALED)
        reuse_group_next(ud, slot);
    ud->base.link.packet = ud->building->packet;
    ud->base.link.completed = MAX(ud->base.link.completed, slot->posted);
}
