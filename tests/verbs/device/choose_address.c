#include "verbs/device/made_up.h"

static struct surveyed_port *port;

static void add_roce_port(void)
{
    port = add_port("nic", 1, PORT_ROCE, IBV_PORT_ACTIVE);
}

TestSuite(roce, .init = add_roce_port);

Test(roce, choose_address__each_better_gid_takes_over)
{
    expect_refusal(-EADDRNOTAVAIL, "nic:1 has no GID");
    add_gid(port, 0, "10.9.0.1", V2, NULL);
    cr_expect_str_eq(chosen(), "nic:1 gid 0");
    add_gid(port, 1, "fe80::1", V1, "eth0");
    cr_expect_str_eq(chosen(), "nic:1 gid 1");
    add_gid(port, 2, "10.0.0.1", V1, "eth0");
    cr_expect_str_eq(chosen(), "nic:1 gid 2");
    cr_expect(selection.choice.roce_v1);
    add_gid(port, 3, "169.254.0.1", V2, "eth0");
    cr_expect_str_eq(chosen(), "nic:1 gid 3");
    add_gid(port, 4, "fd00::1", V2, "eth0");
    cr_expect_str_eq(chosen(), "nic:1 gid 4");
    add_gid(port, 255, "10.0.0.1", V2, "eth0");
    cr_expect_str_eq(chosen(), "nic:1 gid 255");
    cr_expect(!selection.choice.roce_v1 && selection.choice.ethernet);
}

Test(roce, choose_address__in_a_table_with_holes)
{
    add_gid(port, 6, "10.0.0.1", V1, "net1");
    add_gid(port, 7, "10.0.0.1", V2, "net1");
    add_gid(port, 8, "fe80::1", V1, "net1");
    add_gid(port, 9, "fe80::1", V2, "net1");
    cr_expect_str_eq(chosen(), "nic:1 gid 7");
    request.gid_index = 8;
    cr_expect_str_eq(chosen(), "nic:1 gid 8");
    request.gid_index = 3;
    expect_refusal(-EADDRNOTAVAIL,
                   "no GID at index 3; set gid_index to auto or one of 6 (10.0.0.1, "
                   "RoCE v1, net1), 7 (10.0.0.1, RoCE v2, net1), 8 (");
}

Test(roce, choose_address__between_other_containers)
{
    add_gid(port, 3, "10.0.0.3", V2, NULL);
    add_gid(port, 5, "10.0.0.5", V2, "net1");
    add_gid(port, 7, "10.0.0.7", V2, NULL);
    cr_expect_str_eq(chosen(), "nic:1 gid 5");
    ask_subnet("10.0.0.0/24");
    cr_expect_str_eq(chosen(), "nic:1 gid 5");
}

Test(roce, choose_address__each_nic_finds_its_own_index)
{
    add_gid(port, 3, "10.0.0.1", V2, "eth0");
    add_gid(add_port("other", 1, PORT_ROCE, IBV_PORT_ACTIVE), 6, "10.1.0.1", V2, "eth1");
    ask_device("nic");
    cr_expect_str_eq(chosen(), "nic:1 gid 3");
    ask_device("other");
    cr_expect_str_eq(chosen(), "other:1 gid 6");
}

Test(roce, choose_address__gid_index_must_agree_with_netdev)
{
    add_gid(port, 1, "10.0.0.1", V2, "eth0");
    add_gid(port, 2, "10.1.0.1", V2, "eth0.7");
    ask_netdev("eth0.7");
    request.gid_index = 1;
    expect_refusal(-EINVAL, "gid_index = 1 disagrees with netdev = eth0.7");
}

Test(roce, choose_address__keeps_the_current_gid_unless_another_is_better)
{
    add_gid(port, 0, "fe80::1", V2, "eth0");
    add_gid(port, 1, "10.0.0.1", V2, "eth0");
    struct surveyed_gid *current = add_gid(port, 2, "10.0.0.2", V2, "eth0");
    cr_assert_eq(choose_nic(&host, &request, &current->address, &selection), 0);
    cr_expect_eq(selection.choice.gid_index, 2);
    cr_assert_eq(choose_nic(&host, &request, &port->gids[0].address, &selection), 0);
    cr_expect_eq(selection.choice.gid_index, 1);
}

