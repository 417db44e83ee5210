#include "fixture.h"

HOST_SUITE(install);

#define UNIT      "/etc/systemd/system/verve-roce.service"
#define HOTPLUG   "/etc/systemd/system/verve-roce@.service"
#define RULE      "/etc/udev/rules.d/90-verve-roce.rules"
#define INSTALLED "/etc/verve-roce/installed.json"

Test(install, install__replays_what_was_installed)
{
    configure("[a]\nnetdev = eth0\ntos = 162\nlink_mtu = 4200\nrttcc = yes\nnccl = yes\n"
              "reserve_hugepages = 6M\ncnp_dscp = 40\ncnp_priority = 7\n");
    expect_exit(0, "install --set roce_mode=lossless");
    cr_assert(logged("run systemctl enable verve-roce.service") && !logged("write"));
    cr_assert(logged("run udevadm control --reload"));
    expect_in(get(UNIT), "ExecStart=\":" SIM_PROGRAM "\" apply --installed\n");
    expect_in(get(HOTPLUG), " apply --installed --hotplug\n");
    expect_in(get(RULE), "SUBSYSTEM==\"infiniband\"");
    expect_exit(0, "plan --set roce_mode=lossless --json");
    char *planned = strdup(out);

    configure("device = mlx5_1\nnot a valid line\n");
    setenv("VERVE_TOS", "66", 1);
    expect_exit(0, "plan --installed --json");
    cr_assert_str_eq(out, planned);
    free(planned);
    expect_exit(0, "apply --installed");
    cr_assert(sim_link_open("eth0")->pfc.pfc_en == 1 << 5 && !sim_link_open("eth1")->pfc.pfc_en);
}

Test(install, replay__goes_on_past_an_absent_device)
{
    expect_exit(0, "install --all --set nccl=yes");
    erase(MLX5_0);
    expect_exit(0, "apply --installed --hotplug");
    cr_assert_eq(sim_link_open("eth1")->pfc.pfc_en, 8);
    expect_file(NCCL, "(absent)");
    expect_exit(1, "apply --installed --json");
    expect_step("mlx5_0:1", "port", "status", "failed");
    expect_step("nccl.conf", "nccl_tos", "status", "changed");
}

Test(install, uninstall__removes_all_and_leaves_the_nic)
{
    expect_exit(0, "apply --all");
    char *before = snapshot();
    expect_exit(0, "install --all");
    expect_exit(0, "uninstall");
    cr_assert(logged("run systemctl disable verve-roce.service") && logged("daemon-reload"));
    expect_exit(0, "uninstall");
    expect_unchanged(before);
}

Test(install, install__fails_without_systemd)
{
    erase("/usr/bin/systemctl");
    expect_exit(1, "install --all");
    erase("/run/systemd");
    expect_exit(1, "install --all");
    expect_in(err, "systemd does not run this host");
}

Test(install, install__warns_without_udev)
{
    erase("/usr/bin/udevadm");
    expect_exit(0, "install --all");
    expect_in(err, "only while udev runs");
    cr_assert(logged("run systemctl enable verve-roce.service"));
}

Test(install, install__keeps_names_out_of_the_unit)
{
    host_add_nic("a$(b)%i;c", "e$(x)*", "0000:5e:00.0", "mlx5_core");
    expect_exit(0, "install --all");
    expect_in(get(INSTALLED), "a$(b)%i;c");
    expect_not_in(get(UNIT), "$(");
    expect_not_in(get(HOTPLUG), "$(");
    expect_not_in(get(RULE), "$(");
    expect_exit(0, "apply --installed");
    cr_assert_eq(sim_link_open("e$(x)*")->pfc.pfc_en, 8);
}

Test(install, install__escapes_or_refuses_its_own_path)
{
    cr_assert_eq(run("cp", SIM_PROGRAM " a~$b%h"), 0);
    cr_assert_eq(run("./a $b%h", "install --all"), 0, "%s", err);
    expect_in(get(UNIT), "/sim/a $b%%h\" apply");
    cr_assert_eq(rename(AT("/sim/a $b%%h"), AT("/sim/a\nExecStop=b")), 0);
    cr_assert_eq(run("./a\nExecStop=b", "install --all"), 1);
    expect_not_in(get(UNIT), "ExecStop");
}

Test(install, installed_load__refuses_a_damaged_file)
{
    put(INSTALLED, "{\"version\": 1, \"ports\": [{\"device\": \"mlx5_0\", \"port\": 1, "
                   "\"excuse_missing\": false, \"config\": {\"tos\": \"300\"}}]}");
    expect_exit(2, "apply --installed");
    expect_in(err, "install again");
    cr_assert_eq(logged("write"), 0);
}
