#include "host/fixture.h"

HOST_SUITE(doroce);

#define INSTALLED "/etc/verve-roce/installed.json"

Test(doroce, doroce__without_flags_sets_every_device_and_installs)
{
    configure("device = mlx5_1\ntos = 66\n");
    expect_exit(0, "doroce");
    cr_assert(sim_link_open("eth0")->pfc.pfc_en == 8 && sim_link_open("eth1")->pfc.pfc_en == 8);
    cr_assert_eq(sim_link_open("eth0")->dscp[26], 8);
    expect_file(CARD0 "/roce_tx_window_en", "1\n");
    expect_file(TCLASS0, "Global tclass=106\n");
    expect_file(CM_TOS0, "106\n");
    expect_in(get(NCCL), "\nNCCL_IB_TC=106\n");
    expect_in(get(NCCL), "\nNCCL_IB_GID_INDEX=3\n");
    cr_assert_eq(logged("/ecn/"), 0);
    expect_not_in(err, "UCX");
    expect_exit(0, "check --installed");
}

Test(doroce, doroce__takes_every_flag_in_both_forms)
{
    static const char *const lines[] = {
        "doroce -d mlx5_0,mlx5_1 -t 160 -m 4200 -g 5 -l -c -r -y -v -u --run_once",
        "doroce --lossless_opt --rttcc --selective_repeat --no --verbose --debug --run_once --yes "
        "-g 5 -m 4200 -t 160 -d mlx5_0,mlx5_1",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        expect_exit(0, lines[i]);
        cr_assert(sim_link_open("eth1")->pfc.pfc_en == 1 << 5 &&
                  sim_link_open("eth1")->mtu == 4200);
        expect_file(CARD0 "/roce_slow_restart_en", "0\n");
        expect_file(CARD0 "/selective_repeat_forced_en", "1\n");
        expect_file(CARD0 "/slot15", "0\n");
        expect_in(get(NCCL), "NCCL_IB_GID_INDEX=5\n");
        expect_in(err, "UCX_IB_TRAFFIC_CLASS=160");
        expect_in(err, "running mstreg -d");
        expect_file(INSTALLED, "(absent)");
        expect_exit(0, "restore");
    }
}

Test(doroce, lossy__always_ends_without_pause)
{
    expect_exit(0, "doroce --run_once -d mlx5_1");
    expect_exit(0, "doroce --run_once -s -d mlx5_0");
    expect_exit(0, "doroce --run_once --lossy_buf -d mlx5_1");
    for (int i = 0; i < 2; i++) {
        const struct sim_link *link = sim_link_open(i ? "eth1" : "eth0");
        cr_assert(!link->pfc.pfc_en && !link->rx_pause && !link->tx_pause);
    }
}

Test(doroce, doroce__refuses_bad_values)
{
    static const char *const lines[] = {
        "doroce -t 300", "doroce -t 106;id", "doroce -m $(id)",   "doroce -g -1",
        "doroce -l -s",  "doroce -d mlx9",   "doroce -t",         "doroce --bogus",
        "doroce mlx5_0", "doroce -t 107",    "doroce --config x",
    };
    char *before = snapshot();
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        expect_exit(2, lines[i]);
    expect_unchanged(before);
}

Test(doroce, doroce__finishes_a_device_that_lacks_a_feature)
{
    put(MLX5_0 "/fw_ver", "16.35.2000\n");
    expect_exit(0, "doroce -d mlx5_0 -r -c -m 9000 --run_once --json");
    expect_step("eth0", "rttcc", "status", "unsupported");
    expect_step("eth0", "selective_repeat", "status", "unsupported");
    cr_assert_eq(sim_link_open("eth0")->mtu, 9000);
    expect_file(TCLASS0, "Global tclass=106\n");
    expect_file(CM_TOS0, "106\n");
}

Test(doroce, doroce__exits_with_one_when_a_step_or_the_installation_fails)
{
    expect_exit(1, "doroce -y -m 20000 --run_once");
    erase("/run/systemd");
    expect_exit(1, "doroce -y");
    expect_in(err, "--run_once");
}

Test(doroce, doroce__asks_before_going_on_without_a_tool, .timeout = 60)
{
    erase("/usr/bin/mstreg");
    char *before = snapshot();
    expect_exit(1, "doroce");
    put("/sim/input", "y\n");
    expect_exit(1, "doroce -n");
    expect_unchanged(before);
    expect_exit(0, "doroce -d mlx5_1");
    put("/sim/input", "");
    expect_exit(0, "doroce -y --json");
    expect_step("eth0", "tx_window", "status", "unsupported");
    expect_step("eth0", "pfc", "status", "changed");
    expect_exit(0, "apply --installed");
}

