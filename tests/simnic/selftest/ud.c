#include "rig.h"

Test(ud, transmit__both_ways_on_every_profile)
{
    for_each_profile(profile)
    {
        rig_open(profile, IBV_QPT_UD);
        uint32_t mtu = simnic_port_attr(a.port).mtu;
        for (int turn = 0; turn < 4 * DEPTH; turn++) {
            struct host *from = turn % 2 ? &a : &b;
            struct host *to = turn % 2 ? &b : &a;
            int n = turn % DEPTH;
            cr_assert_eq(post_receive(to, n), 0);
            cr_assert_eq(post_send(from, n, mtu, IBV_SEND_SIGNALED), 0);
            struct ibv_wc wc = next_completion(to);
            cr_assert(wc.status == IBV_WC_SUCCESS && wc.opcode == IBV_WC_RECV);
            cr_assert(wc.byte_len == GRH + mtu && wc.qp_num == to->qp->qp_num);
            cr_assert_arr_eq(to->slots[n] + GRH, from->slots[DEPTH + n], mtu);
            cr_assert_eq(wc.src_qp == from->qp->qp_num, strcmp(profile, "bnxt_re") != 0);
            cr_assert_eq(!(wc.wc_flags & IBV_WC_GRH), strcmp(profile, "mlx5-ib") == 0);
            cr_assert_eq(next_completion(from).opcode, IBV_WC_SEND);
        }
        rig_close();
    }
}

Test(ud, header__ipv4_behind_garbage_and_marked_only_if_ect)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    const uint8_t *grh = b.slots[0];
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);
    cr_assert(grh[0] >> 4 == 6 && grh[20] == 0x45 && grh[21] == 106 && grh[28] == 63);
    cr_assert_arr_eq(grh + 32, ((uint8_t[]){192, 0, 2, 1, 203, 0, 113, 2}), 8);
    unsigned sum = 0;
    for (int i = 20; i < GRH; i += 2)
        sum += grh[i] << 8 | grh[i + 1];
    cr_assert_eq(sum % 0xffff, 0, "the IPv4 checksum is wrong");

    set_fault(marking, 1);
    cr_assert(try_datagram() == SIMNIC_DROP_NONE && grh[21] == 107);
    struct ibv_ah_attr attr = address_of(&a, &b);
    attr.grh.traffic_class = 104;
    replace_ah(&a, attr);
    cr_assert(try_datagram() == SIMNIC_DROP_NONE && grh[21] == 104);

    simnic_set_gid(a.port, 8, &(struct simnic_gid){.address = "2001:db8::1"});
    simnic_set_gid(b.port, 8, &(struct simnic_gid){.address = "2001:db8::2"});
    replace_ah(&a, address_of(&a, &b));
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);
    cr_assert(grh[0] == 0x66 && grh[1] >> 4 == 0xb && grh[23] == 1 && grh[39] == 2);
    cr_assert_eq(simnic_counters().marked_packets, 2);
    rig_close();
}

Test(ud, qkey__wrong_or_reserved)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    struct ibv_qp_attr attr = {.qkey = 0x80001234};
    assert_breaks(SIMNIC_RULE_QKEY, cr_assert_eq(ibv_modify_qp(b.qp, &attr, IBV_QP_QKEY), EPERM));
    struct ibv_sge sge = slot_sge(&a, DEPTH, 8);
    struct ibv_send_wr wr = send_request(&a, &sge, 0);
    wr.wr.ud.remote_qkey = attr.qkey;
    assert_breaks(SIMNIC_RULE_QKEY, post_request(&a, wr));
    attr.qkey = QKEY + 1;
    cr_assert_eq(ibv_modify_qp(b.qp, &attr, IBV_QP_QKEY), 0);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_QKEY);
    rig_close();
}

Test(ud, transmit__above_either_mtu)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    set_port(b.port, mtu, 1024);
    assert_breaks(SIMNIC_RULE_UD_MTU, post_send(&a, 0, 1025, 0));
    assert_breaks(SIMNIC_RULE_UD_MTU, post_send(&b, 0, 1025, 0));
    cr_assert_eq(next_completion(&b).status, IBV_WC_LOC_LEN_ERR);
    assert_breaks(SIMNIC_RULE_RECEIVE_SIZE, post_receive_sge(&a, slot_sge(&a, 0, 4096 + 39), 0));
    rig_close();
}

