/* The RC link's fast path. */
#include "verbs/rc/slots.h"

static COLD void post_failed(struct rc_link *rc, struct rc_queue *queue, int result)
{
    verbs_link_post_failed(&rc->base, result);
    qp_base_fail(&rc->base, &queue->base, IBV_WC_LOC_QP_OP_ERR);
}

static ALWAYS_INLINE void post_sends(struct rc_link *rc, struct rc_queue *queue,
                                     struct ibv_send_wr *first, struct ibv_send_wr *last)
{
    last->next = NULL;
    if (unlikely((int32_t)(queue->sent - queue->signal_due) >= 0)) {
        last->send_flags |= IBV_SEND_SIGNALED;
        rc_note_signalled(queue);
    }
    struct ibv_send_wr *refused;
    int error = ibv_post_send(queue->qp, first, &refused);
    if (unlikely(error))
        post_failed(rc, queue, error);
}

static ALWAYS_INLINE void queue_send(struct rc_link *rc, struct rc_queue *queue,
                                     struct rc_slot *slot)
{
    slot->wr.send_flags = 0;
    rc_hold_slot(rc, queue);
    if (queue->first_queued) {
        queue->last_queued->next = &slot->wr;
    } else {
        queue->first_queued = &slot->wr;
        queue->next_queued = rc->queued;
        rc->queued = queue;
    }
    queue->last_queued = &slot->wr;
}

void rc_queue_packet(struct rc_link *rc, struct rc_queue *queue, size_t len)
{
    rc->building->sge.length = (uint32_t)len;
    rc_count_send(queue);
    queue_send(rc, queue, rc->building);
}

/* Each queue pair needs a doorbell of its own, and a short packet is its path's last for now. So
 * that goes at once, and the next packet is built in the same buffer. */
void rc_send(struct link *link, struct path *path, size_t len)
{
    struct rc_link *rc = rc_link_of(link);
    struct rc_queue *queue = rc_queue_of_path(path);
    bool is_inline = (uint16_t)len < queue->base.inline_below;
    if (unlikely(!is_inline)) {
        if (unlikely(queue->base.fault))
            return;
        is_inline = len <= rc->base.inline_max && !queue->first_queued;
        queue->base.inline_below = is_inline ? (uint16_t)(rc->base.inline_max + 1) : 0;
    }
    struct rc_slot *slot = rc->building;
    slot->sge.length = (uint32_t)len;
    slot->wr.wr_id = rc_wr_id(queue, queue->sent);
    rc_count_send(queue);
    if (likely(is_inline)) {
        slot->wr.send_flags = IBV_SEND_INLINE;
        post_sends(rc, queue, &slot->wr, &slot->wr);
    } else {
        queue_send(rc, queue, slot);
    }
}

void rc_send_empty(struct rc_link *rc, struct rc_queue *queue)
{
    struct ibv_send_wr wr = {.wr_id = rc_wr_id(queue, queue->sent), .opcode = IBV_WR_SEND};
    rc_count_send(queue);
    queue->signal_due = queue->sent;
    post_sends(rc, queue, &wr, &wr);
}

int rc_post_receives(struct rc_link *rc, struct ibv_recv_wr *first)
{
    struct ibv_recv_wr *refused = first;
    int error = ibv_post_srq_recv(rc->srq, first, &refused);
    if (likely(!error))
        return 0;
    int cause = verbs_errno(error);
    for (struct ibv_recv_wr *next; refused; refused = next) {
        next = refused->next;
        rc_repost(rc, container_of(refused, struct receive_buffer, wr));
        rc->base.repost_count++;
    }
    async_events_retry_later(&rc->base.events);
    return cause;
}

NOINLINE void rc_refill(struct rc_link *rc)
{
    rc->last_used->next = NULL;
    rc->last_used = &rc->used;
    rc->base.repost_count = rc->base.repost_bias;
    if (!rc->used.next)
        return;
    if (rc->srq_to_sort && list_empty(&rc->closing))
        provider_srq_sort(rc->srq, rc->srq_to_sort);
    rc_post_receives(rc, rc->used.next);
}

void rc_flush(struct link *link)
{
    struct rc_link *rc = rc_link_of(link);
    for (struct rc_queue *queue; unlikely(queue = rc->queued);) {
        rc->queued = queue->next_queued;
        post_sends(rc, queue, queue->first_queued, queue->last_queued);
        queue->first_queued = NULL;
    }
}

