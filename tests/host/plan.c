#include "fixture.h"

#include <errno.h>

HOST_SUITE(plan);

Test(plan, apply__sets_semi_lossless_on_the_named_device_only)
{
    configure("device = mlx5_0\nlink_mtu = 4200\n");
    expect_exit(0, "apply --json");
    const struct sim_link *eth0 = sim_link_open("eth0");
    cr_assert(eth0->pfc.pfc_en == 1 << 3 && eth0->pfc.delay == 7);
    cr_assert(!eth0->rx_pause && !eth0->tx_pause && eth0->mtu == 4200);
    for (int dscp = 0; dscp < 64; dscp++)
        cr_assert_eq(eth0->dscp[dscp], 1 << (dscp >> 3));
    expect_file(CARD0 "/roce_tx_window_en", "1\n");
    expect_file(CM_TOS0, "106\n");
    expect_file("/sys/class/net/eth0/ecn/roce_np/enable/3", "1\n");
    expect_file("/sys/class/net/eth0/ecn/roce_rp/enable/3", "1\n");
    expect_file("/sys/class/net/eth0/ecn/roce_rp/enable/2", "0\n");
    expect_file(TCLASS0, "");
    expect_file(NCCL, "(absent)");
    expect_step("eth0", "pfc", "status", "changed");
    expect_step("eth0", "pfc", "previous", "off");
    expect_step("eth0", "pfc", "current", "3");
    expect_step("eth0", "slow_restart", "status", "ok");
    cr_assert_eq(logged("eth1") + logged("mlx5_1") + logged("00.1"), 0);
}

Test(plan, apply__follows_the_mode)
{
    expect_exit(0, "apply -d mlx5_0 --set roce_mode=lossless --tclass 162");
    cr_assert_eq(sim_link_open("eth0")->pfc.pfc_en, 1 << 5);
    expect_file(CARD0 "/roce_adp_retrans_en", "0\n");
    expect_file(CARD0 "/roce_slow_restart_en", "0\n");
    expect_exit(0, "apply -d mlx5_0 --set roce_mode=lossy");
    cr_assert_eq(sim_link_open("eth0")->pfc.pfc_en, 0);
    expect_file(CARD0 "/roce_adp_retrans_en", "1\n");
    expect_file(CARD0 "/roce_tx_window_en", "1\n");
    expect_file(CARD0 "/roce_slow_restart_en", "1\n");
}

Test(plan, apply__writes_only_what_differs)
{
    expect_exit(0, "apply -d mlx5_0");
    cr_assert_eq(logged("write ROCE_ACCL"), 1);
    put("/sim/log", "");
    expect_exit(0, "apply -d mlx5_0");
    cr_assert_eq(logged("write"), 0);
    put(CM_TOS0, "8\n");
    expect_exit(0, "apply -d mlx5_0");
    cr_assert_eq(logged("write"), 1);
}

Test(plan, plan__changes_nothing_and_warns_of_the_bounce)
{
    configure("link_mtu = 9000\nnccl = yes\nforce_tclass = yes\nrttcc = yes\n"
              "selective_repeat = yes\nreserve_hugepages = 8M\n");
    char *before = snapshot();
    expect_exit(0, "plan --all --json");
    expect_step("eth1", "mtu", "current", "1500");
    expect_step("eth1", "mtu", "wanted", "9000");
    expect_step("eth1", "mtu", "status", "differs");
    expect_step("eth0", "pfc", "warning", "bounces the link");
    expect_in(err, "changing pfc on eth0 bounces the link");
    expect_exit(1, "check --all");
    expect_in(out, "cm_tos");
    cr_assert_eq(logged("write") + logged("--set"), 0);
    cr_assert(!file_exists(AT("/var")));
    expect_unchanged(before);
}

Test(plan, check__finds_drift)
{
    expect_exit(0, "apply -d mlx5_0");
    expect_exit(0, "check -d mlx5_0");
    expect_exit(0, "plan -d mlx5_0");
    expect_not_in(err, "bounces");
    sim_link_open("eth0")->dscp[26] = 1;
    expect_exit(1, "check -d mlx5_0 --json");
    expect_step("eth0", "trust", "current", "dscp 26:0");
    expect_step("eth0", "trust", "status", "differs");
    expect_step("eth0", "pfc", "status", "ok");
}

