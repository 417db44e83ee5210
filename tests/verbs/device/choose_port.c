#include "verbs/device/made_up.h"

TestSuite(four_nics, .init = add_four_nics);

Test(four_nics, choose_nic__by_device)
{
    ask_device("mlx5_3");
    cr_expect_str_eq(chosen(), "mlx5_3:1 gid 3");
    cr_expect_str_eq(selection.choice.netdev, "eth3");
    ask_device("MLX5_0");
    cr_expect_str_eq(chosen(), "mlx5_0:1 gid 3");
}

Test(four_nics, choose_nic__by_port_index_counts_active_ports)
{
    ask_port_index(0);
    cr_expect_str_eq(chosen(), "mlx5_0:1 gid 3");
    ask_port_index(1);
    cr_expect_str_eq(chosen(), "mlx5_3:1 gid 3");
    ask_port_index(2);
    expect_refusal(-ENODEV, "no active port has port_index 2");
}

Test(four_nics, choose_nic__with_no_choice_refuses_with_the_list)
{
    expect_refusal(-EINVAL, "mlx5_0:1 (active, port_index 0, eth0 203.0.113.5), "
                            "mlx5_3:1 (active, port_index 1, eth3 10.3.0.5), "
                            "mlx5_1:1 (down, eth1), mlx5_2:1 (down, eth2)");
    host.ports[0].attr.state = IBV_PORT_DOWN;
    cr_expect_str_eq(chosen(), "mlx5_3:1 gid 3");
    host.ports[3].attr.state = IBV_PORT_DOWN;
    expect_refusal(-ENETDOWN, "no RDMA port is active");
}

Test(four_nics, choose_nic__never_falls_back_from_a_wrong_or_down_nic)
{
    ask_device("mlx5_4");
    expect_refusal(-ENODEV, "no RDMA device 'mlx5_4'. The ports are mlx5_0:1");
    ask_device("mlx5_1");
    expect_refusal(-ENETDOWN, "mlx5_1:1 is not active (down)");
    ask_device("mlx5_3");
    request.port = 2;
    expect_refusal(-ENODEV, "mlx5_3 has no port 2. The ports are");
}

Test(four_nics, choose_nic__by_netdev)
{
    add_gid(&host.ports[3], 4, "10.100.0.5", V1, "eth3.100");
    add_gid(&host.ports[3], 5, "10.100.0.5", V2, "eth3.100");
    ask_netdev("eth3");
    cr_expect_str_eq(chosen(), "mlx5_3:1 gid 3");
    ask_netdev("eth3.100");
    cr_expect_str_eq(chosen(), "mlx5_3:1 gid 5");
    ask_netdev("eth2");
    expect_refusal(-ENETDOWN, "mlx5_2:1");
    ask_netdev("eth9");
    expect_refusal(-ENODEV, "'eth9'");
}

Test(four_nics, choose_nic__by_subnet)
{
    add_gid(&host.ports[0], 4, "fd00::5", V2, "eth0");
    add_gid(&host.ports[0], 5, "10.9.0.5", V2, NULL);
    ask_subnet("10.0.0.0/8");
    cr_expect_str_eq(chosen(), "mlx5_3:1 gid 3");
    ask_subnet("fd00::/16");
    cr_expect_str_eq(chosen(), "mlx5_0:1 gid 4");
    ask_subnet("10.9.0.0/16");
    expect_refusal(-ENODEV, "subnet = 10.9.0.0/16");
    ask_subnet("0.0.0.0/0");
    expect_refusal(-EINVAL, "2 active ports fit");
}

Test(four_nics, choose_nic__keys_of_one_layer_must_agree)
{
    ask_device("mlx5_3");
    ask_port_index(1);
    cr_expect_str_eq(chosen(), "mlx5_3:1 gid 3");
    ask_port_index(0);
    expect_refusal(-EINVAL, "device = mlx5_3, port_index = 0 disagree");
    ask_netdev("eth0");
    expect_refusal(-EINVAL, "device = mlx5_3, netdev = eth0 disagree");
}

Test(ports, choose_nic__without_any_device)
{
    ask_device("mlx5_0");
    expect_refusal(-ENODEV, "no RDMA device for device = mlx5_0");
}

Test(ports, choose_nic__on_a_device_with_two_ports)
{
    struct surveyed_port *first = add_connectx("mlx4_0", 1, IBV_PORT_ACTIVE, "eth0", "10.0.0.1");
    add_connectx("mlx4_0", 2, IBV_PORT_ACTIVE, "eth1", "10.1.0.1");
    ask_device("mlx4_0");
    expect_refusal(-EINVAL, "as in device = mlx4_0:1");
    request.port = 2;
    cr_expect_str_eq(chosen(), "mlx4_0:2 gid 3");
    request.port = 0;
    first->attr.state = IBV_PORT_DOWN;
    cr_expect_str_eq(chosen(), "mlx4_0:2 gid 3");
}

Test(ports, choose_nic__a_device_that_cannot_be_opened_blocks_no_other)
{
    add_port("mlx5_0", 1, PORT_UNKNOWN, IBV_PORT_ACTIVE)->error = EACCES;
    add_connectx("mlx5_1", 1, IBV_PORT_ACTIVE, "eth1", "10.1.0.1");
    ask_port_index(1);
    cr_expect_str_eq(chosen(), "mlx5_1:1 gid 3");
    ask_device("mlx5_1");
    cr_expect_str_eq(chosen(), "mlx5_1:1 gid 3");
    ask_device("mlx5_0");
    expect_refusal(-EACCES, "cannot open mlx5_0: Permission denied");
    request.port = 2;
    expect_refusal(-EACCES, "cannot open mlx5_0");
}

Test(ports, choose_nic__refuses_iwarp)
{
    add_port("irdma0", 1, PORT_IWARP, IBV_PORT_ACTIVE);
    expect_refusal(-EOPNOTSUPP, "irdma0 speaks iWARP");
}

Test(ports, choose_nic__refuses_efa_however_many_and_looks_past_it)
{
    add_port("efa_0", 1, PORT_EFA, IBV_PORT_ACTIVE);
    add_port("efa_1", 1, PORT_EFA, IBV_PORT_ACTIVE);
    expect_refusal(-EOPNOTSUPP, "efa_0 is an Elastic Fabric Adapter");
    add_connectx("mlx5_0", 1, IBV_PORT_ACTIVE, "eth0", "10.0.0.1");
    cr_expect_str_eq(chosen(), "mlx5_0:1 gid 3");
    ask_device("efa_1");
    expect_refusal(-EOPNOTSUPP, "set transports = udp");
}

Test(ports, choose_nic__refuses_a_port_without_a_subnet_manager)
{
    add_port("mlx5_0", 1, PORT_INFINIBAND, IBV_PORT_INIT)->attr.phys_state = 5;
    expect_refusal(-ENETDOWN, "subnet manager");
}

Test(ports, choose_nic__takes_any_speed_and_width)
{
    static const uint8_t speeds[] = {64, 128, 0, 255};
    struct surveyed_port *port = add_connectx("mlx5_0", 1, IBV_PORT_ACTIVE, "eth0", "10.0.0.1");
    port->attr.active_width = 16;
    for (size_t i = 0; i < COUNT_OF(speeds); i++) {
        port->attr.active_speed = speeds[i];
        cr_expect_str_eq(chosen(), "mlx5_0:1 gid 3");
    }
}