Test(ud, break_send__sqe_on_hardware_until_moved_back)
{
    rig_open("mlx5-roce", IBV_QPT_UD);
    simnic_break(a.qp->qp_num, SIMNIC_BREAK_SEND);
    post_send(&a, 0, 8, 0);
    post_send(&a, 1, 8, 0);
    cr_assert_eq(next_completion(&a).status, IBV_WC_LOC_QP_OP_ERR);
    cr_assert_eq(next_completion(&a).status, IBV_WC_WR_FLUSH_ERR);
    cr_assert_eq(state_of(a.qp), IBV_QPS_SQE);

    post_receive(&a, 0);
    post_send(&b, 0, 8, IBV_SEND_INLINE);
    cr_assert_eq(next_completion(&a).status, IBV_WC_SUCCESS, "SQE stopped receiving");
    cr_assert_eq(move_to(a.qp, IBV_QPS_RTS), 0);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_NONE);
    rig_close();

    rig_open("rxe", IBV_QPT_UD);
    simnic_break(a.qp->qp_num, SIMNIC_BREAK_SEND);
    post_send(&a, 0, 8, 0);
    cr_assert_eq(state_of(a.qp), IBV_QPS_ERR);
    rig_close();
}

Test(ud, network__loses_and_duplicates)
{
    rig_open("irdma", IBV_QPT_UD);
    post_send(&a, 0, 8, 0);
    cr_assert_eq(simnic_counters().drops[SIMNIC_DROP_NO_RECEIVE], 1);
    set_fault(black_hole, true);
    cr_assert_eq(try_datagram(), SIMNIC_DROP_INJECTED);
    set_fault(black_hole, false);

    set_fault(loss, 0.5);
    int lost = 0;
    for (int i = 0; i < 400; i++)
        lost += try_datagram() == SIMNIC_DROP_INJECTED;
    cr_assert(lost > 120 && lost < 280, "%d lost", lost);

    set_fault(loss, 0);
    set_fault(duplication, 1);
    post_receive(&b, 0);
    post_receive(&b, 1);
    post_send(&a, 5, 8, 0);
    cr_assert(next_completion(&b).wr_id == 0 && b.slots[0][GRH] == 5);
    cr_assert(next_completion(&b).wr_id == 1 && b.slots[1][GRH] == 5);
    rig_close();
}

Test(ud, network__reorders)
{
    rig_open("irdma", IBV_QPT_UD);
    set_fault(reordering, 0.5);
    int overtaken = 0;
    for (int round = 0; round < 40; round++) {
        for (int n = 0; n < DEPTH; n++)
            post_receive(&b, n);
        for (int n = 0; n < DEPTH; n++)
            post_send(&a, n, 8, n == DEPTH - 1 ? IBV_SEND_SIGNALED : 0);
        next_completion(&a);
        for (int n = 0; n < DEPTH; n++)
            overtaken += b.slots[next_completion(&b).wr_id][GRH] != n;
    }
    cr_assert_gt(overtaken, 0);
    rig_close();
}

Test(ud, transmit__a_thousand_endpoints)
{
    static struct host hosts[1000];
    rig_open("mlx5-roce", IBV_QPT_UD);
    uint8_t(*buffers)[SLOT_SIZE] = calloc(COUNT_OF(hosts), SLOT_SIZE);
    struct ibv_mr *mr =
        ibv_reg_mr(b.pd, buffers, COUNT_OF(hosts) * SLOT_SIZE, IBV_ACCESS_LOCAL_WRITE);
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        hosts[i] = (struct host){.port = b.port, .context = b.context, .pd = b.pd, .mr = mr};
        hosts[i].slots = buffers + i;
        hosts[i].cq = ibv_create_cq(b.context, 2 * DEPTH, NULL, b.channel, 0);
        hosts[i].qp = make_qp(&hosts[i], qp_request(&hosts[i], IBV_QPT_UD));
        start_ud(hosts[i].qp);
    }
    for (size_t i = 0; i < 20 * COUNT_OF(hosts); i++) {
        struct host *to = &hosts[i % COUNT_OF(hosts)];
        a.peer_qp = to->qp->qp_num;
        post_receive(to, 0);
        post_send(&a, (int)(i % 7), 32, IBV_SEND_SIGNALED);
        next_completion(&a);
        next_completion(to);
        if (to->slots[0][GRH] != i % 7)
            cr_assert_fail("packet %zu is wrong", i);
    }
    for (size_t i = 0; i < COUNT_OF(hosts); i++) {
        ibv_destroy_qp(hosts[i].qp);
        ibv_destroy_cq(hosts[i].cq);
    }
    ibv_dereg_mr(mr);
    free(buffers);
    rig_close();
}