Test(roce, choose_mtu__leaves_room_for_the_headers)
{
    static const uint32_t cases[][2] = {{0, 4096},    {9000, 4096}, {4192, 4096}, {4191, 2048},
                                        {4096, 2048}, {1500, 1024}, {1024, 512},  {68, 256}};
    struct surveyed_gid *gid = add_gid(port, 0, "10.0.0.1", V2, "eth0");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gid->netdev_mtu = cases[i][0];
        cr_expect_eq(choose_mtu(port, gid), cases[i][1], "interface MTU %u", cases[i][0]);
    }
    port->attr.active_mtu = IBV_MTU_1024;
    gid->netdev_mtu = 9000;
    cr_expect_eq(choose_mtu(port, gid), 1024);
}

Test(roce, choose_address__has_no_lid_and_one_partition)
{
    add_gid(port, 0, "10.0.0.1", V2, "eth0");
    port->attr.lid = 1;
    port->numa_node = 1;
    port->forced_class = 106;
    cr_assert_str_eq(chosen(), "nic:1 gid 0");
    const struct nic_choice *choice = &selection.choice;
    cr_expect(choice->lid == 0 && choice->pkey == 0xffff && choice->pkey_index == 0);
    cr_expect(choice->numa_node == 1 && choice->forced_class == 106);
    request.pkey = 0x8001;
    expect_refusal(-EADDRNOTAVAIL, "RoCE, which has no partition 0x8001");
}

static void add_infiniband_port(void)
{
    static uint16_t pkeys[] = {0x7fff, 0x8000, 0x0002, 0x8001, 0x8002, 0};
    port = add_port("nic", 1, PORT_INFINIBAND, IBV_PORT_ACTIVE);
    port->attr.lid = 17;
    port->pkeys = pkeys;
    port->pkey_count = COUNT_OF(pkeys);
    add_gid(port, 0, "fe80::2:c903:0:1", IBV_GID_TYPE_IB, "");
    add_gid(port, 1, "fec0::2:c903:0:2", IBV_GID_TYPE_IB, "");
}

TestSuite(infiniband, .init = add_infiniband_port);

Test(infiniband, choose_address__gives_the_lid_and_the_first_full_member)
{
    const struct nic_choice *choice = &selection.choice;
    cr_assert_str_eq(chosen(), "nic:1 gid 0");
    cr_expect(!choice->ethernet && !choice->roce_v1 && !choice->grh_required && choice->lid == 17);
    cr_expect(choice->pkey == 0x8001 && choice->pkey_index == 3);
    port->attr.flags = IBV_QPF_GRH_REQUIRED;
    cr_assert_str_eq(chosen(), "nic:1 gid 0");
    cr_expect(choice->grh_required);
    port->pkey_count = 3;
    expect_refusal(-EADDRNOTAVAIL, "full member of no partition");
}

Test(infiniband, choose_address__finds_a_partition_by_value)
{
    static const int cases[][2] = {{0x8002, 4}, {0x0002, 4}, {0x7fff, 0}, {0xffff, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        request.pkey = cases[i][0];
        cr_assert_str_eq(chosen(), "nic:1 gid 0");
        cr_expect_eq(selection.choice.pkey_index, cases[i][1]);
    }
    request.pkey = 0x8003;
    expect_refusal(-EADDRNOTAVAIL, "0x7fff, 0x0002, 0x8001, 0x8002");
}

Test(infiniband, choose_address__follows_an_ipoib_interface)
{
    struct surveyed_ipoib ipoib = {"ib0.8002", address_of("10.2.0.1"), 0x8002};
    port->ipoib = &ipoib;
    port->ipoib_count = 1;
    add_connectx("other", 1, IBV_PORT_ACTIVE, "eth0", "10.0.0.1");
    ask_subnet("10.2.0.0/16");
    cr_expect_str_eq(chosen(), "nic:1 gid 0");
    ask_netdev("ib0.8002");
    cr_expect_str_eq(chosen(), "nic:1 gid 0");
    cr_expect_eq(selection.choice.pkey, 0x8002);
}
