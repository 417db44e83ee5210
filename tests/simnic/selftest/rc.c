#include "rig.h"

static void assert_delivered(int n, uint32_t len)
{
    struct ibv_wc wc = next_completion(&b);
    cr_assert(wc.status == IBV_WC_SUCCESS && wc.byte_len == len);
    cr_assert_arr_eq(b.slots[wc.wr_id], a.slots[DEPTH + n], len);
}

Test(rc, transmit__in_order_on_every_profile)
{
    for_each_profile(profile)
    {
        rig_open_hosts(profile);
        if (simnic_model(NULL).max_srq)
            add_srq(&b);
        rig_connect(IBV_QPT_RC);
        set_fault(reordering, 0.5);
        set_fault(loss, 0.5);
        for (int n = 0; n < DEPTH; n++)
            post_receive(&b, n);
        for (int n = 0; n < DEPTH; n++)
            post_send(&a, n, 1 + 1000 * (uint32_t)n, n == DEPTH - 1 ? IBV_SEND_SIGNALED : 0);
        for (int n = 0; n < DEPTH; n++)
            assert_delivered(n, 1 + 1000 * (uint32_t)n);
        cr_assert_eq(next_completion(&a).wr_id, DEPTH - 1);
        cr_assert_eq(simnic_counters().packets, 1 + 1 + 2 + 3 + 4 + 5 + 6 + 7);
        rig_close();
    }
}

Test(rc, transmit__gathers_scatters_and_carries_immediates)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    memcpy(a.slots[0], "abc", 3);
    memcpy(a.slots[1], "defg", 4);
    struct ibv_sge into[] = {slot_sge(&b, 0, 5), slot_sge(&b, 1, 5)};
    struct ibv_recv_wr receive = {.sg_list = into, .num_sge = 2};
    struct ibv_recv_wr *bad;
    cr_assert_eq(ibv_post_recv(b.qp, &receive, &bad), 0);
    struct ibv_sge from[] = {slot_sge(&a, 0, 3), slot_sge(&a, 1, 4)};
    struct ibv_send_wr wr = send_request(&a, from, 0);
    wr.num_sge = 2;
    wr.opcode = IBV_WR_SEND_WITH_IMM;
    wr.imm_data = 77;
    post_request(&a, wr);
    struct ibv_wc wc = next_completion(&b);
    cr_assert(wc.byte_len == 7 && wc.imm_data == 77 && (wc.wc_flags & IBV_WC_WITH_IMM));
    cr_assert(memcmp(b.slots[0], "abcde", 5) == 0 && memcmp(b.slots[1], "fg", 2) == 0);

    wr.num_sge = 0;
    post_receive(&b, 2);
    post_request(&a, wr);
    cr_assert_eq(next_completion(&b).byte_len, 0);
    rig_close();
}

static void other_mtu(struct ibv_qp_attr *attr)
{
    attr->path_mtu = IBV_MTU_512;
}

static void other_psn(struct ibv_qp_attr *attr)
{
    attr->sq_psn = 5;
}

static void deeper_reads(struct ibv_qp_attr *attr)
{
    attr->max_rd_atomic = 1;
}

Test(rc, connection__the_ends_disagree)
{
    void (*const changes[])(struct ibv_qp_attr *) = {other_mtu, other_psn, deeper_reads};
    for (size_t i = 0; i < COUNT_OF(changes); i++) {
        rig_open_hosts("mlx5-roce");
        rig_connect_rc_with(changes[i]);
        post_receive(&b, 0);
        assert_breaks(SIMNIC_RULE_CONNECTION, post_send(&a, 0, 8, 0));
        assert_no_completion(&b);
        rig_close();
    }
}

Test(rc, connection__a_reused_number_with_the_same_psn)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    destroy_qp(&b);
    b.qp = make_qp(&b, qp_request(&b, IBV_QPT_RC));
    cr_assert_eq(b.qp->qp_num, a.peer_qp, "the number was not reused at once");
    start_rc(b.qp, rc_attr(&b, &a, 1));
    assert_breaks(SIMNIC_RULE_CONNECTION, post_send(&a, 0, 8, 0));
    rig_close();
}

Test(rc, deliver__the_receive_is_too_small)
{
    rig_open("irdma", IBV_QPT_RC);
    post_receive_sge(&b, slot_sge(&b, 0, 7), 0);
    assert_breaks(SIMNIC_RULE_RECEIVE_SIZE, post_send(&a, 0, 8, 0));
    cr_assert_eq(next_completion(&a).status, IBV_WC_REM_INV_REQ_ERR);
    cr_assert_eq(next_completion(&b).status, IBV_WC_LOC_LEN_ERR);
    rig_close();
}

Test(rc, retry__seven_is_finite)
{
    rig_open("bnxt_re", IBV_QPT_RC);
    set_fault(black_hole, true);
    post_send(&a, 0, 8, 0);
    cr_assert_eq(next_completion(&a).status, IBV_WC_RETRY_EXC_ERR);
    cr_assert_eq(simnic_counters().packets, 8);
    cr_assert_eq(state_of(a.qp), IBV_QPS_ERR);
    rig_close();
}

