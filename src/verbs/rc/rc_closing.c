/* Takes queue pairs apart in stages, without waiting on the endpoint's thread. See enum rc_stage.
 */
#include "verbs/rc/rc.h"

/* How long to wait for IBV_EVENT_QP_LAST_WQE_REACHED, which some devices never raise. */
#define LAST_WQE_EXPECTED (5 * SECOND)
#define LAST_WQE_DOUBTFUL (200 * MILLISECOND)

#define DESTROYS_PER_POLL 4 /* each is a firmware command */

/* The stage ends when the CQ is found empty, or has given as many completions as it can hold. */
static void await_drain(struct rc_link *rc, struct rc_queue *queue, enum rc_stage stage)
{
    queue->stage = stage;
    queue->stage_end = rc->drained + rc->cq_reserved;
}

static void destroy(struct rc_link *rc, struct rc_queue *queue)
{
    ibv_destroy_qp(queue->qp);
    queue->confirmed = queue->sent;
    rc_release_slots(rc, queue);
    await_drain(rc, queue, RC_DESTROYED);
}

static void begin_closing(struct rc_link *rc, struct rc_queue *queue)
{
    member_leave(&rc->base, &queue->member);
    list_append(&rc->closing, &queue->member.node);
    watcher_tell(&rc->base.watcher, NEWS_CHORES);
}

void rc_path_close(struct link *link, struct path *path)
{
    struct rc_link *rc = rc_link_of(link);
    struct rc_queue *queue = rc_queue_of_path(path);
    if (queue->first_queued)
        rc_flush(link);
    begin_closing(rc, queue);

    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_ERR};
    if (!rc->srq || ibv_modify_qp(queue->qp, &attributes, IBV_QP_STATE)) {
        await_drain(rc, queue, RC_STOPPED);
        return;
    }
    queue->stage = RC_STOPPING;
    queue->stage_end = monotonic_now() +
                       (rc->base.device->reports_last_wqe ? LAST_WQE_EXPECTED : LAST_WQE_DOUBTFUL);
}

void rc_bulk_qp_close(struct link *link, struct bulk_qp *bulk_qp)
{
    begin_closing(rc_link_of(link), rc_queue_of_bulk_qp(bulk_qp));
    destroy(rc_link_of(link), rc_queue_of_bulk_qp(bulk_qp));
}

int rc_closing_advance(struct rc_link *rc, int polled)
{
    if (list_empty(&rc->closing))
        return 0;
    rc->drained += polled < LINK_BATCH ? INT32_MAX : polled;
    int64_t now = monotonic_now();
    uint32_t unheld_before = rc->unheld_count;
    int destroys = 0;
    bool draining = false;
    list_for_each (node, &rc->closing) {
        struct rc_queue *queue = container_of(node, struct rc_queue, member.node);
        if (queue->stage == RC_STOPPING) {
            if ((queue->member.qp_events & QP_DRAINED) || now >= queue->stage_end)
                await_drain(rc, queue, RC_STOPPED);
        } else if (rc->drained >= queue->stage_end && queue->stage == RC_DESTROYED) {
            list_remove(node);
            rc_queue_free(rc, queue);
            continue;
        } else if (rc->drained >= queue->stage_end && destroys++ < DESTROYS_PER_POLL) {
            destroy(rc, queue);
        }
        draining |= queue->stage != RC_STOPPING;
    }

    if (draining)
        watcher_tell(&rc->base.watcher, NEWS_CHORES);
    else if (!list_empty(&rc->closing))
        watcher_remind(&rc->base.watcher);
    return (int)(rc->unheld_count - unheld_before);
}

void rc_closing_finish(struct rc_link *rc)
{
    list_for_each (node, &rc->closing) {
        struct rc_queue *queue = container_of(node, struct rc_queue, member.node);
        if (queue->stage != RC_DESTROYED)
            destroy(rc, queue);
        rc_queue_free(rc, queue);
    }
    list_init(&rc->closing);
}
