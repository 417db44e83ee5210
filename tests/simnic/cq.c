/* Completion queues and their channels. */
#include "simnic/internal.h"

#include <inttypes.h>

/* An SRQ can fill a CQ only once, however many queue pairs join the two. */
struct srq_share {
    struct list node;
    struct ibv_srq *srq;
    unsigned qps;
};

static struct sim_event_queue *events_of(struct ibv_comp_channel *channel)
{
    return &container_of(channel, struct sim_channel, verbs)->queue;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    HOLD_FABRIC();
    struct sim_channel *channel = sim_alloc(sizeof(*channel));
    int error = sim_may_make(context);
    if (!error)
        error = sim_queue_open(&channel->queue);
    if (error) {
        free(channel);
        return null_with_errno(error);
    }
    channel->verbs = (struct ibv_comp_channel){.context = context, .fd = channel->queue.fd};
    sim_count_made(context, SIMNIC_CHANNEL);
    return &channel->verbs;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    HOLD_FABRIC();
    if (sim_check_process(channel->context))
        return EINVAL;
    if (channel->refcnt) {
        if (!CONTEXT(channel->context)->dead)
            sim_violate(SIMNIC_RULE_TEARDOWN, "ibv_destroy_comp_channel before its CQs");
        return EBUSY;
    }
    sim_queue_close(events_of(channel));
    sim_count_gone(channel->context, SIMNIC_CHANNEL);
    free(container_of(channel, struct sim_channel, verbs));
    return 0;
}

static size_t ring_entries(struct ibv_context *context, int cqe)
{
    return (size_t)(model_of(context)->short_cqes ? (cqe + 1) / 2 : cqe);
}

static int make_ring(struct ibv_context *context, int entries)
{
    int error = sim_may_make(context);
    if (error)
        return error;
    if (entries < 1 || entries > model_of(context)->max_cqe)
        return EINVAL;
    return sim_pin_ring(context, ring_entries(context, entries));
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    if (comp_vector < 0 || comp_vector >= context->num_comp_vectors ||
        (channel && channel->context != context))
        return null_with_errno(EINVAL);
    int error = make_ring(context, cqe);
    if (error)
        return null_with_errno(error);
    struct sim_cq *cq = sim_alloc(sizeof(*cq));
    cq->verbs = (struct ibv_cq){
        .context = context, .channel = channel, .cq_context = cq_context, .cqe = cqe};
    cq->comp_vector = comp_vector;
    list_init(&cq->completions);
    list_init(&cq->srq_shares);
    if (channel)
        channel->refcnt++;
    sim_count_made(context, SIMNIC_CQ);
    return &cq->verbs;
}

static void check_size(const struct sim_cq *cq)
{
    if (cq->demand > cq->verbs.cqe)
        sim_violate(SIMNIC_RULE_CQ_SIZE, "queues of %" PRId64 " entries feed a CQ of %d",
                    cq->demand, cq->verbs.cqe);
}

int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    if (model_of(cq->context)->no_cq_resize)
        return -ENOSYS; /* negative, as bnxt_re has it */
    int error = cqe < CQ(cq)->count ? EINVAL : make_ring(cq->context, cqe);
    if (error)
        return error;
    sim_unpin_ring(cq->context, ring_entries(cq->context, cq->cqe));
    cq->cqe = cqe;
    check_size(CQ(cq));
    return 0;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    struct sim_cq *queue = CQ(cq);
    struct ibv_context *context = cq->context;
    if (sim_check_process(context))
        return EINVAL;
    if (queue->users) {
        sim_violate(SIMNIC_RULE_TEARDOWN, "ibv_destroy_cq before its queue pairs");
        return EBUSY;
    }
    sim_queue_forget(&CONTEXT(context)->async, queue);
    if (cq->channel)
        sim_queue_forget(events_of(cq->channel), queue);
    if (sim_debt_await(&queue->debt, "ibv_destroy_cq") ||
        sim_debt_await(&queue->async_debt, "ibv_destroy_cq"))
        return EBUSY;
    list_for_each (node, &queue->completions)
        sim_work_free(container_of(node, struct sim_work, in_cq));
    if (cq->channel && !CONTEXT(context)->dead) /* libibverbs stops at the EIO */
        cq->channel->refcnt--;
    sim_unpin_ring(context, ring_entries(context, cq->cqe));
    free(queue);
    return sim_count_gone(context, SIMNIC_CQ);
}

static struct srq_share *share_of(struct sim_cq *cq, struct ibv_srq *srq)
{
    list_for_each (node, &cq->srq_shares) {
        struct srq_share *share = container_of(node, struct srq_share, node);
        if (share->srq == srq)
            return share;
    }
    struct srq_share *share = sim_alloc(sizeof(*share));
    share->srq = srq;
    list_append(&cq->srq_shares, &share->node);
    return share;
}

void sim_cq_attach(struct sim_qp *qp)
{
    struct sim_cq *sends = CQ(qp->verbs.send_cq);
    struct sim_cq *receives = CQ(qp->verbs.recv_cq);
    sends->users++;
    receives->users++;
    sends->demand += qp->attr.cap.max_send_wr;
    if (!qp->verbs.srq || share_of(receives, qp->verbs.srq)->qps++ == 0)
        receives->demand += qp->receives->depth;
    check_size(sends);
    if (receives != sends)
        check_size(receives);
}

