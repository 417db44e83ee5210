#include "fixture.h"

HOST_SUITE(mellanox);

#define BOTH "-d mlx5_0 --set rttcc=yes --set selective_repeat=yes --json"

static void expect_all_registers_set(void)
{
    char *before = snapshot();
    expect_exit(0, "apply " BOTH);
    expect_file(CARD0 "/roce_tx_window_en", "1\n");
    expect_file(CARD0 "/selective_repeat_forced_en", "1\n");
    expect_file(CARD0 "/adaptive_routing_forced_en", "0\n");
    expect_file(CARD0 "/slot15", "0\n");
    expect_in(err, "both ports");
    expect_exit(0, "restore");
    expect_unchanged(before);
}

Test(mellanox, run__passes_these_arguments)
{
    expect_all_registers_set();
    static const char *const commands[] = {
        "run mstreg -d 0000:3b:00.0 --reg_name ROCE_ACCL --set "
        "roce_tx_window_field_select=1,roce_tx_window_en=1 --yes\n",
        "run mstreg -d 0000:3b:00.0 --reg_id 0x506e --reg_len 0xfc --indexes "
        "0x0.16:8=1,0x4.0:4=15 --set 0x0.0:8=2 --yes\n",
        "run mstconfig -d 0000:3b:00.0 -e q ROCE_CC_LEGACY_DCQCN\n",
    };
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        cr_assert_eq(logged(commands[i]), 1, "%s", commands[i]);
}

Test(mellanox, run__takes_mft_and_newer_output)
{
    put("/sim/mstflint", "33\n");
    cr_assert(!rename(AT("/usr/bin/mstreg"), AT("/usr/bin/mlxreg")) &&
              !rename(AT("/usr/bin/mstconfig"), AT("/usr/bin/mlxconfig")));
    expect_all_registers_set();
    cr_assert(logged("run mlxreg") && logged("run mlxconfig"));
}

Test(mellanox, accl_get__says_when_the_tool_is_too_old)
{
    put("/sim/mstflint", "16\n");
    expect_exit(1, "apply " BOTH);
    expect_in(step("eth0", "selective_repeat", "note"), "install a newer one");
    expect_step("eth0", "tx_window", "status", "changed");
    expect_step("eth0", "rttcc", "status", "changed");
}

Test(mellanox, accl_get__a_clear_selector_is_unsupported)
{
    put(CARD0 "/roce_adp_retrans_en.absent", "");
    put(CARD0 "/roce_tx_window_en.absent", "");
    expect_exit(0, "apply -d mlx5_0 --set roce_mode=lossless --json");
    expect_step("eth0", "adaptive_retransmission", "status", "unsupported");
    expect_step("eth0", "tx_window", "status", "unsupported");
    expect_step("eth0", "slow_restart", "status", "changed");
    expect_file(CM_TOS0, "106\n");
}

Test(mellanox, run__tells_a_lack_from_a_failure)
{
    put(CARD0 "/error", "Register not supported");
    expect_exit(0, "apply -d mlx5_0 --json");
    expect_step("eth0", "tx_window", "status", "unsupported");
    put(CARD0 "/error", "Firmware internal error \xff");
    expect_exit(1, "apply -d mlx5_0 --json");
    expect_in(step("eth0", "tx_window", "note"), "Firmware internal error");
}

Test(mellanox, apply__sets_trust_and_pfc_without_the_tools)
{
    erase("/usr/bin/mstreg");
    expect_exit(1, "apply -d mlx5_0 --json");
    expect_in(step("eth0", "tx_window", "note"), "install mstflint");
    expect_step("eth0", "trust", "status", "changed");
    expect_step("eth0", "pfc", "status", "changed");
}

Test(mellanox, rttcc__reads_the_firmware_version_as_numbers)
{
    static const char *const cases[][3] = {
        {"22.36.1010", "unsupported", "differs"},     {"22.9.1000", "unsupported", "differs"},
        {"22.37.1014", "differs", "differs"},         {"28.100.1", "differs", "differs"},
        {"16.40.2000", "unsupported", "unsupported"}, {"", "unsupported", "unsupported"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put(MLX5_0 "/fw_ver", cases[i][0]);
        expect_exit(0, "plan " BOTH);
        expect_step("eth0", "rttcc", "status", cases[i][1]);
        expect_step("eth0", "selective_repeat", "status", cases[i][2]);
    }
}

Test(mellanox, rttcc__goes_by_the_current_dcqcn_value)
{
    put(CARD0 "/ROCE_CC_LEGACY_DCQCN", "False(0) True(1) False(0)\n");
    expect_exit(0, "plan " BOTH);
    expect_in(step("eth0", "rttcc", "note"), "legacy DCQCN is in force");
    put(CARD0 "/ROCE_CC_LEGACY_DCQCN", "True(1) False(0) True(1)\n");
    expect_exit(0, "plan " BOTH);
    expect_step("eth0", "rttcc", "status", "differs");
}

Test(mellanox, rttcc__a_failed_query_is_not_a_yes)
{
    put(CARD0 "/no_current", "");
    expect_exit(1, "apply " BOTH);
    expect_in(step("eth0", "rttcc", "note"), "does not show the current value");
    put(CARD0 "/config_error", "Failed to open the device");
    expect_exit(1, "apply " BOTH);
    expect_file(CARD0 "/slot15", "1\n");
    put(MLX5_0 "/fw_ver", "28.39.1002\n");
    expect_exit(0, "apply " BOTH);
    expect_file(CARD0 "/slot15", "0\n");
}
