/* ibv_modify_qp: the state machine, its attribute masks and the range of each attribute. */
#include "simnic/internal.h"

/* RoCE v2 RC takes its hop limit from the route, not from the caller. */
#define ROUTE_TTL 64

#define UD_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)
#define RC_INIT (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
#define RC_RTR                                                                                     \
    (IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |   \
     IBV_QP_MIN_RNR_TIMER)
#define RC_RTS                                                                                     \
    (IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC)
#define UD_RUNNING (IBV_QP_CUR_STATE | IBV_QP_QKEY)
#define RC_RUNNING (IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER)

static const struct transition {
    enum ibv_qp_type type;
    enum ibv_qp_state from, to;
    int required, optional;
} transitions[] = {
    {IBV_QPT_UD, IBV_QPS_RESET, IBV_QPS_INIT, UD_INIT, 0},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_INIT, 0, UD_INIT},
    {IBV_QPT_UD, IBV_QPS_INIT, IBV_QPS_RTR, 0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY},
    {IBV_QPT_UD, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QP_SQ_PSN, UD_RUNNING},
    {IBV_QPT_UD, IBV_QPS_RTS, IBV_QPS_RTS, 0, UD_RUNNING},
    {IBV_QPT_UD, IBV_QPS_SQE, IBV_QPS_RTS, 0, UD_RUNNING},
    {IBV_QPT_RC, IBV_QPS_RESET, IBV_QPS_INIT, RC_INIT, 0},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_INIT, 0, RC_INIT},
    {IBV_QPT_RC, IBV_QPS_INIT, IBV_QPS_RTR, RC_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPT_RC, IBV_QPS_RTR, IBV_QPS_RTS, RC_RTS, RC_RUNNING},
    {IBV_QPT_RC, IBV_QPS_RTS, IBV_QPS_RTS, 0, RC_RUNNING},
    {SIM_QPT_DCI, IBV_QPS_RESET, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT, 0},
    {SIM_QPT_DCI, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_PATH_MTU, IBV_QP_PKEY_INDEX | IBV_QP_AV},
    {SIM_QPT_DCI, IBV_QPS_RTR, IBV_QPS_RTS, RC_RTS, IBV_QP_MIN_RNR_TIMER},
    {SIM_QPT_DCT, IBV_QPS_RESET, IBV_QPS_INIT, RC_INIT, 0},
    {SIM_QPT_DCT, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU, 0},
};

static const struct transition *find_transition(const struct sim_qp *qp, enum ibv_qp_state to)
{
    static const struct transition bare = {0};
    enum ibv_qp_state from = qp->attr.qp_state;
    bool stops = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
    if (stops && qp->verbs.qp_type != SIM_QPT_DCT)
        return &bare;
    for (const struct transition *row = transitions; row < transitions + COUNT_OF(transitions);
         row++) {
        if (row->type == qp->verbs.qp_type && row->from == from && row->to == to)
            return row;
    }
    return NULL;
}

static int check_transition(const struct sim_qp *qp, enum ibv_qp_state to, int mask)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    const struct transition *transition = find_transition(qp, to);
    const char *from_name = names[qp->attr.qp_state];
    const char *to_name = to < COUNT_OF(names) ? names[to] : "an unknown state";
    if (!transition && qp->broke_by_itself)
        return EINVAL; /* the caller could not have known */
    if (!transition)
        return sim_violate(SIMNIC_RULE_TRANSITION, "no way from %s to %s", from_name, to_name);
    int missing = transition->required & ~mask;
    int extra = mask & ~(transition->required | transition->optional | IBV_QP_STATE);
    if (missing || extra)
        return sim_violate(SIMNIC_RULE_TRANSITION, "%s to %s lacks mask %#x and must not have %#x",
                           from_name, to_name, missing, extra);
    return 0;
}

