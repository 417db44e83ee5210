/* Makes the initiators, brings them back after errors, and keeps enough of them moving. */
#include "base/error.h"
#include "base/log.h"
#include "verbs/dc/dc.h"

#include <errno.h>

#define TICK (10 * MILLISECOND)

/* Ticks without a completion. The first only makes the pool grow. Once it cannot, the second fails
 * the borrower, which is dead or has long stopped receiving. */
#define STUCK_TICKS    2
#define HOPELESS_TICKS 25

#define MOVING_MIN (DC_INITIATORS / 2)

int dc_creation_error(struct device *device, const char *what)
{
    if (errno != EOPNOTSUPP && errno != EINVAL)
        return creation_error(device, what, 0);
    return fail(-ENOTSUP, "%s or its firmware has no DC", device->name);
}

struct ibv_qp_attr dc_attributes(const struct dc_link *dc, const struct local_gid *sgid)
{
    const struct nic_choice *own = &sgid->choice;
    return (struct ibv_qp_attr){
        .pkey_index = own->pkey_index,
        .port_num = own->port,
        .path_mtu = rc_path_mtu_for(own->mtu),
        .ah_attr = {.grh.sgid_index = own->gid_index,
                    .is_global = own->ethernet || own->grh_required,
                    .port_num = own->port},
        .min_rnr_timer = RC_RNR_TIMER,
        .timeout = dc->ack_timeout,
        .retry_cnt = RC_RETRY_COUNT,
        .rnr_retry = RC_RNR_RETRY,
    };
}

/* From any state to RTS, for initiator->sgid. Returns 0, or a positive errno. */
static int start(const struct dc_link *dc, const struct dc_initiator *initiator)
{
    static const struct {
        enum ibv_qp_state state;
        int mask;
    } steps[] = {
        {IBV_QPS_RESET, 0},
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT},
        {IBV_QPS_RTR, IBV_QP_PATH_MTU | IBV_QP_AV},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    struct ibv_qp_attr attributes = dc_attributes(dc, initiator->sgid);
    int result = 0;
    for (size_t i = 0; i < COUNT_OF(steps) && !result; i++) {
        attributes.qp_state = steps[i].state;
        result = ibv_modify_qp(initiator->qp, &attributes, IBV_QP_STATE | steps[i].mask);
    }
    return verbs_errno(result);
}

/* Returns false with errno set. */
static bool create(const struct dc_link *dc, struct dc_initiator *initiator)
{
    struct ibv_qp_init_attr attributes = {
        .qp_context = &initiator->events,
        .cap = {.max_send_wr = RC_DEEP_SENDS,
                .max_send_sge = 1,
                .max_inline_data = DIRECT_INLINE_MAX(DIRECT_ADDRESSED)},
    };
    initiator->qp = direct_create_qp(&dc->rc.direct, &attributes,
                                     &(struct mlx5dv_dc_init_attr){.dc_type = MLX5DV_DCTYPE_DCI});
    return initiator->qp;
}

/* It has been started, and its ring is empty. */
static int put_in_service(struct dc_link *dc, struct dc_initiator *initiator)
{
    int error = direct_adopt_qp(initiator->qp, &initiator->sq, NULL, NULL);
    if (error)
        return error;
    initiator->number = initiator->qp->qp_num;
    *dc_find_initiator(dc, initiator->number) = initiator;
    list_append(&dc->idle, &initiator->node);
    return 0;
}

static struct dc_initiator *add(struct dc_link *dc)
{
    struct dc_initiator *initiator = &dc->initiators[dc->initiator_count++];
    list_init(&initiator->node);
    initiator->sgid = dc->sgid;
    return initiator;
}

/* Each needs room in the CQ, and a send buffer kept back for its borrower. Some more are kept, so
 * that when all are stuck a path can still come to wait. */
int dc_open_initiators(struct dc_link *dc)
{
    struct rc_link *rc = &dc->rc;
    uint32_t fit_cq = ((uint32_t)rc->direct.verbs_cq->cqe - rc->direct_cq_reserved) / RC_DEEP_SENDS;
    dc->initiator_limit = MIN(MIN(fit_cq, rc->most_kept_back - MOVING_MIN), DC_INITIATORS_MAX);
    rc->deep_paths = dc->initiator_limit + MOVING_MIN;
    int error = 0;
    while (!error && dc->initiator_count < DC_INITIATORS) {
        struct dc_initiator *initiator = add(dc);
        if (!create(dc, initiator))
            return dc_creation_error(rc->base.device, "a DC initiator");
        errno = start(dc, initiator);
        error = errno ? fail_errno("cannot start a DC initiator on %s", rc->base.device->name)
                      : put_in_service(dc, initiator);
    }
    return error;
}

