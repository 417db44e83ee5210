/* A queue pair's life: creation, completions, errors and destruction. */
#include "simnic/internal.h"

/* Above 65535, so that all three bytes of a number matter. */
#define FIRST_QP_NUMBER 0x1a2b00

struct sim_qp *sim_find_qp(uint32_t number)
{
    struct sim_qp *qp = sim_table_get(&sim.qp_table, number - FIRST_QP_NUMBER);
    return qp && CONTEXT(qp->verbs.context)->forks == sim.forks ? qp : NULL;
}

bool sim_qp_receiving(const struct sim_qp *qp)
{
    enum ibv_qp_state state = qp->attr.qp_state;
    return (state == IBV_QPS_RTR || state == IBV_QPS_RTS || state == IBV_QPS_SQE) &&
           !CONTEXT(qp->verbs.context)->dead;
}

uint16_t sim_qp_pkey(const struct sim_qp *qp)
{
    return qp->port->attr.pkeys[qp->attr.pkey_index];
}

/* Only the identity and status of a failed request are defined, and little more of a send. */
static void poison_undefined_fields(struct sim_work *work, enum ibv_wc_status status)
{
    if (status == IBV_WC_SUCCESS && work->queue)
        return;
    uint64_t id = work->wc.wr_id;
    sim_randomise(&work->wc, sizeof(work->wc));
    work->wc.wr_id = id;
    if (status == IBV_WC_SUCCESS) {
        work->wc.opcode = IBV_WC_SEND;
        work->wc.wc_flags = 0;
    } else {
        work->wc.opcode = work->queue ? IBV_WC_SEND : IBV_WC_RECV;
    }
    work->wc.vendor_err = status == IBV_WC_SUCCESS ? 0 : 0x80 + status;
}

void sim_qp_complete(struct sim_qp *qp, struct sim_work *work, enum ibv_wc_status status)
{
    poison_undefined_fields(work, status);
    work->qp = qp;
    work->wc.status = status;
    work->wc.qp_num = qp->verbs.qp_num;

    int64_t delay = status == IBV_WC_WR_FLUSH_ERR ? sim.faults.flush_delay : 0;
    if (!work->queue)
        delay = MAX(delay, sim.faults.completion_delay);
    bool arrival = work->queue && status != IBV_WC_WR_FLUSH_ERR;
    if (arrival || (!delay && list_empty(&qp->delayed))) {
        sim_cq_push(work);
        return;
    }
    if (list_empty(&qp->delayed))
        sim_timer_start(&qp->delay_timer, delay);
    list_append(&qp->delayed, &work->in_cq);
}

static void end_delay(struct sim_timer *timer)
{
    struct sim_qp *qp = container_of(timer, struct sim_qp, delay_timer);
    if (list_empty(&qp->delayed) && qp->owes_last_wqe) {
        qp->owes_last_wqe = false;
        sim_raise_qp(qp, IBV_EVENT_QP_LAST_WQE_REACHED);
    }
    list_for_each (node, &qp->delayed) {
        list_remove(node);
        sim_cq_push(container_of(node, struct sim_work, in_cq));
    }
    if (qp->owes_last_wqe)
        sim_timer_start(timer, sim.faults.flush_delay);
}

void sim_qp_flush(struct sim_qp *qp)
{
    while (qp->next_send)
        sim_send_done(qp, IBV_WC_WR_FLUSH_ERR);
    if (qp->attr.qp_state != IBV_QPS_ERR || qp->verbs.srq)
        return;
    for (struct sim_work *receive; (receive = sim_receive_take(qp));)
        sim_qp_complete(qp, receive, IBV_WC_WR_FLUSH_ERR);
}

void sim_qp_enter_error(struct sim_qp *qp)
{
    if (qp->attr.qp_state == IBV_QPS_ERR)
        return;
    qp->attr.qp_state = IBV_QPS_ERR;
    sim_qp_flush(qp);
    sim_rc_stop(qp);
    qp->owes_last_wqe = qp->verbs.srq && !model_of(qp->verbs.context)->no_last_wqe_event;
    if (qp->owes_last_wqe && list_empty(&qp->delayed))
        sim_timer_start(&qp->delay_timer, sim.faults.flush_delay);
}

void sim_qp_break(struct sim_qp *qp)
{
    qp->broke_by_itself = true;
    sim_qp_enter_error(qp);
}

/* Until now the NIC could have touched any posted buffer, unless it had already stopped. */
void sim_qp_empty(struct sim_qp *qp)
{
    bool check = qp->attr.qp_state != IBV_QPS_ERR && !CONTEXT(qp->verbs.context)->dead;
    qp->attr.qp_state = IBV_QPS_RESET;
    qp->next_send = NULL;
    sim_rc_stop(qp);
    sim_timer_stop(&qp->delay_timer);
    sim_ud_discard(&qp->held);
    if (check) {
        list_for_each (node, &qp->sends)
            sim_work_check_untouched(container_of(node, struct sim_work, in_queue));
    }
    sim_cq_forget_qp(CQ(qp->verbs.send_cq), qp);
    sim_cq_forget_qp(CQ(qp->verbs.recv_cq), qp);
    list_for_each (node, &qp->delayed)
        sim_work_free(container_of(node, struct sim_work, in_cq));
    list_for_each (node, &qp->sends)
        sim_work_free(container_of(node, struct sim_work, in_queue));
    sim_receives_discard(&qp->own_receives, check);
    if (qp->connected_at)
        qp->port->device->connected--;
    qp->made_at = ++sim.serial;
    qp->connected_at = 0;
    qp->owes_last_wqe = false;
    qp->broke_by_itself = false;
    qp->attr = (struct ibv_qp_attr){.cap = qp->attr.cap};
}

