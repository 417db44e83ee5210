/* Closes queue pairs in stages, so that the endpoint's thread never waits. See enum rc_stage. */
#include "verbs/rc/slots.h"

/* How long to wait for IBV_EVENT_QP_LAST_WQE_REACHED, which some devices never raise. */
#define LAST_WQE_EXPECTED (5 * SECOND)
#define LAST_WQE_DOUBTFUL (200 * MILLISECOND)

/* The stage ends when the CQ is found empty, or has given as many completions as it can hold. */
static void await_drain(struct rc_link *rc, struct rc_queue *queue, enum rc_stage stage)
{
    queue->stage = stage;
    queue->stage_end = rc->drained + rc->cq_reserved + rc->direct_cq_reserved;
}

static void submit(struct rc_link *rc, struct rc_queue *queue, enum rc_stage stage,
                   void (*run)(struct slow_job *job))
{
    queue->stage = stage;
    queue->busy = true;
    slow_job_submit(&rc->base.events, &queue->job, run);
}

static void run_stop(struct slow_job *job)
{
    struct rc_queue *queue = container_of(job, struct rc_queue, job);
    int64_t wait = job->events->device->reports_last_wqe ? LAST_WQE_EXPECTED : LAST_WQE_DOUBTFUL;
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
    bool stopping = ibv_modify_qp(queue->qp, &attributes, IBV_QP_STATE) == 0;
    queue->stage_end = stopping ? clock_from_kernel() + wait : 0;
    queue->busy = false;
}

static void run_destroy(struct slow_job *job)
{
    struct rc_queue *queue = container_of(job, struct rc_queue, job);
    ibv_destroy_qp(queue->qp);
    queue->busy = false;
}

static void note_destroyed(struct rc_link *rc, struct rc_queue *queue)
{
    queue->confirmed = queue->sent;
    rc_release_slots(rc, queue);
    await_drain(rc, queue, RC_DESTROYED);
    if (queue->base.role != ROLE_RC_PATH && queue->base.bulk_qp.owner)
        rc->base.upcalls.bulk_qp_closed(queue->base.bulk_qp.owner);
    queue->base.bulk_qp.owner = NULL;
}

static void begin_closing(struct rc_link *rc, struct rc_queue *queue)
{
    qp_base_detach(&rc->base, &queue->base);
    list_append(&rc->closing, &queue->base.node);
    async_events_raise(&rc->base.events, ASYNC_DEFERRED_WORK);
}

void rc_path_close(struct link *link, struct path *path)
{
    struct rc_link *rc = rc_link_of(link);
    struct rc_queue *queue = rc_queue_of_path(path);
    if (queue->first_queued)
        link->ops->flush(link);
    begin_closing(rc, queue);

    if (rc->srq)
        submit(rc, queue, RC_STOPPING, run_stop);
    else
        await_drain(rc, queue, RC_STOPPED);
}

bool rc_bulk_qp_close(struct link *link, struct bulk_qp *bulk_qp)
{
    struct rc_link *rc = rc_link_of(link);
    struct rc_queue *queue = rc_queue_of_bulk_qp(bulk_qp);
    bool is_idle = queue->sent == queue->confirmed;
    begin_closing(rc, queue);
    rc->chunks_out -= queue->sent - queue->confirmed;
    if (is_idle)
        bulk_qp->owner = NULL;
    submit(rc, queue, RC_DESTROYING, run_destroy);
    return is_idle;
}

int rc_closing_advance(struct rc_link *rc, int polled)
{
    if (list_empty(&rc->closing))
        return 0;
    rc->drained += polled < LINK_BATCH ? INT32_MAX : polled;
    int64_t now = clock_from_kernel();
    uint32_t unheld_before = rc->unheld_count;
    bool draining = false;
    list_for_each (node, &rc->closing) {
        struct rc_queue *queue = container_of(node, struct rc_queue, base.node);
        if (queue->busy)
            continue;
        if (queue->stage == RC_STOPPING) {
            if ((queue->base.qp_events & QP_DRAINED) || now >= queue->stage_end || rc->base.dead)
                await_drain(rc, queue, RC_STOPPED);
        } else if (queue->stage == RC_DESTROYING) {
            note_destroyed(rc, queue);
        } else if (rc->drained >= queue->stage_end && queue->stage == RC_STOPPED) {
            submit(rc, queue, RC_DESTROYING, run_destroy);
        } else if (rc->drained >= queue->stage_end) {
            list_remove(node);
            rc_queue_free(rc, queue);
            continue;
        }
        draining |= queue->stage == RC_STOPPED || queue->stage == RC_DESTROYED;
    }

    if (draining)
        async_events_raise(&rc->base.events, ASYNC_DEFERRED_WORK);
    else if (!list_empty(&rc->closing))
        async_events_retry_later(&rc->base.events);
    return (int)(rc->unheld_count - unheld_before);
}

void rc_closing_finish(struct rc_link *rc)
{
    if (list_empty(&rc->closing))
        return;
    slow_jobs_wait(&rc->base.events);
    list_for_each (node, &rc->closing) {
        struct rc_queue *queue = container_of(node, struct rc_queue, base.node);
        if (queue->stage < RC_DESTROYING)
            ibv_destroy_qp(queue->qp);
        note_destroyed(rc, queue);
        rc_queue_free(rc, queue);
    }
    list_init(&rc->closing);
}