void sim_cq_detach(struct sim_qp *qp)
{
    struct sim_cq *sends = CQ(qp->verbs.send_cq);
    struct sim_cq *receives = CQ(qp->verbs.recv_cq);
    sends->users--;
    receives->users--;
    sends->demand -= qp->attr.cap.max_send_wr;
    if (qp->verbs.srq) {
        struct srq_share *share = share_of(receives, qp->verbs.srq);
        if (--share->qps)
            return;
        list_unlink(&share->node);
        free(share);
    }
    receives->demand -= qp->receives->depth;
}

static void add_count(struct sim_cq *cq, int change)
{
    cq->count += change;
    atomic_store(&cq->worth_polling, cq->count || cq->overrun);
}

void sim_cq_notify(struct sim_cq *cq)
{
    cq->arming = UNARMED;
    if (!cq->verbs.channel || CONTEXT(cq->verbs.context)->dead)
        return;
    cq->unread_events++;
    sim_queue_push(events_of(cq->verbs.channel), (struct ibv_async_event){.element.cq = &cq->verbs},
                   cq);
}

void sim_cq_overrun(struct sim_cq *cq)
{
    if (cq->overrun)
        return;
    cq->overrun = true;
    add_count(cq, 0);
    struct ibv_async_event event = {.element.cq = &cq->verbs, .event_type = IBV_EVENT_CQ_ERR};
    sim_queue_push(&CONTEXT(cq->verbs.context)->async, event, cq);
}

void sim_cq_push(struct sim_work *work)
{
    struct sim_cq *cq = CQ(work->queue ? work->qp->verbs.recv_cq : work->qp->verbs.send_cq);
    if (cq->count >= cq->verbs.cqe && !cq->overrun) {
        sim_violate(SIMNIC_RULE_CQ_OVERRUN, "a CQ of %d entries overran", cq->verbs.cqe);
        sim_cq_overrun(cq);
    }
    list_append(&cq->completions, &work->in_cq);
    work->qp->unpolled++;
    add_count(cq, 1);
    bool urgent = work->wc.status != IBV_WC_SUCCESS || (work->queue && work->solicited);
    if (!cq->overrun && (cq->arming == ARMED || (cq->arming == ARMED_SOLICITED && urgent)))
        sim_cq_notify(cq);
}

void sim_cq_forget_qp(struct sim_cq *cq, struct sim_qp *qp)
{
    bool keep = model_of(cq->verbs.context)->keeps_completions_of_destroyed_qp &&
                !CONTEXT(cq->verbs.context)->dead;
    list_for_each (node, &cq->completions) {
        struct sim_work *work = container_of(node, struct sim_work, in_cq);
        if (!qp->unpolled)
            break;
        if (work->qp != qp)
            continue;
        qp->unpolled--;
        if (keep && work->queue)
            sim_work_place(work);
        if (keep) {
            sim_work_release(work);
        } else {
            sim_work_free(work);
            add_count(cq, -1);
        }
    }
}

/* Only now are this request's slot and memory, and those of the sends before it, handed back. */
static void retire(struct sim_work *work)
{
    struct sim_qp *qp = work->qp;
    if (!qp)
        return;
    qp->unpolled--;
    if (!work->queue) {
        list_for_each (node, &qp->sends) {
            struct sim_work *earlier = container_of(node, struct sim_work, in_queue);
            if (earlier == work)
                break;
            sim_work_check_untouched(earlier);
            sim_work_free(earlier);
        }
    }
    sim_work_check_untouched(work);
    if (work->queue)
        sim_work_place(work);
}

int sim_poll_cq(struct ibv_cq *verbs, int max, struct ibv_wc *wc)
{
    struct sim_cq *cq = CQ(verbs);
    if (!atomic_load(&cq->worth_polling) && CONTEXT(verbs->context)->forks == sim.forks)
        return 0;
    HOLD_FABRIC();
    int error = sim_check_context(verbs->context);
    if (error)
        return error == EIO ? 0 : -error;
    if (cq->overrun)
        return -EIO;
    int count = 0;
    list_for_each (node, &cq->completions) {
        if (count >= max)
            break;
        struct sim_work *work = container_of(node, struct sim_work, in_cq);
        wc[count] = work->wc;
        wc[count].byte_len |= work->length_bits;
        if (work->qp && work->qp->was_reset && model_of(verbs->context)->reset_mixes_up_ids)
            wc[count].wr_id = sim_random();
        count++;
        retire(work);
        sim_work_free(work);
    }
    add_count(cq, -count);
    return count;
}

int sim_req_notify_cq(struct ibv_cq *verbs, int solicited_only)
{
    HOLD_FABRIC();
    struct sim_cq *cq = CQ(verbs);
    if (sim_check_process(verbs->context))
        return EINVAL;
    if (cq->unread_events && model_of(verbs->context)->arm_needs_event)
        return 0;
    if (cq->arming != ARMED)
        cq->arming = solicited_only ? ARMED_SOLICITED : ARMED;
    if (sim_chance(sim.faults.spurious_events))
        sim_cq_notify(cq);
    return 0;
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    HOLD_FABRIC();
    struct ibv_async_event event;
    int error = sim_check_process(channel->context);
    if (!error)
        error = sim_queue_pop(events_of(channel), &event);
    if (error) {
        errno = error;
        return -1;
    }
    *cq = event.element.cq;
    *cq_context = (*cq)->cq_context;
    CQ(*cq)->unread_events--;
    sim_debt_add(&CQ(*cq)->debt);
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
    HOLD_FABRIC();
    sim_debt_pay(&CQ(cq)->debt, nevents);
}
