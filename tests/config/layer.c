#include "config/rig.h"

CONFIG_SUITE(layer);

Test(layer, verve_config_load__each_layer_beats_the_one_before)
{
    static const char *const keys[] = {"slots", "window", "hop_limit", "workers", "expected_peers"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        must_set(keys[i], "10");
    setenv("VERVE_WORKERS", "13", 1);
    setenv("VERVE_EXPECTED_PEERS", "13", 1);
    must_load("window = 11\nhop_limit = 11\n[p]\nhop_limit = 12\nworkers = 12\n", "p");
    must_set("expected_peers", "14");
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        cr_expect_eq(strtoul(get(keys[i]), NULL, 10), 10 + i, "%s", keys[i]);
}

Test(layer, layer_set__a_later_layer_replaces_the_nic_and_its_port)
{
    must_load("device = mlx4_0\nib_port = 2\ngid_index = 3\n[p]\nport_index = 1\n", "p");
    cr_expect(settings->nic.by == NIC_BY_PORT_INDEX && settings->nic.port_index == 1);
    cr_expect(!settings->nic.device[0] && !settings->nic.port && settings->nic.gid_index == 3);

    must_set("device", "mlx4_0:2");
    cr_expect(settings->nic.by == NIC_BY_DEVICE && settings->nic.port == 2);
    must_set("subnet", "10.0.0.0/8");
    cr_expect(settings->nic.by == NIC_BY_SUBNET && !settings->nic.port);
    must_set("netdev", "eth1");
    cr_expect(settings->nic.by == NIC_BY_NETDEV && !settings->nic.subnet.length);
    must_set("device", "auto");
    cr_expect(settings->nic.by == NIC_BY_DEFAULT && !settings->nic.netdev[0]);
}

Test(layer, layer_set__a_port_of_its_own_holds_in_either_order)
{
    must_set("ib_port", "2");
    must_set("device", "mlx4_0");
    cr_expect_eq(settings->nic.port, 2);
    must_set("device", "mlx4_1:1");
    must_set("ib_port", "2");
    cr_expect(settings->nic.port == 2 && strcmp(settings->nic.device, "mlx4_1") == 0);
    must_set("ib_port", "auto");
    cr_expect_eq(settings->nic.port, 0);
}

Test(layer, layer_set__refuses_two_that_disagree)
{
    expect_error(load("device = a\ndevice = b\n", NULL),
                 ":2: device = b disagrees with device = a");
    expect_error(load("device = a:1\nib_port = 2\n", NULL), ":2: ib_port: port 2 disagrees");
    expect_error(load("ib_port = 2\ndevice = a:1\n", NULL), ":2: device: port 1 disagrees");
    must_load("device = a:1\nib_port = 1\ndevice = a\n", NULL);
    cr_expect_eq(settings->nic.port, 1);
}

Test(layer, layer_set__keeps_all_of_one_layer_for_nic_select_to_compare)
{
    must_load("device = mlx5_3\nport_index = 1\nnetdev = eth3\n", NULL);
    cr_expect(settings->nic.by == NIC_BY_PORT_INDEX && settings->nic.port_index == 1);
    cr_expect_str_eq(settings->nic.device, "mlx5_3");
    cr_expect_str_eq(settings->nic.netdev, "eth3");
}

Test(layer, config_read_environment__leaves_a_named_profile_its_nic)
{
    static const char file[] = "device = top\n[nic]\ndevice = own:2\n[tuning]\nslots = 8\n";
    setenv("VERVE_NETDEV", "eth9", 1);
    setenv("VERVE_IB_PORT", "1", 1);
    setenv("VERVE_TOS", "160", 1);
    must_load(file, "nic");
    cr_expect(settings->nic.by == NIC_BY_DEVICE && settings->nic.port == 2);
    cr_expect_eq(settings->session.tos, 160);
    must_load(file, "tuning");
    cr_expect(settings->nic.by == NIC_BY_NETDEV && settings->nic.port == 1);
}

Test(layer, config_read_environment__ignores_what_is_not_meant_for_it)
{
    setenv("VERVE_PORT", "tcp://10.0.0.1:7000", 1);
    setenv("VERVE_UDP_PORT", "udp://10.0.0.1:7000", 1);
    setenv("VERVE_SERVICE_HOST", "10.0.0.1", 1);
    setenv("VERVE_SLOTS", "", 1);
    must_load("slots = 8\n", NULL);
    cr_expect(settings->udp_port == 0 && settings->session.slots == 8);
}

Test(layer, config_read_environment__names_a_bad_variable)
{
    setenv("VERVE_SLOTS", "many", 1);
    expect_error(load("tos = 0\n", NULL), "VERVE_SLOTS: slots: 'many'");
    cr_expect_eq(settings->session.tos, 106);
}

Test(layer, config_read_environment__tos_and_dscp_must_agree)
{
    setenv("VERVE_DSCP", "24", 1);
    must_load("tos = 0\n", NULL);
    cr_expect_eq(settings->session.tos, 98);
    setenv("VERVE_TOS", "96", 1);
    must_load("", NULL);
    cr_expect_eq(settings->session.tos, 96);
    setenv("VERVE_TOS", "106", 1);
    expect_error(load("", NULL), "VERVE_DSCP: dscp = 24 disagrees");
}

Test(layer, layer_set__tos_and_dscp_must_agree_in_one_section)
{
    expect_error(load("tos = 104\ndscp = 34\n", NULL), ":2: dscp = 34 disagrees with tos");
    expect_error(load("[p]\ndscp = AF41\ntos = 104\n", NULL), ":3: tos = 104 disagrees with dscp");
    must_load("dscp = 26\ntos = 104\n", NULL);
    cr_expect_eq(settings->session.tos, 104);
    must_load("tos = 104\n[p]\ndscp = 34\n", "p");
    cr_expect_eq(settings->session.tos, 138);
}
