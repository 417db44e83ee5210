#include "fixture.h"

#include <signal.h>

HOST_SUITE(settings);

#define CC_PARAMS  "/sys/kernel/debug/mlx5/0000:3b:00.0/cc_params"
#define POOL(node) "/sys/devices/system/node/node" #node "/hugepages/hugepages-2048kB/nr_hugepages"

Test(settings, trust__corrects_a_partial_map_and_keeps_the_rest)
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

Test(settings, trust__works_with_another_vendors_table)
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

Test(settings, pfc__sets_the_whole_mask)
{
    *sim_link_open("eth0") = (struct sim_link){.pfc = {.pfc_en = 0x90, .delay = 30}};
    expect_exit(0, "apply -d mlx5_0");
    cr_assert(sim_link_open("eth0")->pfc.pfc_en == 8 && sim_link_open("eth0")->pfc.delay == 30);
}

Test(settings, global_tclass__is_set_only_when_forced_and_cleared_with_minus_one)
{
    expect_exit(0, "apply -d mlx5_0 --set force_tclass=yes");
    expect_file(TCLASS0, "Global tclass=106\n");
    expect_exit(0, "restore");
    cr_assert_eq(logged("traffic_class -1"), 1);
    put(TCLASS0, "Global tclass=236\nsrc_ip=192.0.2.1,tclass=16\n");
    expect_exit(0, "plan -d mlx5_0 --set force_tclass=yes --json");
    expect_step("mlx5_0:1", "global_tclass", "current", "236");
    put(TCLASS0, "src_ip=192.0.2.1,tclass=16\n");
    erase(MLX5_1 "/tc");
    expect_exit(0, "plan --all --set force_tclass=yes --json");
    expect_step("mlx5_0:1", "global_tclass", "current", "unset");
    expect_step("mlx5_1:1", "global_tclass", "status", "unsupported");
}

Test(settings, cm_tos__names_what_is_missing)
{
    erase(MLX5_0 "/cm");
    expect_exit(1, "apply -d mlx5_0");
    expect_in(out, "rdma_cm knows no device mlx5_0");
    erase("/sys/kernel/config/rdma_cm");
    expect_exit(1, "apply -d mlx5_0");
    expect_in(out, "modprobe rdma_cm");
    put("/proc/mounts", "proc /proc proc rw 0 0\n");
    expect_exit(1, "apply -d mlx5_0");
    expect_in(out, "configfs is not mounted");
}

Test(settings, cm_tos__removes_only_its_own_directory)
{
    put_link("/sys/kernel/config/rdma_cm/mlx5_1/ports", MLX5_1 "/cm");
    expect_exit(0, "apply --all");
    cr_assert(!file_exists(AT("/sys/kernel/config/rdma_cm/mlx5_0")));
    expect_file("/sys/kernel/config/rdma_cm/mlx5_1/ports/1/default_roce_tos", "106\n");

    put(CM_TOS0, "0\n");
    setenv("SIM_SIGNAL_AT", "1", 1);
    setenv("SIM_SIGNAL", "15", 1);
    expect_exit(128 + SIGTERM, "apply --all");
    cr_assert(!file_exists(AT("/sys/kernel/config/rdma_cm/mlx5_0")));
}

Test(settings, cm_roce_version__follows_the_gid_types)
{
    expect_exit(0, "apply -d mlx5_0 --set roce_version=1");
    expect_file(MLX5_0 "/cm/1/default_roce_mode", "IB/RoCE v1\n");
    erase(MLX5_0 "/ports/1/gid_attrs/types/1");
    erase(MLX5_0 "/ports/1/gid_attrs/types/3");
    expect_exit(0, "apply -d mlx5_0 --json");
    expect_step("mlx5_0:1", "cm_roce_version", "status", "unsupported");
}

Test(settings, ecn__touches_only_its_priority_under_ofed)
{
    put("/sys/class/net/eth0/ecn/roce_np/enable/3", "1\n");
    put("/sys/class/net/eth0/ecn/roce_np/enable/5", "1\n");
    expect_exit(0, "apply -d mlx5_0 --set ecn=no --set cnp_dscp=40 --set cnp_priority=7 --json");
    expect_step("eth0", "ecn_notify", "current", "5");
    expect_file("/sys/class/net/eth0/ecn/roce_np/cnp_dscp", "40\n");
    expect_file("/sys/class/net/eth0/ecn/roce_np/cnp_802p_prio", "7\n");
    cr_assert_eq(sim_link_open("eth0")->dscp[40], 1 << 7);
}

Test(settings, ecn__uses_debugfs_and_the_firmware_upstream)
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

Test(settings, hugepages__go_on_the_nics_node_and_never_shrink)
{
    expect_exit(0, "apply -d mlx5_0 --set reserve_hugepages=9M");
    expect_file(POOL(1), "5\n");
    expect_file(POOL(0), "0\n");
    expect_exit(0, "apply -d mlx5_0 --set reserve_hugepages=2M");
    expect_file(POOL(1), "5\n");
    put(PCI0 "/numa_node", "-1\n");
    expect_exit(1, "apply -d mlx5_0 --set reserve_hugepages=16G");
    expect_in(out, "found 4096 of 8192 pages");
    expect_exit(1, "apply -d mlx5_0 --set reserve_hugepages=1G --set hugepage_size=1G");
    expect_in(out, "no pool of hugepages node0:1048576kB");
    expect_exit(0, "restore");
    expect_file(POOL(0), "0\n");
    expect_file(POOL(1), "0\n");
}
