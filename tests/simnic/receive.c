/* Receive queues, a queue pair's own and shared ones. */
#include "simnic/internal.h"

/* An SRQ gives out any of its first few buffers. */
#define SRQ_DISORDER 4

void sim_receives_init(struct sim_receive_queue *queue, uint32_t depth, uint32_t max_sge)
{
    *queue = (struct sim_receive_queue){.depth = depth, .max_sge = max_sge};
    list_init(&queue->posted);
    list_init(&queue->stalled);
}

void sim_receives_discard(struct sim_receive_queue *queue, bool check)
{
    list_for_each (node, &queue->posted) {
        struct sim_work *receive = container_of(node, struct sim_work, in_queue);
        if (check)
            sim_work_check_untouched(receive);
        sim_work_free(receive);
    }
    queue->waiting = 0;
    while (!list_empty(&queue->stalled))
        list_remove(queue->stalled.next);
}

struct sim_work *sim_receive_take(struct sim_qp *qp)
{
    struct sim_receive_queue *queue = qp->receives;
    if (!queue->waiting)
        return NULL;
    struct list *node = queue->posted.next;
    if (qp->verbs.srq) {
        struct sim_srq *srq = SRQ(qp->verbs.srq);
        uint64_t choices = sim.faults.lenient ? 1 : MIN(queue->waiting, SRQ_DISORDER);
        for (uint64_t skip = sim_random() % choices; skip; skip--)
            node = node->next;
        if (queue->waiting <= srq->limit) {
            srq->limit = 0;
            sim_raise_srq(srq, IBV_EVENT_SRQ_LIMIT_REACHED);
        }
    }
    queue->waiting--;
    list_remove(node);
    return container_of(node, struct sim_work, in_queue);
}

static int post_one(struct sim_receive_queue *queue, struct ibv_pd *pd,
                    const struct ibv_recv_wr *wr, size_t least_len)
{
    if (wr->num_sge < 0 || (uint32_t)wr->num_sge > queue->max_sge)
        return sim_violate(SIMNIC_RULE_REQUEST_LIMITS, "a receive has %d SGEs; %u were granted",
                           wr->num_sge, queue->max_sge);
    if (queue->taken >= queue->depth) {
        sim_violate(SIMNIC_RULE_QUEUE_FULL, "all %u receive slots are taken", queue->depth);
        return ENOMEM;
    }
    struct sim_work *receive = sim_work_new(wr->wr_id, wr->sg_list, wr->num_sge, pd, queue);
    if (!receive)
        return EINVAL;
    if (receive->len < least_len)
        sim_violate(SIMNIC_RULE_RECEIVE_SIZE,
                    "a UD receive has %zu bytes; the MTU and GRH need %zu", receive->len,
                    least_len);
    list_append(&queue->posted, &receive->in_queue);
    queue->waiting++;
    return 0;
}

static int post_list(struct sim_receive_queue *queue, struct ibv_pd *pd, struct ibv_recv_wr *wr,
                     struct ibv_recv_wr **bad, size_t least_len)
{
    int error = 0;
    uint64_t doorbells = 0;
    for (; wr && !error; wr = wr->next) {
        doorbells += !wr->next || model_of(pd->context)->doorbell_per_receive;
        error = post_one(queue, pd, wr, least_len);
        if (error)
            *bad = wr;
    }
    sim.counters.receive_doorbells_max = MAX(sim.counters.receive_doorbells_max, doorbells);
    while (queue->waiting && !list_empty(&queue->stalled)) {
        struct sim_qp *sender = container_of(queue->stalled.next, struct sim_qp, in_stalled);
        list_remove(&sender->in_stalled);
        sim_send_run(sender);
    }
    return error;
}

int sim_post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    HOLD_FABRIC();
    struct sim_qp *qp = QP(verbs);
    int error = sim_check_process(verbs->context);
    if (!error && (verbs->srq || qp->attr.qp_state == IBV_QPS_RESET))
        error = sim_violate(SIMNIC_RULE_POST_STATE, "ibv_post_recv on a queue pair %s",
                            verbs->srq ? "that uses an SRQ" : "in RESET");
    if (error) {
        *bad = wr;
        return error;
    }
    size_t least_len = verbs->qp_type == IBV_QPT_UD && qp->port ? qp->port->attr.mtu + GRH_SIZE : 0;
    error = post_list(qp->receives, verbs->pd, wr, bad, least_len);
    if (qp->attr.qp_state == IBV_QPS_ERR)
        sim_qp_flush(qp);
    return error;
}

int sim_post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
    HOLD_FABRIC();
    if (sim_check_process(verbs->context)) {
        *bad = wr;
        return EINVAL;
    }
    return post_list(&SRQ(verbs)->queue, verbs->pd, wr, bad, 0);
}

static int make_srq_ring(struct ibv_context *context, const struct ibv_srq_attr *attr)
{
    const struct simnic_model *model = model_of(context);
    int error = sim_may_make(context);
    if (error)
        return error;
    if (!model->max_srq)
        return EOPNOTSUPP;
    if (!attr->max_wr || attr->max_wr > model->max_srq_wr || attr->max_sge > model->max_srq_sge)
        return EINVAL;
    if (CONTEXT(context)->device->live[SIMNIC_SRQ] >= model->max_srq)
        return ENOMEM;
    return sim_pin_ring(context, (attr->max_wr + 1) / 2);
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
    HOLD_FABRIC();
    int error = make_srq_ring(pd->context, &srq_init_attr->attr);
    if (error)
        return null_with_errno(error);
    struct sim_srq *srq = sim_alloc(sizeof(*srq));
    srq->verbs = (struct ibv_srq){
        .context = pd->context, .srq_context = srq_init_attr->srq_context, .pd = pd};
    sim_receives_init(&srq->queue, srq_init_attr->attr.max_wr, srq_init_attr->attr.max_sge);
    PD(pd)->users++;
    sim_count_made(pd->context, SIMNIC_SRQ);
    return &srq->verbs;
}

/* Resizing is optional, so no profile has it. */
int ibv_modify_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr, int srq_attr_mask)
{
    HOLD_FABRIC();
    int error = sim_check_context(srq->context);
    if (error)
        return error;
    if (srq_attr_mask != IBV_SRQ_LIMIT || srq_attr->srq_limit >= SRQ(srq)->queue.depth)
        return EINVAL;
    SRQ(srq)->limit = srq_attr->srq_limit;
    return 0;
}

int ibv_query_srq(struct ibv_srq *srq, struct ibv_srq_attr *srq_attr)
{
    HOLD_FABRIC();
    const struct sim_srq *shared = SRQ(srq);
    *srq_attr = (struct ibv_srq_attr){shared->queue.depth, shared->queue.max_sge, shared->limit};
    return sim_check_context(srq->context);
}

int ibv_destroy_srq(struct ibv_srq *srq)
{
    HOLD_FABRIC();
    struct sim_srq *shared = SRQ(srq);
    struct ibv_context *context = srq->context;
    if (sim_check_process(context))
        return EINVAL;
    if (shared->users) {
        sim_violate(SIMNIC_RULE_TEARDOWN, "ibv_destroy_srq before its queue pairs");
        return EBUSY;
    }
    sim_queue_forget(&CONTEXT(context)->async, shared);
    if (sim_debt_await(&shared->debt, "ibv_destroy_srq"))
        return EBUSY;
    sim_receives_discard(&shared->queue, false);
    sim_unpin_ring(context, (shared->queue.depth + 1) / 2);
    PD(srq->pd)->users--;
    free(shared);
    return sim_count_gone(context, SIMNIC_SRQ);
}
