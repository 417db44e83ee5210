#include "verbs/device/made_up.h"

#include <ifaddrs.h>
#include <netpacket/packet.h>
#include <stdlib.h>

TestSuite(netdev, .fini = made_up_down);

/* net1 has the MAC address 02:00:00:00:00:07 and 10.0.0.5, under a label. */
static const struct ifaddrs *interfaces(void)
{
    static struct sockaddr_ll mac = {
        .sll_family = AF_PACKET, .sll_halen = 6, .sll_addr = {2, 0, 0, 0, 0, 7}};
    static struct sockaddr_in ip = {.sin_family = AF_INET};
    static struct ifaddrs list[] = {
        {.ifa_next = &list[1], .ifa_name = "tun0"},
        {.ifa_next = &list[2], .ifa_name = "net1", .ifa_addr = (struct sockaddr *)&mac},
        {.ifa_name = "net1:a", .ifa_addr = (struct sockaddr *)&ip},
    };
    ip.sin_addr.s_addr = htonl(0x0a000005);
    return list;
}

static bool is_own(const char *address, const char *netdev)
{
    struct surveyed_gid gid = {.address = address_of(address)};
    survey_place_gid(&gid, netdev, interfaces());
    cr_expect_str_eq(gid.netdev, gid.foreign ? "" : netdev);
    return !gid.foreign;
}

Test(netdev, survey_place_gid__does_not_trust_the_interface_number)
{
    cr_expect(is_own("10.0.0.5", "net1"));
    cr_expect(is_own("fe80::ff:fe00:7", "net1"));
    cr_expect_not(is_own("10.0.0.7", "net1"));
    cr_expect_not(is_own("fe80::ff:fe00:8", "net1"));
    cr_expect_not(is_own("10.0.0.5", "tun0"));
    cr_expect_not(is_own("10.0.0.5", NULL));
}

Test(netdev, survey_netdev_mtu__of_the_interface_or_one_above_it)
{
    struct surveyed_port *port = add_port("irdma0", 1, PORT_ROCE, IBV_PORT_ACTIVE);
    cr_expect_eq(survey_netdev_mtu(port, "eth0"), 0);
    write_sysfs(port, "device/net/eth0/mtu", "4096");
    write_sysfs(port, "device/net/eth0/upper_eth0.7/mtu", "1500");
    cr_expect_eq(survey_netdev_mtu(port, "eth0"), 4096);
    cr_expect_eq(survey_netdev_mtu(port, "eth0.7"), 1500);
    cr_expect_eq(survey_netdev_mtu(port, "bond0.7"), 4096);
}

Test(netdev, survey_ipoib__finds_the_interfaces_of_this_port_only)
{
    struct surveyed_port *port = add_port("mlx4_0", 1, PORT_INFINIBAND, IBV_PORT_ACTIVE);
    write_sysfs(port, "device/net/net1/dev_port", "1");
    write_sysfs(port, "device/net/net1/pkey", "0x8002");
    cr_assert_eq(survey_ipoib(port, interfaces()), 0);
    cr_expect_eq(port->ipoib_count, 0);

    port->number = 2;
    cr_assert_eq(survey_ipoib(port, interfaces()), 0);
    cr_assert_eq(port->ipoib_count, 2);
    struct in6_addr address = address_of("10.0.0.5");
    cr_expect(IN6_ARE_ADDR_EQUAL(&port->ipoib[1].address, &address));
    cr_expect(port->ipoib[1].pkey == 0x8002 && strcmp(port->ipoib[1].netdev, "net1") == 0);
    free(port->ipoib);
}
