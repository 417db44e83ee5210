#include "rig.h"

#include <pthread.h>
#include <unistd.h>

static bool grants_inline(enum ibv_qp_type type, uint32_t bytes)
{
    struct ibv_qp_init_attr request = qp_request(&a, type);
    request.cap.max_inline_data = bytes;
    struct ibv_qp *qp = ibv_create_qp(a.pd, &request);
    cr_assert(request.cap.max_inline_data == bytes && request.cap.max_send_wr == DEPTH);
    return qp && ibv_destroy_qp(qp) == 0;
}

Test(qp, create__the_limits_of_each_profile)
{
    static const uint32_t limits[][2] = {{956, 828}, {956, 828}, {96, 96}, {101, 101}, {512, 512}};
    for (size_t i = 0; simnic_profiles[i]; i++) {
        rig_open_hosts(simnic_profiles[i]);
        cr_assert(grants_inline(IBV_QPT_UD, limits[i][0]));
        cr_assert_not(grants_inline(IBV_QPT_UD, limits[i][0] + 1));
        cr_assert(grants_inline(IBV_QPT_RC, limits[i][1]));
        cr_assert_not(grants_inline(IBV_QPT_RC, limits[i][1] + 1));

        struct ibv_device_attr device;
        cr_assert_eq(ibv_query_device(a.context, &device), 0);
        struct ibv_qp_init_attr request = qp_request(&a, IBV_QPT_RC);
        request.cap.max_send_sge = (uint32_t)device.max_sge + 1;
        cr_assert_null(ibv_create_qp(a.pd, &request));
        request = qp_request(&a, IBV_QPT_RC);
        request.cap.max_recv_wr = (uint32_t)device.max_qp_wr + 1;
        cr_assert_null(ibv_create_qp(a.pd, &request));
        cr_assert_null(ibv_create_cq(a.context, device.max_cqe + 1, NULL, NULL, 0));
        set_fault(max_qp, 0);
        cr_assert(!grants_inline(IBV_QPT_RC, 0) && errno == ENOMEM);
        rig_close();
    }
}

Test(qp, optional_features__absent)
{
    rig_open_hosts("irdma");
    struct ibv_qp_init_attr_ex extended = {.comp_mask = IBV_QP_INIT_ATTR_SEND_OPS_FLAGS};
    cr_assert_null(ibv_create_srq(a.pd, &(struct ibv_srq_init_attr){.attr = {DEPTH, 1, 0}}));
    cr_assert_null(ibv_alloc_mw(a.pd, IBV_MW_TYPE_2));
    cr_assert_null(ibv_alloc_td(a.context, &(struct ibv_td_init_attr){0}));
    cr_assert_null(ibv_create_cq_ex(a.context, &(struct ibv_cq_init_attr_ex){.cqe = 1}));
    cr_assert_null(ibv_create_qp_ex(a.context, &extended));
    assert_breaks(SIMNIC_RULE_UNSUPPORTED, ibv_create_ah_from_wc(a.pd, NULL, NULL, 1));
    rig_close();
}

Test(qp, modify__transitions_masks_and_ranges)
{
    rig_open_hosts("bnxt_re");
    a.qp = make_qp(&a, qp_request(&a, IBV_QPT_RC));
    struct ibv_qp_attr attr = rc_attr(&a, &b, 1);
    assert_breaks(SIMNIC_RULE_TRANSITION, move_to(a.qp, IBV_QPS_RTS));
    assert_breaks(SIMNIC_RULE_TRANSITION, ibv_modify_qp(a.qp, &attr, RC_RTR_MASK & ~IBV_QP_RQ_PSN));
    assert_breaks(SIMNIC_RULE_TRANSITION, ibv_modify_qp(a.qp, &attr, RC_RTR_MASK | IBV_QP_QKEY));
    attr.path_mtu = IBV_MTU_2048;
    assert_breaks(SIMNIC_RULE_TRANSITION, ibv_modify_qp(a.qp, &attr, RC_RTR_MASK));
    attr = rc_attr(&a, &b, 1);
    attr.rq_psn = 1 << 24;
    assert_breaks(SIMNIC_RULE_TRANSITION, ibv_modify_qp(a.qp, &attr, RC_RTR_MASK));
    start_rc(a.qp, rc_attr(&a, &b, 1));
    assert_breaks(SIMNIC_RULE_TRANSITION, ibv_modify_qp(a.qp, &attr, IBV_QP_AV));
    rig_close();
}

Test(qp, flush__late_poisoned_and_for_unsignalled_sends_too)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    post_send(&a, 1, 8, 0);
    post_receive(&a, 2);
    cr_assert_eq(move_to(a.qp, IBV_QPS_ERR), 0);
    struct ibv_wc send = next_completion(&a);
    struct ibv_wc receive = next_completion(&a);
    cr_assert(send.status == IBV_WC_WR_FLUSH_ERR && send.wr_id == 1 && send.opcode != IBV_WC_SEND);
    cr_assert(receive.wr_id == 2 && receive.opcode != IBV_WC_RECV);
    cr_assert_eq(receive.qp_num, a.qp->qp_num);

    set_fault(flush_delay, 3600 * SECOND);
    post_receive(&b, 0);
    cr_assert_eq(move_to(b.qp, IBV_QPS_ERR), 0);
    assert_no_completion(&b);
    rig_close();
}