Test(rc, retry__the_timeout_has_a_floor_and_the_way_may_open_again)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    set_fault(black_hole, true);
    post_receive(&b, 0);
    post_send(&a, 3, 8, IBV_SEND_SIGNALED);
    cr_assert_eq(ibv_req_notify_cq(a.cq, 0), 0);
    cr_assert_not(readable(a.channel->fd, 30), "eight timeouts of 1 ms ran out");
    set_fault(black_hole, false);
    assert_delivered(3, 8);
    cr_assert_eq(next_completion(&a).status, IBV_WC_SUCCESS);
    rig_close();
}

static void two_rnr_retries(struct ibv_qp_attr *attr)
{
    attr->rnr_retry = 2;
}

Test(rc, rnr__finite)
{
    rig_open_hosts("bnxt_re");
    rig_connect_rc_with(two_rnr_retries);
    post_send(&a, 0, 8, 0);
    cr_assert_eq(next_completion(&a).status, IBV_WC_RNR_RETRY_EXC_ERR);
    rig_close();
}

static void assert_stalled(void)
{
    cr_assert_eq(ibv_req_notify_cq(a.cq, 0), 0);
    cr_assert_not(readable(a.channel->fd, 30));
    assert_no_completion(&b);
}

Test(rc, rnr__endless_until_a_receive_or_the_peers_end)
{
    rig_open("bnxt_re", IBV_QPT_RC);
    post_send(&a, 1, 8, IBV_SEND_SIGNALED);
    post_send(&a, 2, 8, IBV_SEND_SIGNALED);
    assert_stalled();
    post_receive(&b, 0);
    assert_delivered(1, 8);
    cr_assert_eq(next_completion(&a).status, IBV_WC_SUCCESS);
    cr_assert_eq(simnic_counters().rnr_stalls, 2);
    destroy_qp(&b);
    cr_assert_eq(next_completion(&a).status, IBV_WC_RETRY_EXC_ERR);
    rig_close();
}

Test(rc, freeze__nothing_moves_or_times_out_until_the_thaw)
{
    for (int to = 0; to < 2; to++) {
        rig_open("bnxt_re", IBV_QPT_RC);
        uint32_t frozen = (to ? b : a).qp->qp_num;
        simnic_freeze(frozen, to ? SIMNIC_TO : SIMNIC_FROM);
        post_receive(&b, 0);
        post_send(&a, 4, 8, IBV_SEND_SIGNALED);
        assert_stalled();
        simnic_thaw(frozen);
        assert_delivered(4, 8);
        rig_close();
    }
}

Test(rc, transmit__two_thousand_connections)
{
    static struct ibv_qp *qps[2000][2];
    rig_open_hosts("mlx5-roce");
    add_srq(&b);
    cr_assert_eq(ibv_resize_cq(a.cq, 2 * DEPTH * COUNT_OF(qps)), 0);
    cr_assert_eq(ibv_resize_cq(b.cq, DEPTH * COUNT_OF(qps) + DEPTH), 0);
    for (size_t i = 0; i < COUNT_OF(qps); i++) {
        qps[i][0] = make_qp(&a, qp_request(&a, IBV_QPT_RC));
        qps[i][1] = make_qp(&b, qp_request(&b, IBV_QPT_RC));
        start_rc(qps[i][0], rc_attr(&a, &b, qps[i][1]->qp_num));
        start_rc(qps[i][1], rc_attr(&b, &a, qps[i][0]->qp_num));
        a.qp = qps[i][0];
        post_send(&a, 1, 100, IBV_SEND_SIGNALED);
    }
    for (size_t i = 0; i < COUNT_OF(qps); i++) {
        post_receive(&b, 0);
        cr_assert_eq(next_completion(&b).qp_num, qps[i][1]->qp_num);
    }
    a.qp = NULL;
    for (size_t i = 0; i < COUNT_OF(qps); i++) {
        ibv_destroy_qp(qps[i][0]);
        ibv_destroy_qp(qps[i][1]);
    }
    rig_close();
}

Test(rc, transmit__64_mib_in_chunks)
{
    const size_t len = 64 * MIB;
    rig_open("mlx5-roce", IBV_QPT_RC);
    uint8_t *from = malloc(len);
    uint8_t *to = malloc(len);
    struct ibv_mr *source = ibv_reg_mr(a.pd, from, len, 0);
    struct ibv_mr *target = ibv_reg_mr(b.pd, to, len, IBV_ACCESS_LOCAL_WRITE);
    for (size_t at = 0; at < len; at += MIB) {
        struct ibv_sge sge = {(uintptr_t)from + at, MIB, source->lkey};
        memset(from + at, (int)(at / MIB), MIB);
        post_receive_sge(&b, (struct ibv_sge){(uintptr_t)to + at, MIB, target->lkey}, 0);
        post_request(&a, send_request(&a, &sge, IBV_SEND_SIGNALED));
        next_completion(&a);
        next_completion(&b);
    }
    cr_assert_eq(memcmp(from, to, len), 0);
    ibv_dereg_mr(source);
    ibv_dereg_mr(target);
    free(from);
    free(to);
    rig_close();
}