static void run_restart(struct slow_job *job)
{
    struct dc_initiator *initiator = container_of(job, struct dc_initiator, job);
    struct dc_link *dc = container_of(job->events, struct dc_link, rc.base.events);
    initiator->error =
        initiator->qp || create(dc, initiator) ? start(dc, initiator) : verbs_errno(-1);
    initiator->busy = false;
}

static COLD void restart(struct dc_link *dc, struct dc_initiator *initiator,
                         enum ibv_wc_status status)
{
    if (initiator->path)
        qp_base_fail(&dc->rc.base, &initiator->path->queue.base, status);
    list_remove(&initiator->node);
    initiator->sgid = dc->sgid;
    initiator->restarting = true;
    initiator->busy = true;
    slow_job_submit(&dc->rc.base.events, &initiator->job, run_restart);
}

void dc_break_paths(struct dc_link *dc)
{
    struct verbs_link *base = &dc->rc.base;
    pthread_mutex_lock(&base->lock);
    list_for_each (node, &base->live) {
        struct qp_base *qp = container_of(node, struct qp_base, node);
        if (qp->role == ROLE_RC_PATH)
            qp->qp_events |= QP_BROKEN;
    }
    pthread_mutex_unlock(&base->lock);
    async_events_raise(&base->events, ASYNC_QP);
}

/* One that cannot start is tried again for the next path. If it is one of the first, the others
 * may well fail too, and none must wait for them. */
static void finish_restart(struct dc_link *dc, struct dc_initiator *initiator)
{
    char reason[128];
    initiator->restarting = false;
    initiator->events = 0;
    if (initiator->number)
        direct_cq_disown(&dc->rc.direct.cq, initiator->number);
    dc_take_back(dc, initiator);
    if (!initiator->error && put_in_service(dc, initiator) == 0)
        return;
    if (!atomic_exchange(&dc->has_stopped, true))
        log_warning("cannot start a DC initiator on %s: %s", dc->rc.base.device->name,
                    strerror_r(initiator->error, reason, sizeof(reason)));
    initiator->sgid = NULL;
    initiator->failed_at = dc->opened;
    if (initiator < dc->initiators + DC_INITIATORS)
        dc_break_paths(dc);
}

/* A stopped initiator counts as stuck, and one that is restarting as moving. */
static void replace_stuck(struct dc_link *dc)
{
    uint32_t moving = 0;
    uint32_t count = dc->initiator_count;
    for (const struct dc_initiator *each = dc->initiators; each < dc->initiators + count; each++)
        moving += each->restarting ||
                  (each->sgid && (!each->path || dc->ticks - each->moved_at < STUCK_TICKS));
    if (moving >= MOVING_MIN)
        return;
    while (dc->initiator_count < MIN(2 * count, dc->initiator_limit))
        restart(dc, add(dc), IBV_WC_SUCCESS);
    for (struct dc_initiator *each = dc->initiators; each < dc->initiators + count; each++) {
        if (count == dc->initiator_limit && each->path && !each->restarting &&
            dc->ticks - each->moved_at >= HOPELESS_TICKS)
            restart(dc, each, IBV_WC_RETRY_EXC_ERR);
    }
}

void dc_tend_initiators(struct dc_link *dc)
{
    int64_t now = clock_from_kernel();
    for (size_t i = 0; i < dc->initiator_count; i++) {
        struct dc_initiator *initiator = &dc->initiators[i];
        if (initiator->restarting && !initiator->busy)
            finish_restart(dc, initiator);
        if (initiator->restarting || (!initiator->sgid && initiator->failed_at == dc->opened))
            continue;
        bool lingers = initiator->path && initiator->path->queue.base.fault == FAULT_CLOSED;
        if (initiator->events || initiator->sgid != dc->sgid ||
            (lingers && now >= initiator->path->abandon_at))
            restart(dc, initiator, IBV_WC_SUCCESS);
        else if (lingers)
            async_events_retry_later(&dc->rc.base.events);
    }
    if (!list_empty(&dc->waiting) && now >= dc->next_tick) {
        dc->ticks++;
        dc->next_tick = now + TICK;
        replace_stuck(dc);
    }
    dc->ticking = false;
    dc_lend(dc);
}

void dc_fail_initiator(struct rc_link *rc, uint32_t qp_number, enum ibv_wc_status status)
{
    struct dc_link *dc = container_of(rc, struct dc_link, rc);
    struct dc_initiator *initiator = *dc_find_initiator(dc, qp_number);
    if (initiator && !initiator->restarting)
        restart(dc, initiator, status);
}
