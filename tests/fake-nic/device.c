/* What the devices share: requests go to the model, and its completions go to the rings. */
#include "fake-nic/fake.h"

#define RNR_RETRY_DELAY (160 * MICROSECOND)

static struct sim_timer rnr_timer;
static uint64_t stalls_seen;

bool simnic_is_beneath_provider(void)
{
    return true;
}

void fake_fetch_receives(struct fake_qp *qp)
{
    const struct fake_driver *driver = qp ? qp->object.context->driver : NULL;
    if (driver && driver->fetch_receives && fake_model_of(qp)->attr.qp_state != IBV_QPS_RESET &&
        !CONTEXT(qp->object.context->model)->dead)
        driver->fetch_receives(qp);
}

/* A sender that found no receive tries again, and only then does the device look for new ones. */
static void retry_stalled(struct sim_timer *timer)
{
    list_for_each (node, &fake_qps) {
        struct fake_qp *qp = container_of(node, struct fake_qp, node);
        const struct sim_qp *model = fake_model_of(qp);
        if (list_empty(&model->receives->stalled) || !sim_find_qp(model->verbs.qp_num))
            continue;
        fake_fetch_receives(qp);
        if (!list_empty(&model->receives->stalled))
            sim_timer_start(timer, RNR_RETRY_DELAY);
    }
}

/* A post has no way to fail here, so one that a test makes fail completes with an error. */
void fake_post_send(struct fake_qp *qp, struct ibv_send_wr *wr)
{
    struct sim_qp *model = fake_model_of(qp);
    struct ibv_send_wr *refused;
    bool connected = model->verbs.qp_type == IBV_QPT_RC;
    fake_fetch_receives(fake_find_qp(connected ? model->attr.dest_qp_num : wr->wr.ud.remote_qpn));
    if (sim_countdown(&sim.posts_to_failure))
        model->fail_next_send = true;
    unsigned countdown = sim.posts_to_failure;
    sim.posts_to_failure = 0;
    if (sim_post_send(&model->verbs, wr, &refused))
        sim_qp_break(model);
    sim.posts_to_failure = countdown;
    sim.counters.doorbells--; /* the driver counts real ones */
}

static void take_inline(struct fake_completion *completion, struct sim_work *work)
{
    const struct fake_driver *driver = completion->qp->object.context->driver;
    if (!work->queue || !work->payload || !work->wc.byte_len ||
        work->qp->verbs.qp_type != IBV_QPT_RC || !(completion->qp->flags & driver->inline_flag) ||
        work->wc.byte_len > sizeof(completion->inline_data))
        return;
    completion->inline_len = work->wc.byte_len;
    memcpy(completion->inline_data, work->payload->bytes, completion->inline_len);
    sim_payload_release(work->payload);
    work->payload = NULL;
}

static void write_completions_of(struct fake_cq *cq)
{
    struct sim_cq *model = CQ(cq->object.model);
    while (model->count && !model->overrun && !CONTEXT(model->verbs.context)->dead) {
        struct sim_work *work = container_of(model->completions.next, struct sim_work, in_cq);
        struct fake_completion completion = {.qp = work->qp->verbs.qp_context,
                                             .is_receive = work->queue != NULL};
        take_inline(&completion, work);
        if (sim_poll_cq(&model->verbs, 1, &completion.wc) != 1)
            return;
        cq->object.context->driver->complete(cq, &completion);
    }
}

void fake_write_completions(void)
{
    list_for_each (node, &fake_cqs)
        write_completions_of(container_of(node, struct fake_cq, node));
    if (stalls_seen != sim.counters.rnr_stalls && !list_linked(&rnr_timer.node))
        sim_timer_start(&rnr_timer, RNR_RETRY_DELAY);
    stalls_seen = sim.counters.rnr_stalls;
}

void fake_device_start(void)
{
    if (!sim.before_unlock)
        sim_timer_init(&rnr_timer, retry_stalled);
    sim.before_unlock = fake_write_completions;
}
