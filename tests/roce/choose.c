#include "host/fixture.h"

HOST_SUITE(choose);

Test(choose, choose__refuses_without_a_device)
{
    configure("tos = 106\n[bulk]\ntos = 162\n");
    char *before = snapshot();
    static const char *const lines[] = {"plan", "apply", "check", "install"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        expect_exit(2, lines[i]);
        expect_in(err, "no device is named");
    }
    expect_unchanged(before);
}

Test(choose, choose__refuses_bad_names_before_any_change)
{
    char *before = snapshot();
    expect_exit(2, "apply -d mlx5_0,mlx5_9");
    expect_in(err, "no RDMA device 'mlx5_9'; this host has mlx5_0:1 (eth0), mlx5_1:1 (eth1)");
    static const char *const lines[] = {
        "apply -d ,",          "apply -d auto",     "apply -d ../net/eth0",
        "apply -d mlx5_0:2",   "apply -d mlx5_*",   "apply -d mlx5_0 --all",
        "apply mlx5_0",        "aply --all",        "apply --hotplug",
        "uninstall -d mlx5_0", "apply --installed", "apply --all --set tos=300",
    };
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        expect_exit(2, lines[i]);
    expect_unchanged(before);
}

Test(choose, choose__takes_a_device_that_is_down)
{
    put(MLX5_1 "/ports/1/state", "1: DOWN\n");
    erase(MLX5_1 "/ports/1/gid_attrs");
    expect_exit(0, "apply -d mlx5_1");
    cr_assert_eq(sim_link_open("eth1")->pfc.pfc_en, 8);
    cr_assert_eq(logged("eth0"), 0);
}

Test(choose, choose__takes_every_rail)
{
    configure("rails = eth1\n");
    expect_exit(0, "plan --json");
    expect_step("eth0", "pfc", "wanted", "(no step)");
    expect_step("eth1", "pfc", "wanted", "3");
    static const char *const both[] = {"plan --json --set rails=mlx5_0,eth1",
                                       "plan --json --set rails=all"};
    for (size_t i = 0; i < COUNT_OF(both); i++) {
        expect_exit(0, both[i]);
        expect_step("eth0", "pfc", "wanted", "3");
        expect_step("eth1", "pfc", "wanted", "3");
    }
    expect_exit(2, "plan --set rails=mlx5_0,mlx5_9");
    expect_in(err, "'mlx5_9'");
}

Test(choose, choose__a_flag_keeps_the_devices_own_profile)
{
    configure("tos = 66\n[a]\ndevice = mlx5_0\ntos = 162\n[far]\ndevice = mlx5_7\n");
    expect_exit(0, "plan -d mlx5_0 --json");
    expect_step("eth0", "pfc", "wanted", "5");
    expect_step("eth1", "pfc", "wanted", "(no step)");
    expect_exit(0, "--json --all plan");
    expect_step("eth0", "pfc", "wanted", "5");
    expect_step("eth1", "pfc", "wanted", "2");
    expect_exit(0, "plan --set netdev=eth0 --json");
    expect_step("eth0", "pfc", "wanted", "5");
    expect_exit(0, "plan -d mlx5_0 --tclass 130 --json");
    expect_step("eth0", "pfc", "wanted", "4");
    expect_exit(2, "plan");
    expect_in(err, "[far]: there is no RDMA device 'mlx5_7'");
}

Test(choose, choose__a_global_section_is_what_programs_send)
{
    configure("[DEFAULT]\ndevice = mlx5_0\ntos = 136\n");
    expect_exit(0, "apply");
    cr_assert_eq(sim_link_open("eth0")->pfc.pfc_en, 1 << 4);
    expect_not_in(err, "no profile");
    configure("[verve]\ndevice = mlx5_0\ntos = 136\n");
    expect_exit(0, "check");
    expect_in(err, "programs that load no profile send tos 106");
}

Test(choose, check_classes__refuses_a_dscp_typed_as_tos)
{
    static const char *const lines[] = {"plan",    "apply",  "check",
                                        "install", "switch", "doroce -t 26"};
    configure("device = mlx5_0\ntos = 26\n");
    char *before = snapshot();
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        expect_exit(2, lines[i]);
        expect_in(err, "dscp = 26, which is tos = 106");
    }
    expect_exit(2, "apply --tclass 104 --set dscp=34");
    expect_in(err, "disagree");
    expect_unchanged(before);
    expect_exit(0, "apply --set roce_mode=lossy");
    expect_exit(0, "apply --tclass 0");
    expect_in(err, "PFC pauses all other traffic");
    expect_exit(0, "restore");
}
