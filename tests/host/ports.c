#include "host/ports.h"
#include "fixture.h"

HOST_SUITE(ports);

Test(ports, ports_each__by_vlan_subnet_and_index)
{
    host_add_netdev("eth1.7", NULL, NULL);
    put_link("/sys/class/net/eth1.7/lower_eth1", "/sys/class/net/eth1");
    put("/sim/addresses", "eth0 192.0.2.1\neth1.7:a 198.51.100.9\n");
    put(MLX5_0 "/ports/1/state", "1: DOWN\n");
    static const char *const lines[] = {"plan --json --set netdev=eth1.7",
                                        "plan --json --set subnet=198.51.100.0/24",
                                        "plan --json --set port_index=0"};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        expect_exit(0, lines[i]);
        expect_step("eth1", "pfc", "status", "differs");
        expect_step("eth0", "pfc", "status", "(no step)");
    }
}

Test(ports, ports_each__takes_every_ethernet_port)
{
    host_add_nic("mlx4_0", "eth4", "0000:5e:00.0", "mlx4_core");
    put("/sys/class/infiniband/mlx4_0/ports/1/link_layer", "InfiniBand\n");
    for (int port = 2; port <= 3; port++) {
        const char *netdev = port == 2 ? "eth5" : "eth6";
        host_add_netdev(netdev, "0000:5e:00.0", "mlx4_core");
        host_add_port("mlx4_0", port, netdev);
    }
    expect_exit(0, "apply -d mlx4_0 --set force_tclass=yes");
    expect_in(err, "mlx4_0:1 is not a RoCE port");
    cr_assert(!sim_link_open("eth4")->pfc.pfc_en && sim_link_open("eth5")->pfc.pfc_en &&
              sim_link_open("eth6")->pfc.pfc_en);
    expect_file("/sys/class/infiniband/mlx4_0/tc/3/traffic_class", "Global tclass=106\n");
    cr_assert_eq(logged("run mst"), 0, "only mlx5 has the registers");
    expect_exit(2, "apply -d mlx4_0:1");
    expect_exit(0, "plan -d mlx4_0 -i 3 --json");
    expect_step("eth5", "pfc", "status", "(no step)");
}

Test(ports, find_netdev__passes_over_representors)
{
    erase(MLX5_0 "/ports/1/gid_attrs");
    host_add_port("mlx5_0", 2, NULL);
    put("/sys/class/net/eth0/phys_port_name", "p0\n");
    host_add_netdev("a0", "0000:3b:00.0", "mlx5_core");
    host_add_netdev("a1", "0000:3b:00.0", "mlx5_core");
    put("/sys/class/net/a0/phys_port_name", "pf0vf0\n");
    put("/sys/class/net/a1/phys_port_name", "pf0sf1\n");
    expect_exit(0, "apply -d mlx5_0");
    cr_assert(sim_link_open("eth0")->pfc.pfc_en && !sim_link_open("a0")->pfc.pfc_en);
}

Test(ports, apply__fails_for_a_port_without_an_interface)
{
    erase(MLX5_0 "/ports/1/gid_attrs");
    erase("/sys/class/net/eth0");
    expect_exit(1, "apply --all --json");
    expect_step("mlx5_0:1", "port", "status", "failed");
    expect_step("eth1", "pfc", "status", "changed");
}

static void make_bond(void)
{
    host_stack("bond0", "eth0");
    host_stack("bond0", "eth1");
    put(MLX5_0 "/ports/1/gid_attrs/ndevs/0", "bond0\n");
}

Test(ports, port_each_link__sets_every_member_of_a_lag)
{
    make_bond();
    erase(MLX5_1);
    erase(PCI1 "/infiniband");
    expect_exit(0, "apply --set netdev=bond0 --set link_mtu=9000");
    cr_assert(sim_link_open("eth0")->pfc.pfc_en == 8 && sim_link_open("eth1")->pfc.pfc_en == 8);
    cr_assert_eq(sim_link_open("bond0")->mtu, 9000);
    expect_file(PCI1 "/sim/roce_tx_window_en", "1\n");
}

Test(ports, port_each_link__leaves_a_member_of_another_device)
{
    make_bond();
    expect_exit(0, "apply -d mlx5_0");
    cr_assert(sim_link_open("eth0")->pfc.pfc_en == 8 && !sim_link_open("eth1")->pfc.pfc_en);
}

Test(ports, apply__leaves_the_registers_of_a_virtual_function)
{
    put_link(PCI1 "/physfn", PCI0);
    sim_link_open("eth1")->no_dcb = sim_link_open("eth1")->no_pause = true;
    expect_exit(0, "apply -d mlx5_1 --json");
    expect_in(step("eth1", "tx_window", "note"), "virtual function");
    expect_step("eth1", "global_pause", "status", "unsupported");
    expect_step("mlx5_1:1", "cm_tos", "status", "changed");
    cr_assert_eq(logged("run mst"), 0);
}

Test(ports, roce_mtu__fits_the_link)
{
    cr_assert(roce_mtu(1500) == 1024 && roce_mtu(4191) == 2048 && roce_mtu(4192) == 4096);
    expect_exit(0, "plan -d mlx5_0 --set link_mtu=4191");
    expect_in(out, "carry 2048 bytes");
}
