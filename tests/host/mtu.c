#include "fixture.h"

HOST_SUITE(mtu);

#define IPV4 "0000:0000:0000:0000:0000:ffff:c633:6409\n"

/* `list` is as in "eth0=1500 eth0.7=9000". */
static void each_mtu(const char *list, bool set)
{
    char name[16];
    for (int used = 0; sscanf(list, " %15[^=]=%n", name, &used) == 1;) {
        int mtu = (int)strtol(list + used, (char **)&list, 10);
        if (set)
            sim_link_open(name)->mtu = mtu;
        cr_assert_eq(sim_link_open(name)->mtu, mtu, "%s has %d:\n%s", name,
                     sim_link_open(name)->mtu, out);
    }
}

#define set_mtus(list)    each_mtu(list, true)
#define expect_mtus(list) each_mtu(list, false)

static void add_vlans(void)
{
    host_stack("eth0.100", "eth0");
    host_stack("eth0.200", "eth0");
    host_stack("mv0", "eth0.100");
}

Test(mtu, desire_mtu__raises_the_way_to_the_address_in_use_and_no_other)
{
    static const char *const ways[] = {"netdev = mv0\n", "subnet = 198.51.100.0/24\n",
                                       "device = mlx5_0\ngid_index = 5\n", "device = mlx5_0\n"};
    add_vlans();
    put("/sim/addresses", "mv0 198.51.100.9\n");
    erase(MLX5_0 "/ports/1/gid_attrs/types/3");
    host_set_gid("mlx5_0", 5, IPV4, "RoCE v2\n", "mv0\n");
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        configure(ways[i]);
        expect_exit(0, "apply --set link_mtu=4200");
        expect_mtus("eth0=4200 eth0.100=4200 mv0=4200 eth0.200=1500");
        expect_in(err, "eth0.200 keeps MTU 1500");
        set_mtus("mv0=1500");
        expect_exit(1, "check --set link_mtu=4200 --json");
        expect_step("mv0", "mtu", "status", "differs");
        expect_exit(0, "restore");
        expect_mtus("eth0=1500 eth0.100=1500 mv0=1500 eth0.200=1500");
    }
}

Test(mtu, restore__brings_back_all_that_the_kernel_lowered)
{
    add_vlans();
    set_mtus("eth0=9000 eth0.100=9000 mv0=8000 eth0.200=9000");
    char *before = snapshot();
    expect_exit(0, "apply --set netdev=eth0.100 --set link_mtu=4200 --json");
    expect_mtus("eth0=4200 eth0.100=4200 mv0=4200 eth0.200=4200");
    expect_step("eth0.200", "mtu", "status", "changed");
    expect_exit(0, "restore");
    expect_unchanged(before);
}

Test(mtu, restore__writes_parents_first_whatever_was_saved_first)
{
    add_vlans();
    set_mtus("eth0=9000 eth0.100=8000");
    expect_exit(0, "apply --set netdev=eth0.100 --set link_mtu=9000");
    expect_exit(0, "apply --set netdev=eth0.100 --set link_mtu=4200");
    expect_exit(0, "restore");
    expect_mtus("eth0=9000 eth0.100=8000");
}

Test(mtu, desire_mtu__sets_a_bond_through_any_member_and_checks_them_all)
{
    host_stack("bond0", "eth0");
    host_stack("bond0", "eth1");
    host_stack("roce", "bond0");
    configure("netdev = roce\nlink_mtu = 9000\n");
    expect_exit(0, "apply");
    expect_mtus("bond0=9000 eth0=9000 eth1=9000 roce=9000");
    set_mtus("eth1=1500");
    expect_exit(1, "check --json");
    expect_step("eth1", "mtu", "status", "differs");
    expect_exit(0, "apply");
    expect_exit(0, "restore");
    expect_mtus("bond0=1500 eth0=1500 eth1=1500 roce=1500");
}

Test(mtu, restore__brings_back_a_member_that_differed_from_its_bond)
{
    host_stack("bond0", "eth0");
    host_stack("bond0", "eth1");
    set_mtus("eth1=9000");
    expect_exit(0, "apply -d mlx5_0 --set link_mtu=9000");
    expect_exit(0, "restore");
    expect_mtus("bond0=1500 eth0=1500 eth1=9000");
}

Test(mtu, restore__forgets_a_vlan_that_was_deleted)
{
    host_stack("eth0.100", "eth0");
    expect_exit(0, "apply --set netdev=eth0.100 --set link_mtu=4200");
    erase("/sys/class/net/eth0.100");
    erase("/sys/class/net/eth0/upper_eth0.100");
    expect_exit(0, "restore");
    expect_mtus("eth0=1500");
    expect_file(SAVED, "(absent)");
}