Test(doroce, doroce__mounts_configfs)
{
    erase("/sys/kernel/config/rdma_cm");
    put("/proc/mounts", "");
    expect_exit(0, "doroce -n --run_once");
    expect_file(CM_TOS0, "106\n");
}

Test(doroce, back_to_def__undoes_everything_and_does_not_install_itself)
{
    put(NCCL, "NCCL_IB_TC=96\n");
    put(CARD0 "/roce_adp_retrans_en", "0\n");
    put(CARD0 "/roce_slow_restart_en", "0\n");
    put(PCI1 "/sim/roce_adp_retrans_en", "0\n");
    put(PCI1 "/sim/roce_slow_restart_en", "0\n");
    char *before = snapshot();
    expect_exit(0, "doroce -l -r -c -m 9000 -t 160");
    expect_exit(0, "doroce -b -t 64 -d mlx5_1");
    expect_in(get(INSTALLED), "mlx5_0");
    expect_not_in(get(INSTALLED), "mlx5_1");
    cr_assert_eq(sim_link_open("eth0")->pfc.pfc_en, 1 << 5);
    expect_exit(0, "doroce --back_to_def");
    expect_unchanged(before);
}

#define HOOK "/etc/infiniband/post-start-hook.sh"

/* The script appends even to a last line that has no end. */
static void leave_the_scripts_files(void)
{
    put(NCCL,
        "NCCL_DEBUG=WARN# Added by doRoCE scirpt:\nNCCL_IB_TC=106\nNCCL_IB_GID_INDEX=3\nA=b\n");
    put(HOOK, "date\n# Added by doRoCE scirpt:\n/usr/bin/doRoCE.sh -l --yes >/dev/null\nuptime\n");
    put("/usr/bin/doRoCE.sh", "");
}

Test(doroce, back_to_def__clears_what_the_script_left)
{
    struct sim_link *eth0 = sim_link_open("eth0");
    *eth0 = (struct sim_link){.pfc.pfc_en = 8, .dscp[26] = 8};
    put(TCLASS0, "Global tclass=106\n");
    put(CM_TOS0, "106\n");
    put(CARD0 "/roce_tx_window_en", "1\n");
    leave_the_scripts_files();
    expect_exit(0, "doroce -b -m 2000");
    cr_assert(!eth0->pfc.pfc_en && !eth0->dscp[26] && eth0->rx_pause && eth0->mtu == 2000);
    expect_file(TCLASS0, "");
    expect_file(CM_TOS0, "0\n");
    expect_file(CARD0 "/roce_adp_retrans_en", "0\n");
    expect_file(CARD0 "/roce_tx_window_en", "0\n");
    expect_file(CARD0 "/roce_slow_restart_en", "0\n");
    expect_file(NCCL, "NCCL_DEBUG=WARN\nA=b\n");
    expect_file(HOOK, "date\nuptime\n");
}

Test(doroce, uninstall__removes_the_unit_and_our_nccl_lines)
{
    put(NCCL, "NCCL_IB_GID_INDEX=1\n");
    expect_exit(0, "doroce");
    expect_exit(0, "doroce --uninstall");
    expect_file(NCCL, "NCCL_IB_GID_INDEX=1\n");
    expect_file(INSTALLED, "(absent)");
    cr_assert_eq(sim_link_open("eth0")->pfc.pfc_en, 8);
}

Test(doroce, doroce__takes_over_from_the_script_and_uninstall_cleans_up_after_both)
{
    leave_the_scripts_files();
    erase(MLX5_0 "/ports/1/gid_attrs/types/3");
    host_set_gid("mlx5_0", 7, "0000:0000:0000:0000:0000:ffff:c633:6409\n", "RoCE v2\n", "eth0\n");
    expect_exit(0, "doroce --run_once");
    expect_in(err, "still runs doRoCE.sh");
    expect_not_in(get(NCCL), "\nNCCL_IB_GID_INDEX");
    expect_exit(0, "doroce -t 162");
    expect_file(HOOK, "date\nuptime\n");
    expect_exit(0, "doroce --uninstall");
    expect_file(NCCL, "NCCL_DEBUG=WARN\nA=b\n");
    expect_file("/usr/bin/doRoCE.sh", "(absent)");
}
