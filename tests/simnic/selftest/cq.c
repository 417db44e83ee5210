#include "rig.h"

#include <fcntl.h>
#include <pthread.h>

Test(cq, size__the_queues_could_exceed_it)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    struct ibv_qp_init_attr request = qp_request(&a, IBV_QPT_UD);
    request.cap = (struct ibv_qp_cap){.max_send_wr = 1};
    assert_breaks(SIMNIC_RULE_CQ_SIZE, ibv_destroy_qp(make_qp(&a, request)));
    rig_close();
}

Test(cq, resize__not_on_bnxt_re)
{
    for_each_profile(profile)
    {
        rig_open_hosts(profile);
        bool resized = ibv_resize_cq(a.cq, 100) == 0;
        cr_assert_eq(resized, strcmp(profile, "bnxt_re") != 0);
        cr_assert_eq(a.cq->cqe, resized ? 100 : 2 * DEPTH);
        rig_close();
    }
}

Test(cq, overrun__permanent)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    assert_breaks(SIMNIC_RULE_CQ_SIZE, ibv_resize_cq(a.cq, 1));
    post_send(&a, 0, 8, IBV_SEND_SIGNALED);
    assert_breaks(SIMNIC_RULE_CQ_OVERRUN, post_send(&a, 1, 8, IBV_SEND_SIGNALED));
    cr_assert_eq(next_event(&a).event_type, IBV_EVENT_CQ_ERR);
    struct ibv_wc wc;
    cr_assert_lt(ibv_poll_cq(a.cq, 1, &wc), 0);
    cr_assert_lt(ibv_poll_cq(a.cq, 1, &wc), 0);

    simnic_break(b.qp->qp_num, SIMNIC_BREAK_CQ);
    cr_assert_eq(next_event(&b).element.cq, b.cq);
    cr_assert_lt(ibv_poll_cq(b.cq, 1, &wc), 0);
    rig_close();
}

static void arm(const struct host *host)
{
    cr_assert_eq(ibv_req_notify_cq(host->cq, 0), 0);
}

static int take_event(const struct host *host)
{
    struct ibv_cq *cq;
    void *owner;
    if (ibv_get_cq_event(host->channel, &cq, &owner) != 0)
        return errno;
    cr_assert(cq == host->cq && owner == host);
    return 0;
}

Test(cq, arm__once_and_for_later_completions_only)
{
    for_each_profile(profile)
    {
        rig_open(profile, IBV_QPT_UD);
        fcntl(a.channel->fd, F_SETFL, O_NONBLOCK);
        post_send(&a, 0, 8, IBV_SEND_SIGNALED);
        arm(&a);
        cr_assert_not(readable(a.channel->fd, 0));
        post_send(&a, 1, 8, IBV_SEND_SIGNALED);
        post_send(&a, 2, 8, IBV_SEND_SIGNALED);
        cr_assert(readable(a.channel->fd, 0));

        arm(&a);
        cr_assert_eq(take_event(&a), 0);
        cr_assert_eq(take_event(&a), EAGAIN);
        ibv_ack_cq_events(a.cq, 1);
        post_send(&a, 3, 8, IBV_SEND_SIGNALED);
        cr_assert_eq(readable(a.channel->fd, 0), strncmp(profile, "mlx5", 4) != 0,
                     "only mlx5 ignores an arming that comes before the event is read");
        rig_close();
    }
}

Test(cq, arm__solicited_only)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    post_receive(&b, 0);
    post_receive(&b, 1);
    cr_assert_eq(ibv_req_notify_cq(b.cq, 1), 0);
    post_send(&a, 0, 8, 0);
    cr_assert_not(readable(b.channel->fd, 0));
    post_send(&a, 1, 8, IBV_SEND_SOLICITED);
    cr_assert(readable(b.channel->fd, 0));
    rig_close();
}

Test(cq, events__spurious_and_unacknowledged)
{
    rig_open_hosts("mlx5-roce");
    set_fault(spurious_events, 1);
    arm(&a);
    cr_assert_eq(take_event(&a), 0);
    assert_no_completion(&a);
    assert_breaks(SIMNIC_RULE_EVENT_ACK, cr_assert_eq(ibv_destroy_cq(a.cq), EBUSY));
    assert_breaks(SIMNIC_RULE_EVENT_ACK, ibv_ack_cq_events(a.cq, 2));
    rig_close();
}

#define ROUNDS 2000

static void *echo(void *arg)
{
    struct host *host = arg;
    for (int round = 0; round < ROUNDS;) {
        if (next_completion(host).opcode != IBV_WC_RECV)
            continue;
        post_receive(host, 0);
        post_send(host, 0, 8, IBV_SEND_INLINE | IBV_SEND_SIGNALED);
        round++;
    }
    return NULL;
}

Test(cq, arm__no_wake_up_is_lost_between_threads)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    set_fault(spurious_events, 0.1);
    set_fault(reordering, 0.01);
    post_receive(&a, 0);
    post_receive(&b, 0);
    post_send(&a, 0, 8, IBV_SEND_INLINE);
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, echo, &b), 0);
    echo(&a);
    pthread_join(thread, NULL);
    cr_assert_eq(simnic_counters().sends, 2 * ROUNDS + 1);
    rig_close();
}
