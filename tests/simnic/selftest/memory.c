#include "rig.h"

#include <sys/mman.h>

Test(memory, sge__key_domain_range_and_access)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    struct ibv_mr *dead = ibv_reg_mr(a.pd, a.slots, SLOT_SIZE, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_sge sge = {(uintptr_t)a.slots, 8, dead->lkey};
    ibv_dereg_mr(dead);
    struct ibv_mr *read_only = ibv_reg_mr(a.pd, a.slots[1], SLOT_SIZE, 0);
    sge.addr = (uintptr_t)a.slots[1];
    assert_breaks(SIMNIC_RULE_SGE, post_request(&a, send_request(&a, &sge, 0)));

    sge.lkey = read_only->lkey;
    assert_breaks(SIMNIC_RULE_SGE, post_receive_sge(&a, sge, 0));
    assert_breaks(SIMNIC_RULE_SGE, post_receive_sge(&a, slot_sge(&b, 0, 8), 0));
    assert_breaks(SIMNIC_RULE_SGE, post_receive_sge(&a, slot_sge(&a, SLOTS - 1, SLOT_SIZE + 1), 0));
    assert_breaks(SIMNIC_RULE_SGE, post_receive_sge(&a, slot_sge(&a, 0, 0), 0));
    sge.addr--;
    assert_breaks(SIMNIC_RULE_SGE, post_request(&a, send_request(&a, &sge, 0)));
    cr_assert_eq(ibv_dereg_mr(read_only), 0);
    rig_close();
}

Test(memory, receive__poison_until_polled)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    post_receive(&b, 0);
    post_send(&a, 1, 8, 0);
    cr_assert(b.slots[0][0] != 0 && b.slots[0][0] != 1);
    next_completion(&b);
    cr_assert_eq(b.slots[0][0], 1);
    rig_close();
}

Test(memory, receive__reused_while_a_late_message_could_land)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    post_receive(&b, 0);
    post_receive(&b, 1);
    b.slots[0][SLOT_SIZE - 1] = 0;
    b.slots[1][0] = 0;
    post_send(&a, 1, 8, 0);
    assert_breaks(SIMNIC_RULE_RECEIVE_BUFFER, next_completion(&b));
    assert_breaks(SIMNIC_RULE_RECEIVE_BUFFER, destroy_qp(&b));
    rig_close();
}

Test(memory, receive__two_on_the_same_bytes)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    for (int n = 0; n < 3; n++)
        post_receive(&b, 0);
    for (int n = 1; n < 3; n++) {
        post_send(&a, n, 8, 0);
        next_completion(&b);
        cr_assert_eq(b.slots[0][0], n);
    }
    rig_close();
}

Test(memory, remote_access__on_a_registration_or_queue_pair)
{
    rig_open("mlx5-roce", IBV_QPT_RC);
    assert_breaks(SIMNIC_RULE_REMOTE_ACCESS,
                  cr_assert_null(ibv_reg_mr(a.pd, a.slots, 8, IBV_ACCESS_REMOTE_READ)));
    struct ibv_qp_attr attr = {.qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    assert_breaks(SIMNIC_RULE_REMOTE_ACCESS, ibv_modify_qp(a.qp, &attr, IBV_QP_ACCESS_FLAGS));
    cr_assert_eq(ibv_dereg_mr(ibv_reg_mr(a.pd, a.slots, 8, IBV_ACCESS_RELAXED_ORDERING)), 0);
    rig_close();
}

Test(memory, reg_mr__unmapped)
{
    rig_open_hosts("mlx5-roce");
    void *pages = mmap(NULL, MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct ibv_mr *mr = ibv_reg_mr(a.pd, pages, MIB, 0);
    munmap(pages, MIB);
    cr_assert(!ibv_reg_mr(a.pd, pages, MIB, 0) && errno == EFAULT);
    assert_breaks(SIMNIC_RULE_TEARDOWN, ibv_dereg_mr(mr));
    rig_close();
}

Test(memory, memlock__charges_overlaps_and_rings)
{
    rig_open_hosts("mlx5-roce");
    size_t before = simnic_counters().locked_bytes;
    struct ibv_mr *again = ibv_reg_mr(a.pd, a.slots, SLOTS * SLOT_SIZE, 0);
    cr_assert_geq(simnic_counters().locked_bytes - before, SLOTS * SLOT_SIZE);
    set_fault(memlock, simnic_counters().locked_bytes);
    struct ibv_qp_init_attr request = qp_request(&a, IBV_QPT_RC);
    struct ibv_srq_init_attr shared = {.attr = {DEPTH, 1, 0}};
    cr_assert(!ibv_reg_mr(a.pd, a.slots, 1, 0) && errno == ENOMEM);
    cr_assert(!ibv_create_qp(a.pd, &request) && errno == ENOMEM);
    cr_assert(!ibv_create_cq(a.context, 1, NULL, NULL, 0) && errno == ENOMEM);
    cr_assert(!ibv_create_srq(a.pd, &shared) && errno == ENOMEM);
    ibv_dereg_mr(again);
    a.qp = make_qp(&a, request);
    set_fault(memlock, 0);
    cr_assert(!ibv_reg_mr(a.pd, a.slots, 1, 0) && errno == EPERM);
    rig_close();
}