static struct ibv_qp_attr merge(struct ibv_qp_attr merged, const struct ibv_qp_attr *given,
                                int mask)
{
#define TAKE(bit, field) (merged.field = mask & (bit) ? given->field : merged.field)
    TAKE(IBV_QP_STATE, qp_state);
    TAKE(IBV_QP_ACCESS_FLAGS, qp_access_flags);
    TAKE(IBV_QP_PKEY_INDEX, pkey_index);
    TAKE(IBV_QP_PORT, port_num);
    TAKE(IBV_QP_QKEY, qkey);
    TAKE(IBV_QP_AV, ah_attr);
    TAKE(IBV_QP_PATH_MTU, path_mtu);
    TAKE(IBV_QP_TIMEOUT, timeout);
    TAKE(IBV_QP_RETRY_CNT, retry_cnt);
    TAKE(IBV_QP_RNR_RETRY, rnr_retry);
    TAKE(IBV_QP_RQ_PSN, rq_psn);
    TAKE(IBV_QP_SQ_PSN, sq_psn);
    TAKE(IBV_QP_MAX_QP_RD_ATOMIC, max_rd_atomic);
    TAKE(IBV_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
    TAKE(IBV_QP_MIN_RNR_TIMER, min_rnr_timer);
    TAKE(IBV_QP_DEST_QPN, dest_qp_num);
#undef TAKE
    return merged;
}

static const char *field_out_of_range(struct ibv_context *context, const struct ibv_qp_attr *attr,
                                      int mask)
{
    const struct simnic_model *model = model_of(context);
    const struct simnic_port *port = sim_port(context, attr->port_num);
    if (!port || ((mask & IBV_QP_AV) && attr->ah_attr.port_num != attr->port_num))
        return "port_num";
    if (attr->pkey_index >= (model->infiniband ? SIMNIC_PKEYS : 1))
        return "pkey_index";
    if ((mask & IBV_QP_PATH_MTU) &&
        (attr->path_mtu < IBV_MTU_256 || attr->path_mtu > IBV_MTU_4096 ||
         mtu_bytes(attr->path_mtu) > port->attr.mtu))
        return "path_mtu";
    if ((attr->rq_psn | attr->sq_psn | attr->dest_qp_num) > MASK_24_BITS)
        return "a PSN or dest_qp_num";
    if (attr->timeout > 31 || attr->min_rnr_timer > 31)
        return "timeout or min_rnr_timer";
    if (attr->retry_cnt > 7 || attr->rnr_retry > 7)
        return "retry_cnt or rnr_retry";
    if (attr->max_rd_atomic > model->max_reads || attr->max_dest_rd_atomic > model->max_reads)
        return "a READ depth";
    return NULL;
}

static int check_values(struct ibv_context *context, const struct ibv_qp_attr *attr, int mask)
{
    const char *field = field_out_of_range(context, attr, mask);
    if (field)
        return sim_violate(SIMNIC_RULE_TRANSITION, "%s is out of range", field);
    if (attr->qp_access_flags & REMOTE_ACCESS)
        return sim_violate(SIMNIC_RULE_REMOTE_ACCESS, "a queue pair has access %#x",
                           attr->qp_access_flags);
    if (attr->qkey & QKEY_RESERVED) {
        sim_violate(SIMNIC_RULE_QKEY, "Q_Key %#x has bit 31, which needs CAP_NET_RAW", attr->qkey);
        return EPERM;
    }
    return 0;
}

static int connect_qp(struct sim_qp *qp, const struct ibv_ah_attr *address)
{
    struct sim_device *device = qp->port->device;
    if (sim.faults.rtr_error && !is_dc(qp->verbs.qp_type))
        return sim.faults.rtr_error;
    if (sim.faults.max_connected >= 0 && device->connected >= sim.faults.max_connected)
        return ENOMEM;
    if (is_dc(qp->verbs.qp_type)) /* each request has its own destination */
        return address->is_global || device->model.infiniband ? 0 : EINVAL;
    int error = sim_route_resolve(&qp->route, qp->verbs.context, address);
    if (error)
        return error;
    if (!device->model.infiniband)
        qp->route.attr.grh.hop_limit = ROUTE_TTL;
    if (qp->port->attr.forced_class >= 0)
        qp->route.attr.grh.traffic_class = (uint8_t)qp->port->attr.forced_class;
    qp->connected_at = ++sim.serial;
    device->connected++;
    return 0;
}

static int advance(struct sim_qp *qp, const struct ibv_qp_attr *attr, int mask)
{
    int error = check_values(qp->verbs.context, attr, mask);
    if (!error && (mask & IBV_QP_AV))
        error = connect_qp(qp, &attr->ah_attr);
    if (error)
        return error;
    qp->attr = *attr;
    qp->port = sim_port(qp->verbs.context, attr->port_num);
    if (attr->qp_state == IBV_QPS_INIT && qp->port->device->model.fixed_ud_mtu)
        qp->ud_mtu = qp->port->attr.mtu;
    return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    if ((attr_mask & IBV_QP_AV) && qp->qp_type != SIM_QPT_DCI) { /* which resolves no neighbour */
        sim_check_may_block("the move to RTR");
        sim_sleep(sim.faults.rtr_delay);
    }
    struct ibv_qp_attr merged = merge(QP(qp)->attr, attr, attr_mask);
    int error = sim_check_context(qp->context);
    if (!error)
        error = check_transition(QP(qp), merged.qp_state, attr_mask);
    if (error)
        return error;
    QP(qp)->was_reset |= merged.qp_state == IBV_QPS_RESET;
    if (merged.qp_state == IBV_QPS_RESET && model_of(qp->context)->reset_means_error)
        sim_qp_break(QP(qp));
    else if (merged.qp_state == IBV_QPS_RESET)
        sim_qp_empty(QP(qp));
    else if (merged.qp_state == IBV_QPS_ERR)
        sim_qp_enter_error(QP(qp));
    else
        error = advance(QP(qp), &merged, attr_mask);
    if (!error && (attr_mask & IBV_QP_STATE))
        qp->state = merged.qp_state;
    return error;
}