Test(plan, apply__goes_on_after_a_failed_step)
{
    expect_exit(1, "apply -d mlx5_0 --set link_mtu=20000 --json");
    expect_step("eth0", "mtu", "status", "failed");
    expect_step("eth0", "pfc", "status", "changed");
    expect_file(CM_TOS0, "106\n");
}

Test(plan, apply__sees_a_driver_error_that_netlink_hides)
{
    sim_link_open("eth0")->pfc_errno = EBUSY;
    expect_exit(1, "apply -d mlx5_0 --json");
    expect_in(step("eth0", "pfc", "note"), "busy");
    cr_assert(sim_link_open("eth0")->rx_pause, "pause must come back when PFC fails");
}

Test(plan, apply__verifies_each_write)
{
    sim_link_open("eth0")->ignores_pfc = true;
    put(CARD0 "/deaf", "");
    expect_exit(1, "apply -d mlx5_0 --json");
    expect_in(step("eth0", "pfc", "note"), "reads back as 'off'");
    expect_step("eth0", "tx_window", "status", "failed");
}

Test(plan, apply__lossless_without_pfc_fails)
{
    sim_link_open("eth0")->no_dcb = true;
    sim_link_open("eth1")->no_pfc = true;
    expect_exit(1, "apply --all --set roce_mode=lossless --json");
    expect_step("eth0", "pfc", "status", "failed");
    expect_step("eth1", "pfc", "status", "failed");
    expect_step("eth0", "trust", "status", "unsupported");
    expect_file(CM_TOS0, "106\n");
    cr_assert_eq(logged("pause"), 0);
    expect_exit(1, "check --all --set roce_mode=lossless");
    expect_exit(0, "apply --all");
    expect_in(err, "eth0 has no PFC, so RoCE is lossy there");
    expect_exit(0, "check --all");
}

Test(plan, apply__merges_the_profiles_of_one_port)
{
    configure("[a]\ndevice = mlx5_0\n[b]\nnetdev = eth0\ntos = 162\n"
              "[c]\ndevice = mlx5_1\nroce_mode = lossy\ntos = 66\n[d]\nslots = 4\n");
    expect_exit(0, "apply");
    cr_assert_eq(sim_link_open("eth0")->pfc.pfc_en, 1 << 3 | 1 << 5);
    cr_assert_eq(sim_link_open("eth1")->pfc.pfc_en, 0);
    cr_assert_eq(logged("bounces"), 1);
    expect_file(CM_TOS0, "106\n");
    expect_file(MLX5_1 "/cm/1/default_roce_tos", "66\n");
    expect_exit(0, "check");
}

Test(plan, apply__refuses_profiles_that_disagree)
{
    configure("device = mlx5_0\n[a]\nlink_mtu = 4200\n[b]\nlink_mtu = 9000\n");
    char *before = snapshot();
    expect_exit(2, "apply");
    expect_in(err, "[a] wants mtu '4200' on eth0, but another profile wants '9000'");
    expect_unchanged(before);
    expect_exit(0, "apply --profile b");
    cr_assert_eq(sim_link_open("eth0")->mtu, 9000);
}

Test(plan, conflicts__are_warned_of)
{
    expect_exit(0, "plan -d mlx5_0");
    expect_not_in(err, "lldpad");
    expect_not_in(err, "DCBX");
    put("/proc/812/comm", "lldpad\n");
    put(TCLASS0, "Global tclass=236\n");
    put("/etc/rc.d/rc.local", "/usr/bin/doRoCE.sh -l --yes\n");
    sim_link_open("eth0")->firmware_dcbx = true;
    expect_exit(0, "plan -d mlx5_0");
    expect_in(err, "lldpad is running");
    expect_in(err, "DCBX on eth0");
    expect_in(err, "global traffic class 236 of mlx5_0:1 overrides tos 106");
    expect_in(err, "still runs doRoCE.sh");
}
