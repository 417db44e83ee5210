/* Lends the initiators to paths, and brings them back after errors. */
#include "base/log.h"
#include "verbs/dc/dc.h"

#include <stdlib.h>

/* For the last packets of a closed path, which is far cheaper than a restart. */
#define LINGER (100 * MILLISECOND)

static uint32_t bit_of(const struct dc_link *dc, const struct dc_initiator *initiator)
{
    return 1U << (initiator - dc->initiators);
}

/* ---- Sending ---- */

void dc_send(struct link *link, struct path *path, size_t len)
{
    struct rc_queue *queue = rc_queue_of_path(path);
    if (likely(!queue->base.fault))
        rc_queue_packet(rc_link_of(link), queue, len);
}

/* The list ends signalled, so that the initiator comes back. */
static void post(struct dc_link *dc, struct dc_path *path)
{
    struct rc_queue *queue = &path->queue;
    struct direct_sq *sq = &path->initiator->sq;
    uint32_t last = sq->next;
    queue->last_queued->next = NULL;
    for (const struct ibv_send_wr *wr = queue->first_queued; wr; wr = wr->next) {
        const struct ibv_sge *sge = wr->sg_list;
        last = sq->next;
        char *wqe = direct_begin(sq, !wr->next);
        direct_write_address(wqe, &path->av, &path->target);
        if (sge->length <= DIRECT_INLINE_MAX(DIRECT_ADDRESSED))
            direct_write_inline(sq, wqe, DIRECT_ADDRESSED, wr_id_pointer(sge->addr), sge->length);
        else
            direct_write_gather(sq, wqe, DIRECT_ADDRESSED, sge, 1);
    }
    rc_direct_note_signalled(queue, queue->sent - 1);
    direct_ring(&dc->rc.direct.doorbell, sq, last, queue->first_queued == queue->last_queued);
    queue->first_queued = NULL;
}

static void lend(struct dc_link *dc)
{
    while (dc->idle && !list_empty(&dc->waiting)) {
        struct dc_path *path = container_of(dc->waiting.next, struct dc_path, node);
        struct dc_initiator *initiator = &dc->initiators[__builtin_ctz(dc->idle)];
        if (unlikely(path->queue.base.fault)) {
            list_remove(&path->node);
            continue;
        }
        dc->idle &= dc->idle - 1;
        if (unlikely(initiator->sgid != dc->sgid))
            continue; /* an event is pending, which restarts it */
        list_remove(&path->node);
        initiator->path = path;
        path->initiator = initiator;
        post(dc, path);
    }
}

void dc_flush(struct link *link)
{
    struct dc_link *dc = dc_link_of(link);
    bool contended = !list_empty(&dc->waiting);
    for (struct rc_queue *queue; (queue = dc->rc.queued);) {
        struct dc_path *path = container_of(queue, struct dc_path, queue);
        dc->rc.queued = queue->next_queued;
        if (unlikely(queue->base.fault))
            continue;
        if (!path->initiator)
            list_append(&dc->waiting, &path->node);
        else if (contended)
            path->yielding = true;
        else
            post(dc, path);
    }
    lend(dc);
}

/* ---- Taking back ---- */

static void release_buffers(struct dc_link *dc, struct dc_path *path)
{
    path->queue.confirmed = path->queue.sent;
    rc_release_slots(&dc->rc, &path->queue);
    if (path->queue.base.fault == FAULT_CLOSED)
        free(path);
}

void dc_take_back(struct dc_link *dc, struct dc_initiator *initiator)
{
    struct dc_path *path = initiator->path;
    initiator->path = NULL;
    if (!path)
        return;
    path->initiator = NULL;
    if (path->queue.base.fault) {
        release_buffers(dc, path);
    } else if (path->yielding) {
        path->yielding = false;
        list_append(&dc->waiting, &path->node);
    }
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

int dc_start_initiator(const struct dc_link *dc, const struct dc_initiator *initiator)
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

static void run_restart(struct slow_job *job)
{
    struct dc_initiator *initiator = container_of(job, struct dc_initiator, job);
    initiator->error =
        dc_start_initiator(container_of(job->events, struct dc_link, rc.base.events), initiator);
    initiator->busy = false;
}

static COLD void restart(struct dc_link *dc, struct dc_initiator *initiator,
                         enum ibv_wc_status status)
{
    if (initiator->path)
        qp_base_fail(&dc->rc.base, &initiator->path->queue.base, status);
    dc->idle &= ~bit_of(dc, initiator);
    initiator->sgid = dc->sgid;
    initiator->restarting = true;
    initiator->busy = true;
    slow_job_submit(&dc->rc.base.events, &initiator->job, run_restart);
}

void dc_break_paths(struct dc_link *dc)
{
    struct verbs_link *base = &dc->rc.base;
    pthread_mutex_lock(&base->lock);
    list_for_each (node, &base->live)
        container_of(node, struct qp_base, node)->qp_events |= QP_BROKEN;
    pthread_mutex_unlock(&base->lock);
    async_events_raise(&base->events, ASYNC_QP);
}

/* One that cannot start is tried again for the next path. Meanwhile none must wait for it. */
static void finish_restart(struct dc_link *dc, struct dc_initiator *initiator)
{
    char reason[128];
    initiator->restarting = false;
    initiator->events = 0;
    direct_cq_disown(&dc->rc.direct.cq, direct_qp_number(&initiator->sq));
    initiator->sq.next = 0;
    dc_take_back(dc, initiator);
    if (!initiator->error) {
        dc->idle |= bit_of(dc, initiator);
        return;
    }
    if (!atomic_exchange(&dc->has_stopped, true))
        log_warning("cannot start a DC initiator on %s: %s", dc->rc.base.device->name,
                    strerror_r(initiator->error, reason, sizeof(reason)));
    initiator->sgid = NULL;
    initiator->failed_at = dc->opened;
    dc_break_paths(dc);
}

void dc_tend_initiators(struct dc_link *dc)
{
    int64_t now = clock_from_kernel();
    for (size_t i = 0; i < DC_INITIATORS; i++) {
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
    lend(dc);
}

void dc_complete_send(struct rc_link *rc, const struct direct_completion *completion)
{
    struct dc_link *dc = container_of(rc, struct dc_link, rc);
    struct dc_initiator *initiator = dc->initiators;
    while (direct_qp_number(&initiator->sq) != completion->qp_number) {
        if (++initiator == dc->initiators + DC_INITIATORS)
            return;
    }
    if (unlikely(initiator->restarting))
        return;
    if (unlikely(completion->status)) {
        restart(dc, initiator, completion->status);
        return;
    }
    rc_direct_confirm(rc, &initiator->path->queue);
    if (initiator->path->queue.signalled)
        return;
    dc_take_back(dc, initiator);
    dc->idle |= bit_of(dc, initiator);
    lend(dc);
}

void dc_path_close(struct link *link, struct path *closed)
{
    struct dc_link *dc = dc_link_of(link);
    struct dc_path *path = dc_path_of(closed);
    dc_flush(link);
    qp_base_detach(&dc->rc.base, &path->queue.base);
    list_remove(&path->node);
    path->abandon_at = clock_from_kernel() + LINGER;
    if (!path->initiator)
        release_buffers(dc, path);
    else if (dc->rc.base.dead)
        dc_take_back(dc, path->initiator);
    else
        async_events_retry_later(&dc->rc.base.events);
}