/* A chunk is large enough to be worth a doorbell, so it does not wait for `flush`. */
void rc_bulk_qp_post(struct link *link, struct bulk_qp *bulk_qp, const struct sge *sges, int count)
{
    struct rc_queue *queue = rc_queue_of_bulk_qp(bulk_qp);
    if (unlikely(queue->base.fault))
        return;
    struct ibv_sge list[BULK_QP_SGES];
    int used = 0;
    uint32_t len = 0;
    for (const struct sge *sge = sges; count > 0; sge++, count--) {
        if (sge->len) /* some NICs read a length of 0 as 2 GiB */
            list[used++] = (struct ibv_sge){(uintptr_t)sge->base, sge->len, sge->key};
        len += sge->len;
    }
    uint64_t wr_id = rc_wr_id(queue, queue->sent);
    queue->chunk_len[queue->sent++ % BULK_QP_DEPTH] = len;
    rc_link_of(link)->chunks_out++;

    int error;
    if (queue->base.role == ROLE_SENDING_BULK_QP) {
        struct ibv_send_wr *refused;
        struct ibv_send_wr wr = {.wr_id = wr_id, .sg_list = list, .num_sge = used};
        wr.opcode = IBV_WR_SEND;
        wr.send_flags = IBV_SEND_SIGNALED;
        error = ibv_post_send(queue->qp, &wr, &refused);
    } else {
        /* bnxt_re would make up an empty SGE. This byte is past any packet in its buffer. */
        struct ibv_sge spare = rc_link_of(link)->slots->sge;
        spare.addr += BUFFER_STRIDE - 1;
        spare.length = 1;
        struct ibv_recv_wr *refused;
        struct ibv_recv_wr wr = {
            .wr_id = wr_id, .sg_list = used ? list : &spare, .num_sge = MAX(used, 1)};
        error = ibv_post_recv(queue->qp, &wr, &refused);
    }
    if (unlikely(error))
        post_failed(rc_link_of(link), queue, error);
}

static ALWAYS_INLINE void update_room(const struct rc_link *rc, struct rc_queue *queue)
{
    rc_set_send_limit(queue);
    queue->base.path.full = queue->sent == queue->send_limit || rc_awaits_slots(rc, queue);
}

/* After its queue pair's destruction a path holds no buffer, and nothing reads its counts. */
static void complete_send(struct rc_link *rc, struct rc_queue *queue, uint64_t wr_id)
{
    rc_confirm(queue, wr_id);
    rc_release_slots(rc, queue);
    update_room(rc, queue);
}

static void complete_chunk(struct rc_link *rc, struct rc_queue *queue, uint32_t received)
{
    uint32_t len = queue->chunk_len[queue->confirmed++ % BULK_QP_DEPTH];
    rc->chunks_out -= queue->base.fault != FAULT_CLOSED;
    if (!queue->base.fault && queue->base.bulk_qp.owner)
        rc->base.upcalls.chunk_done(queue->base.bulk_qp.owner,
                                    queue->base.role == ROLE_SENDING_BULK_QP ? len : received);
}

/* Its wr_id is that of any of the queue's buffers, which leads its completion back to the queue. */
static int return_credits(struct rc_queue *queue)
{
    uint8_t batch = queue->receive_depth / 2;
    if (queue->credits_owed < batch || queue->credit_sends == RC_CREDIT_MESSAGES)
        return 0;
    queue->credits_owed -= batch;
    queue->credit_sends++;
    struct ibv_send_wr *refused;
    struct ibv_send_wr wr = {
        .wr_id = queue->own[0]->wr.wr_id, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
    return ibv_post_send(queue->qp, &wr, &refused);
}

/* A good receive, or the end of a credit message, on a path without an SRQ. */
static void complete_own(struct rc_link *rc, struct receive_buffer *buffer,
                         const struct ibv_wc *completion)
{
    struct rc_queue *queue = container_of(buffer->owner, struct rc_queue, base);
    bool received = completion->opcode != IBV_WC_SEND;
    if (!received) {
        queue->credit_sends--;
    } else if (completion->byte_len) {
        rc->base.upcalls.packet(rc->base.arg, buffer->data, completion->byte_len, false);
        queue->credits_owed += queue->peer_credits != 0;
    } else {
        queue->credit_limit += queue->peer_credits;
        update_room(rc, queue);
    }
    if (queue->base.fault)
        return;

    /* A path has too few buffers to wait for a batch. */
    struct ibv_recv_wr *refused;
    int error = received ? ibv_post_recv(queue->qp, &buffer->wr, &refused) : 0;
    if (!error)
        error = return_credits(queue);
    if (unlikely(error))
        post_failed(rc, queue, error);
}

NOINLINE void rc_complete_other(struct rc_link *rc, const struct ibv_wc *completion)
{
    uint64_t wr_id = completion->wr_id;
    if (!(wr_id & WR_ID_OTHER)) {
        struct receive_buffer *buffer = wr_id_pointer(wr_id & ~(uint64_t)WR_ID_OWNED);
        if (!buffer->owner) /* it failed; an event or the next send names the queue pair */
            rc_repost(rc, buffer);
        else if (completion->status != IBV_WC_SUCCESS)
            qp_base_fail(&rc->base, buffer->owner, completion->status);
        else
            complete_own(rc, buffer, completion);
        return;
    }
    struct rc_queue *queue = wr_id_pointer(wr_id - wr_id % RC_QUEUE_ALIGNMENT);
    if (unlikely(completion->status != IBV_WC_SUCCESS))
        qp_base_fail(&rc->base, &queue->base, completion->status);
    if (queue->base.role == ROLE_RC_PATH)
        complete_send(rc, queue, wr_id);
    else
        complete_chunk(rc, queue, completion->byte_len);
}
