#include "fixture.h"

HOST_SUITE(congestion);

#define CC_PARAMS "/sys/kernel/debug/mlx5/0000:3b:00.0/cc_params"

Test(congestion, ecn__touches_only_its_priority_under_ofed)
{
    put("/sys/class/net/eth0/ecn/roce_np/enable/3", "1\n");
    put("/sys/class/net/eth0/ecn/roce_np/enable/5", "1\n");
    expect_exit(0, "apply -d mlx5_0 --set ecn=no --set cnp_dscp=40 --set cnp_priority=7 --json");
    expect_step("eth0", "ecn_notify", "current", "5");
    expect_file("/sys/class/net/eth0/ecn/roce_np/cnp_dscp", "40\n");
    expect_file("/sys/class/net/eth0/ecn/roce_np/cnp_802p_prio", "7\n");
    cr_assert_eq(sim_link_open("eth0")->dscp[40], 1 << 7);
}

Test(congestion, ecn__uses_debugfs_and_the_firmware_upstream)
{
    erase("/sys/class/net/eth0/ecn");
    expect_exit(0, "plan -d mlx5_0 --json");
    expect_in(step("eth0", "cnp_dscp", "note"), "debugfs");
    put(CC_PARAMS "/np_cnp_dscp", "0\n");
    put(CC_PARAMS "/np_cnp_prio", "6\n");
    put(CC_PARAMS "/np_cnp_prio_mode", "1\n");
    char *before = snapshot();
    expect_exit(0, "apply -d mlx5_0 --json");
    expect_step("eth0", "ecn_react", "status", "ok");
    expect_file(CC_PARAMS "/np_cnp_dscp", "48\n");
    expect_file(CC_PARAMS "/np_cnp_prio_mode", "0\n");
    expect_exit(0, "restore");
    expect_unchanged(before);

    put(CARD0 "/ROCE_CC_PRIO_MASK_P1", "255 1 255\n");
    expect_exit(1, "apply -d mlx5_0");
    expect_in(out, "mstconfig -d 0000:3b:00.0 set ROCE_CC_PRIO_MASK_P1=9");
    expect_exit(0, "restore");
}
