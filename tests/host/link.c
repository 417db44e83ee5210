#include "fixture.h"

HOST_SUITE(link_);

Test(link_, trust__corrects_a_partial_map_and_keeps_the_rest)
{
    struct sim_link *eth0 = sim_link_open("eth0");
    eth0->dscp[26] = 1 << 0;
    eth0->dscp[10] = 1 << 7;
    char *before = snapshot();
    expect_exit(0, "apply -d mlx5_0 --json");
    expect_step("eth0", "trust", "current", "dscp 10:7");
    cr_assert(eth0->dscp[26] == 1 << 3 && eth0->dscp[48] == 1 << 6 && eth0->dscp[10] == 1 << 7);
    expect_exit(0, "restore");
    cr_assert_eq(logged("trusts PCP"), 0);
    expect_unchanged(before);
}

Test(link_, trust__works_with_another_vendors_table)
{
    host_add_nic("bnxt_re0", "eth7", "0000:5e:00.0", "bnxt_en");
    struct sim_link *eth7 = sim_link_open("eth7");
    eth7->other_vendor = true;
    for (int dscp = 0; dscp < 64; dscp++)
        eth7->dscp[dscp] = dscp % 2 ? 0xff : 0xfe; /* the longest text there can be */
    char *before = snapshot();
    expect_exit(0, "apply -d bnxt_re0 --set roce_mode=lossless --json");
    cr_assert(eth7->dscp[26] == 1 << 3 && eth7->pfc.pfc_en == 1 << 3);
    expect_step("eth7", "tx_window", "status", "unsupported");
    expect_exit(0, "restore");
    expect_unchanged(before);
}

Test(link_, pfc__sets_the_whole_mask)
{
    *sim_link_open("eth0") = (struct sim_link){.pfc = {.pfc_en = 0x90, .delay = 30}};
    expect_exit(0, "apply -d mlx5_0");
    cr_assert(sim_link_open("eth0")->pfc.pfc_en == 8 && sim_link_open("eth0")->pfc.delay == 30);
}

Test(link_, trust__is_not_claimed_where_the_kernel_only_stores_the_table)
{
    host_add_nic("mlx4_0", "eth7", "0000:5e:00.0", "mlx4_core");
    host_add_nic("other0", "eth8", "0000:5f:00.0", "other");
    expect_exit(0, "apply --all --json");
    expect_step("eth7", "trust", "status", "unsupported");
    cr_assert_eq(logged("write eth7 dscp"), 0);
    expect_step("eth7", "pfc", "status", "changed");
    expect_in(step("eth8", "trust", "note"), "not known to program it");
    expect_step("eth0", "trust", "note", "(null)");
}