Test(qp, destroy__erases_completions_on_hardware_and_keeps_them_on_rxe)
{
    for_each_profile(profile)
    {
        rig_open(profile, IBV_QPT_RC);
        post_receive(&b, 3);
        post_send(&a, 1, 8, IBV_SEND_SIGNALED);
        destroy_qp(&a);
        destroy_qp(&b);
        struct ibv_wc wc;
        int kept = strcmp(profile, "rxe") == 0;
        cr_assert_eq(ibv_poll_cq(a.cq, 1, &wc), kept);
        cr_assert_eq(ibv_poll_cq(b.cq, 1, &wc), kept);
        cr_assert(!kept || (wc.wr_id == 3 && b.slots[3][0] == 1));
        rig_close();
    }
}

static void open_with_srq(const char *profile)
{
    rig_open_hosts(profile);
    add_srq(&b);
    rig_connect(IBV_QPT_RC);
    for (int n = 0; n < DEPTH; n++)
        post_receive(&b, n);
}

Test(qp, srq__out_of_order_with_a_limit_event)
{
    open_with_srq("mlx5-roce");
    cr_assert_eq(ibv_modify_srq(b.srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT), 0);
    int out_of_order = 0;
    for (int n = 0; n < DEPTH; n++) {
        cr_assert_eq(readable(b.context->async_fd, 0), n == DEPTH - 1);
        post_send(&a, n, 8, 0);
        out_of_order += next_completion(&b).wr_id != (uint64_t)n;
    }
    cr_assert_gt(out_of_order, 0);
    cr_assert_eq(next_event(&b).event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
    cr_assert_not(readable(b.context->async_fd, 0));
    rig_close();
}

Test(qp, srq__the_last_wqe_event_is_late_or_never)
{
    open_with_srq("mlx5-roce");
    simnic_break(b.qp->qp_num, SIMNIC_BREAK_SRQ);
    cr_assert_eq(next_event(&b).event_type, IBV_EVENT_SRQ_ERR);
    cr_assert_eq(next_event(&b).event_type, IBV_EVENT_QP_FATAL);
    cr_assert_eq(next_event(&b).event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
    assert_no_completion(&b);
    rig_close();

    open_with_srq("rxe");
    simnic_break(b.qp->qp_num, SIMNIC_BREAK_QP);
    cr_assert_eq(state_of(b.qp), IBV_QPS_ERR);
    cr_assert_not(readable(b.context->async_fd, 20));
    rig_close();
}

static void *acknowledge_slowly(void *barrier)
{
    struct ibv_async_event event;
    int result = ibv_get_async_event(a.context, &event);
    pthread_barrier_wait(barrier);
    usleep(10000);
    if (result == 0)
        ibv_ack_async_event(&event);
    return NULL;
}

Test(qp, destroy__waits_for_another_threads_acknowledgement)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    pthread_t thread;
    pthread_barrier_t has_event;
    pthread_barrier_init(&has_event, NULL, 2);
    cr_assert_eq(pthread_create(&thread, NULL, acknowledge_slowly, &has_event), 0);
    simnic_raise_qp_event(SIMNIC_ALL_QPS, IBV_EVENT_QP_REQ_ERR);
    pthread_barrier_wait(&has_event);
    cr_assert_eq(ibv_destroy_qp(a.qp), 0);
    a.qp = NULL;
    pthread_join(thread, NULL);

    struct ibv_async_event event;
    cr_assert(ibv_get_async_event(b.context, &event) == 0 && event.element.qp == b.qp);
    assert_breaks(SIMNIC_RULE_EVENT_ACK, ibv_destroy_qp(b.qp));
    ibv_ack_async_event(&event);
    rig_close();
}

Test(qp, kill_device__no_completions_and_eio)
{
    rig_open("bnxt_re", IBV_QPT_RC);
    post_receive(&a, 0);
    post_receive(&b, 0);
    simnic_kill_device(a.port);
    cr_assert_eq(next_event(&a).event_type, IBV_EVENT_DEVICE_FATAL);
    post_send(&a, 0, 8, IBV_SEND_SIGNALED);
    post_send(&b, 0, 8, 0);
    cr_assert_eq(next_completion(&b).status, IBV_WC_RETRY_EXC_ERR);
    assert_no_completion(&a);
    cr_assert_eq(move_to(a.qp, IBV_QPS_ERR), EIO);
    cr_assert(!ibv_alloc_pd(a.context) && errno == EIO);
    cr_assert_null(open_context("a"));
    cr_assert_eq(ibv_destroy_qp(a.qp), EIO);
    a.qp = NULL;
    cr_assert_eq(ibv_destroy_cq(a.cq), EIO);
    a.cq = NULL;
    cr_assert_eq(ibv_destroy_comp_channel(a.channel), EBUSY);
    a.channel->refcnt = 0;
    simnic_revive_device(a.port);
    cr_assert_eq(ibv_close_device(open_context("a")), 0);
    rig_close();
}

Test(qp, list__oldest_first)
{
    rig_open("mlx5-ib", IBV_QPT_RC);
    struct simnic_qp_info first;
    cr_assert_eq(simnic_list_qps(&first, 1), 2);
    cr_assert(first.number == a.qp->qp_num && first.peer == b.qp->qp_num && first.port == a.port);
    rig_close();
}
