#include "rig.h"

Test(send, post__beyond_what_was_granted)
{
    rig_open("rxe", IBV_QPT_RC);
    assert_breaks(SIMNIC_RULE_REQUEST_LIMITS, post_send(&a, 0, INLINE + 1, IBV_SEND_INLINE));
    struct ibv_sge sges[] = {slot_sge(&a, 0, 1), slot_sge(&a, 1, 1), slot_sge(&a, 2, 1)};
    struct ibv_send_wr wr = send_request(&a, sges, 0);
    wr.num_sge = 3;
    assert_breaks(SIMNIC_RULE_REQUEST_LIMITS, post_request(&a, wr));
    struct ibv_recv_wr receive = {.sg_list = sges, .num_sge = 3};
    struct ibv_recv_wr *bad;
    assert_breaks(SIMNIC_RULE_REQUEST_LIMITS, cr_assert(ibv_post_recv(a.qp, &receive, &bad)));
    sges[0].length = 8 * MIB + 1;
    assert_breaks(SIMNIC_RULE_REQUEST_LIMITS, post_request(&a, send_request(&a, sges, 0)));
    rig_close();
}

Test(send, post__read_and_write)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    struct ibv_sge sge = slot_sge(&a, 0, 8);
    struct ibv_send_wr wr = send_request(&a, &sge, IBV_SEND_INLINE);
    wr.opcode = IBV_WR_RDMA_READ;
    assert_breaks(SIMNIC_RULE_UNSUPPORTED, post_request(&a, wr));
    wr.opcode = IBV_WR_RDMA_WRITE;
    assert_breaks(SIMNIC_RULE_UNSUPPORTED, post_request(&a, wr));
    rig_close();
}

Test(send, post__in_the_wrong_state)
{
    rig_open_hosts("mlx5-roce");
    a.qp = make_qp(&a, qp_request(&a, IBV_QPT_RC));
    struct ibv_qp_attr attr = rc_attr(&a, &b, 1);
    cr_assert_eq(ibv_modify_qp(a.qp, &attr, RC_RTR_MASK), 0);
    assert_breaks(SIMNIC_RULE_POST_STATE, post_send(&a, 0, 8, 0));
    cr_assert_eq(move_to(a.qp, IBV_QPS_RESET), 0);
    assert_breaks(SIMNIC_RULE_POST_STATE, post_receive(&a, 0));
    rig_close();
}

Test(send, slots__freed_only_by_polling_a_later_completion)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    for (int n = 0; n < DEPTH; n++)
        cr_assert_eq(post_send(&a, n, 8, IBV_SEND_INLINE | (n == 1 ? IBV_SEND_SIGNALED : 0)), 0);
    assert_breaks(SIMNIC_RULE_QUEUE_FULL, cr_assert_eq(post_send(&a, 0, 8, 0), ENOMEM));
    next_completion(&a);
    cr_assert(post_send(&a, 0, 8, 0) == 0 && post_send(&a, 1, 8, 0) == 0);
    assert_breaks(SIMNIC_RULE_QUEUE_FULL, post_send(&a, 2, 8, 0));

    for (int n = 0; n < DEPTH; n++)
        post_receive(&a, n);
    assert_breaks(SIMNIC_RULE_QUEUE_FULL, cr_assert_eq(post_receive(&a, 0), ENOMEM));
    rig_close();
}

Test(send, post__a_list_fails_midway)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    struct ibv_sge sge = slot_sge(&a, DEPTH, 8);
    struct ibv_send_wr list[3];
    struct ibv_send_wr *bad = NULL;
    for (int i = 0; i < 3; i++) {
        list[i] = send_request(&a, &sge, 0);
        list[i].next = i < 2 ? &list[i + 1] : NULL;
    }
    simnic_fail_post(2);
    cr_assert_eq(ibv_post_send(a.qp, list, &bad), ENOMEM);
    cr_assert_eq(bad, &list[1]);
    cr_assert_eq(simnic_counters().packets, 1);
    rig_close();
}

