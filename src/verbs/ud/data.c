/* The UD link's fast path. */
#include "verbs/ud/ud.h"

static COLD void request_restart(struct ud_link *ud)
{
    if (!ud->needs_restart)
        async_events_raise(&ud->base.events, ASYNC_DEFERRED_WORK);
    ud->needs_restart = true;
}

static COLD void post_failed(struct ud_link *ud, int result)
{
    verbs_link_post_failed(&ud->base, result);
    request_restart(ud);
}

static ALWAYS_INLINE struct ud_slot *take_slot(struct ud_link *ud, struct ibv_ah *ah,
                                               uint32_t qp_number, uint32_t q_key)
{
    struct ud_slot *slot = ud->building;
    struct ud_slot *next = slot->next;
    slot->wr.wr.ud.ah = ah;
    slot->wr.wr.ud.remote_qpn = qp_number;
    slot->wr.wr.ud.remote_qkey = q_key;
    ud->last_queued = slot;
    ud->building = next;
    ud->base.link.packet = likely(next != ud->oldest) ? next->packet : NULL;
    return slot;
}

void ud_send(struct link *link, struct path *path, size_t len)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_path *to = ud_path_of(path);
    if (unlikely(to->base.fault))
        return;
    struct ud_slot *slot = take_slot(ud, to->entry->ah, to->qp_number, to->q_key);
    slot->sge[0].length = (uint32_t)len;
    slot->wr.num_sge = 1;
    slot->wr.send_flags = len <= ud->base.inline_max ? slot->flags | IBV_SEND_INLINE : slot->flags;
}

void ud_send_from(struct link *link, struct path *path, size_t len, const struct sge *payload)
{
    struct ud_link *ud = ud_link_of(link);
    const struct ud_path *to = ud_path_of(path);
    if (unlikely(to->base.fault))
        return;
    struct ud_slot *slot = take_slot(ud, to->entry->ah, to->qp_number, to->q_key);
    slot->sge[0].length = (uint32_t)len;
    slot->sge[1] = (struct ibv_sge){(uintptr_t)payload->base, payload->len, payload->key};
    slot->wr.num_sge = payload->len ? 2 : 1; /* some NICs read a length of 0 as 2 GiB */
    slot->wr.send_flags = slot->flags;
    slot->posted = ++link->posted;
}

NOINLINE int ud_refill(struct ud_link *ud)
{
    struct ibv_recv_wr *refused;
    int error = ibv_post_recv(ud->qp, ud->base.to_repost, &refused);
    verbs_link_forget_reposts(&ud->base);
    if (unlikely(error))
        post_failed(ud, error); /* the restart posts the whole ring */
    return error ? verbs_errno(error) : 0;
}

static ALWAYS_INLINE void post_queued(struct ud_link *ud, struct ud_slot *last)
{
    if (unlikely(ud->posted_at_flush != ud->base.link.posted)) {
        ud->posted_at_flush = last->posted = ud->base.link.posted;
        last->wr.send_flags |= IBV_SEND_SIGNALED;
    }
    struct ud_slot *first = ud->unposted;
    ud->unposted = ud->building;
    ud->last_queued = NULL;

    struct ibv_send_wr *refused;
    last->wr.next = NULL;
    int error = ibv_post_send(ud->qp, &first->wr, &refused);
    last->wr.next = &last->next->wr;
    if (unlikely(error))
        post_failed(ud, error); /* the restart frees the slots; their packets are lost */
}

void ud_flush(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    if (ud->last_queued)
        post_queued(ud, ud->last_queued);
    if (unlikely(ud->base.repost_count >= REFILL_BATCH))
        ud_refill(ud);
}

/* Only a later signalled send shows that an unsignalled one is over. On an idle link that has to
 * be an empty packet, which the peer's link drops. */
static void send_empty_packet(struct ud_link *ud, const struct ibv_send_wr *like)
{
    struct ud_slot *slot =
        take_slot(ud, like->wr.ud.ah, like->wr.ud.remote_qpn, like->wr.ud.remote_qkey);
    slot->wr.num_sge = 0;
    slot->wr.send_flags = IBV_SEND_SIGNALED;
    ud_flush(&ud->base.link);
}

bool ud_still_sending(struct ud_link *ud, const struct ibv_ah *ah)
{
    ud_flush(&ud->base.link);
    if (ud->oldest == ud->building && ud->base.link.packet)
        return false;

    const struct ud_slot *user = NULL;
    bool covered = false;
    const struct ud_slot *slot = ud->oldest;
    do {
        if (slot->wr.wr.ud.ah == ah) {
            user = slot;
            covered = false;
        }
        covered |= (slot->wr.send_flags & IBV_SEND_SIGNALED) != 0;
        slot = slot->next;
    } while (slot != ud->building);

    if (user && !covered && ud->base.link.packet)
        send_empty_packet(ud, &user->wr);
    return user != NULL;
}

NOINLINE void ud_receive_slow(struct ud_link *ud, const struct ibv_wc *completion)
{
    const struct receive_buffer *buffer = wr_id_pointer(completion->wr_id);
    size_t len = completion->byte_len & UD_LENGTH_MASK;
    /* Without a GRH, the mark is only what was left there. */
    bool marked =
        completion->wc_flags & IBV_WC_GRH && !(~buffer->data[ud->mark_offset] & ud->mark_mask);
    if (len > UD_GRH_SIZE && len <= UD_GRH_SIZE + LINK_MTU_MAX)
        ud->base.upcalls.packet(ud->base.arg, buffer->data, len - UD_GRH_SIZE, marked);
}

NOINLINE void ud_complete_other(struct ud_link *ud, const struct ibv_wc *completion)
{
    if (unlikely(completion->status != IBV_WC_SUCCESS)) {
        request_restart(ud);
        return;
    }
    const struct ud_slot *slot = wr_id_pointer(completion->wr_id - WR_ID_OTHER);
    ud->oldest = slot->next;
    ud->base.link.packet = ud->building->packet;
    ud->base.link.completed = MAX(ud->base.link.completed, slot->posted);
}