/* Asking for too much is no violation: it is the only way to learn the inline limit. */
static int check_request(struct ibv_context *context, const struct ibv_qp_init_attr *init)
{
    const struct simnic_model *model = model_of(context);
    const struct ibv_qp_cap *cap = &init->cap;
    bool datagram = init->qp_type == IBV_QPT_UD;
    if (!datagram && init->qp_type != IBV_QPT_RC && !is_dc(init->qp_type))
        return sim_violate(SIMNIC_RULE_UNSUPPORTED, "queue pair type %d", init->qp_type);
    if (datagram ? model->iwarp : model->efa)
        return EOPNOTSUPP;
    if (!init->send_cq || !init->recv_cq || init->send_cq->context != context ||
        init->recv_cq->context != context || (init->srq && init->srq->context != context))
        return EINVAL;
    if (cap->max_send_wr > model->max_qp_wr || cap->max_send_sge > model->max_sge ||
        cap->max_inline_data > (datagram ? model->inline_ud : model->inline_rc))
        return EINVAL;
    if (!init->srq && (cap->max_recv_wr > model->max_qp_wr || cap->max_recv_sge > model->max_sge))
        return EINVAL;
    int live = CONTEXT(context)->device->live[SIMNIC_QP];
    if (live >= model->max_qp || (sim.faults.max_qp >= 0 && live >= sim.faults.max_qp))
        return ENOMEM;
    return 0;
}

/* In units of 64 bytes; inline room makes every send entry larger. */
static size_t ring_entries(const struct ibv_qp_cap *cap)
{
    size_t blocks_per_send = 1 + ROUND_UP((size_t)cap->max_inline_data, 64) / 64;
    return cap->max_send_wr * blocks_per_send + (cap->max_recv_wr + 3) / 4;
}

static struct sim_qp *new_qp(struct ibv_pd *pd, const struct ibv_qp_init_attr *init)
{
    struct sim_qp *qp = sim_alloc(sizeof(*qp));
    qp->verbs = (struct ibv_qp){
        .context = pd->context,
        .qp_context = init->qp_context,
        .pd = pd,
        .send_cq = init->send_cq,
        .recv_cq = init->recv_cq,
        .srq = init->srq,
        .qp_num = FIRST_QP_NUMBER + sim_table_add(&sim.qp_table, qp),
        .qp_type = init->qp_type,
    };
    qp->attr.cap = init->cap;
    qp->signal_all = init->sq_sig_all;
    qp->made_at = ++sim.serial;
    list_init(&qp->sends);
    list_init(&qp->delayed);
    list_init(&qp->held);
    sim_timer_init(&qp->delay_timer, end_delay);
    sim_rc_init(qp);
    sim_receives_init(&qp->own_receives, init->cap.max_recv_wr, init->cap.max_recv_sge);
    qp->receives = init->srq ? &SRQ(init->srq)->queue : &qp->own_receives;
    return qp;
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    struct ibv_qp_init_attr init = *qp_init_attr;
    if (init.srq) {
        init.cap.max_recv_wr = 0;
        init.cap.max_recv_sge = 0;
    }
    int error = sim_may_make(pd->context);
    if (!error)
        error = check_request(pd->context, &init);
    if (!error)
        error = sim_pin_ring(pd->context, ring_entries(&init.cap));
    if (error)
        return null_with_errno(error);
    qp_init_attr->cap = init.cap;
    struct sim_qp *qp = new_qp(pd, &init);
    list_append(&sim.qps, &qp->node);
    PD(pd)->users++;
    if (init.srq)
        SRQ(init.srq)->users++;
    sim_cq_attach(qp);
    sim_count_made(pd->context, SIMNIC_QP);
    return &qp->verbs;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    struct sim_qp *pair = QP(qp);
    struct ibv_context *context = qp->context;
    if (sim_check_process(context) || sim_debt_await(&pair->debt, "ibv_destroy_qp"))
        return EBUSY;
    sim_qp_empty(pair);
    sim_queue_forget(&CONTEXT(context)->async, pair);
    sim_cq_detach(pair);
    sim_unpin_ring(context, ring_entries(&pair->attr.cap));
    sim_table_remove(&sim.qp_table, qp->qp_num - FIRST_QP_NUMBER);
    list_remove(&pair->node);
    PD(qp->pd)->users--;
    if (qp->srq)
        SRQ(qp->srq)->users--;
    free(pair);
    return sim_count_gone(context, SIMNIC_QP);
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
                 struct ibv_qp_init_attr *init_attr)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    int error = sim_check_context(qp->context);
    if (error)
        return error;
    *attr = QP(qp)->attr;
    attr->cur_qp_state = attr->qp_state;
    if (attr_mask & IBV_QP_STATE)
        qp->state = attr->qp_state;
    *init_attr = (struct ibv_qp_init_attr){
        .qp_context = qp->qp_context,
        .send_cq = qp->send_cq,
        .recv_cq = qp->recv_cq,
        .srq = qp->srq,
        .cap = attr->cap,
        .qp_type = qp->qp_type,
        .sq_sig_all = QP(qp)->signal_all,
    };
    return 0;
}