Test(send, buffers__belong_to_the_nic_until_polled)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    post_send(&a, 0, 8, IBV_SEND_INLINE);
    a.slots[DEPTH][7] = 9;
    post_send(&a, 1, 8, 0);
    post_send(&a, 2, 8, IBV_SEND_SIGNALED);
    a.slots[DEPTH + 1][7] = 9;
    assert_breaks(SIMNIC_RULE_IN_USE, cr_assert_eq(ibv_dereg_mr(a.mr), EBUSY));
    assert_breaks(SIMNIC_RULE_IN_USE, cr_assert_eq(ibv_destroy_ah(a.ah), EBUSY));
    assert_breaks(SIMNIC_RULE_SEND_BUFFER, next_completion(&a));

    post_send(&a, 3, 8, 0);
    a.slots[DEPTH + 3][0] = 9;
    assert_breaks(SIMNIC_RULE_SEND_BUFFER, destroy_qp(&a));
    rig_close();
}

Test(send, completion_delay__holds_back_only_the_sender)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    set_fault(completion_delay, 3600 * SECOND);
    post_receive(&b, 0);
    post_send(&a, 0, 8, IBV_SEND_SIGNALED);
    cr_assert_eq(next_completion(&b).status, IBV_WC_SUCCESS);
    assert_no_completion(&a);
    set_fault(completion_delay, MILLISECOND);
    post_receive(&a, 0);
    post_send(&b, 6, 8, IBV_SEND_SIGNALED);
    cr_assert_eq(next_completion(&b).wr_id, 6);
    rig_close();
}

static struct simnic_packet seen;

static enum simnic_verdict record(const struct simnic_packet *packet, void *verdict)
{
    seen = *packet;
    return *(enum simnic_verdict *)verdict;
}

Test(send, observe__fields_counters_and_verdicts)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    enum simnic_verdict verdict = SIMNIC_DROP;
    simnic_observe(record, &verdict);
    struct ibv_ah_attr attr = address_of(&a, &b);
    attr.sl = 3;
    attr.grh.hop_limit = 9;
    replace_ah(&a, attr);
    post_receive(&b, 0);
    post_send(&a, 1, 24, IBV_SEND_INLINE);
    cr_assert(seen.traffic_class == 106 && seen.service_level == 3 && seen.hop_limit == 9);
    cr_assert(seen.from_qp == a.qp->qp_num && seen.to_qp == b.qp->qp_num);
    cr_assert(seen.len == 24 && seen.inlined && !seen.signalled);

    verdict = SIMNIC_FREEZE;
    post_send(&a, 2, 100, IBV_SEND_SIGNALED);
    assert_no_completion(&a);
    simnic_freeze(b.qp->qp_num, SIMNIC_TO);
    simnic_thaw(a.qp->qp_num);
    cr_assert_eq(next_completion(&a).wr_id, 2);
    assert_no_completion(&b);
    simnic_thaw(SIMNIC_ALL_QPS);
    cr_assert_eq(next_completion(&b).byte_len, GRH + 100);

    struct simnic_counters count = simnic_counters();
    cr_assert(count.packets == 2 && count.inlined_packets == 1 && count.bytes == 124);
    cr_assert(count.doorbells == 2 && count.signalled_sends == 1);
    cr_assert(count.made[SIMNIC_AH] == 3 && count.live[SIMNIC_AH] == 2);
    cr_assert_eq(count.made[SIMNIC_MR], 2);
    rig_close();
}

Test(send, observe__a_forced_class_overrides_rc)
{
    rig_open_hosts("mlx5-roce");
    set_port(a.port, forced_class, 96);
    rig_connect(IBV_QPT_RC);
    enum simnic_verdict verdict = SIMNIC_PASS;
    simnic_observe(record, &verdict);
    post_send(&a, 0, 8, 0);
    cr_assert_eq(seen.traffic_class, 96);
    post_send(&b, 0, 8, 0);
    cr_assert_eq(seen.traffic_class, 106);
    rig_close();
}
