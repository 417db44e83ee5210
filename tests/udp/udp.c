/* What the UDP link puts on the wire, as a plain socket on loopback sees it. */
#include "link/harness.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define PORT_OFFSET 2 /* in the link's address */

struct header {
    int tos, hop_limit;
    char source[IP_TEXT_SIZE];
};

static void open_udp(void)
{
    harness_init();
    assert_ok(end_open(&near, VERVE_TRANSPORT_UDP));
    assert_ok(end_open(&far, VERVE_TRANSPORT_UDP));
}

TestSuite(udp, .init = open_udp, .fini = close_all);

static void use_addresses(const char *local, const char *peer)
{
    inet_pton(AF_INET6, local, &options.local_ip.sin6_addr);
    inet_pton(AF_INET6, peer, &options.peer_ip.sin6_addr);
}

/* Returns a socket at the peer's address, to which the new path in *owner leads. */
static int connect_to_socket(struct owner **owner)
{
    int fd = socket(AF_INET6, SOCK_DGRAM, 0);
    struct sockaddr_in6 address = options.peer_ip;
    socklen_t len = sizeof(address);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, len))
        cr_skip_test("no IPv6 on loopback");
    cr_assert_eq(getsockname(fd, (struct sockaddr *)&address, &len), 0);
    int on = 1;
    setsockopt(fd, IPPROTO_IP, IP_RECVTOS, &on, sizeof(on));
    setsockopt(fd, IPPROTO_IP, IP_RECVTTL, &on, sizeof(on));
    setsockopt(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, &on, sizeof(on));
    setsockopt(fd, IPPROTO_IPV6, IPV6_RECVHOPLIMIT, &on, sizeof(on));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 10},
               sizeof(struct timeval));

    *owner = owner_new(&near);
    assert_ok(owner_open_path(*owner));
    struct owner peer = **owner;
    memcpy(&peer.address.bytes[PORT_OFFSET], &address.sin6_port, sizeof(address.sin6_port));
    assert_ok(owner_connect(*owner, &peer));
    return fd;
}

static struct header read_header(int fd, size_t expected_len)
{
    char data[2 * LINK_MTU_MAX];
    struct cmsghdr control[8];
    struct sockaddr_in6 from;
    struct iovec vector = {data, sizeof(data)};
    struct msghdr message = {&from, sizeof(from), &vector, 1, control, sizeof(control), 0};
    cr_assert_eq(recvmsg(fd, &message, 0), (ssize_t)expected_len);

    struct header header = {-1, -1, ""};
    ip_format(&from.sin6_addr, header.source);
    for (struct cmsghdr *item = CMSG_FIRSTHDR(&message); item; item = CMSG_NXTHDR(&message, item)) {
        if (item->cmsg_type == IP_TOS)
            header.tos = *CMSG_DATA(item);
        else
            memcpy(item->cmsg_type == IPV6_TCLASS ? &header.tos : &header.hop_limit,
                   CMSG_DATA(item), sizeof(int));
    }
    return header;
}

/* Alone and then in a run, which take different system calls. */
static void expect_on_the_wire(uint8_t tos, uint8_t hop_limit, const char *source)
{
    options.tos = tos;
    options.hop_limit = hop_limit;
    struct owner *owner;
    int fd = connect_to_socket(&owner);
    for (int count = 1; count <= 3; count += 2) {
        for (int i = 0; i < count; i++)
            queue_packet(owner, 500);
        pump();
        for (int i = 0; i < count; i++) {
            struct header header = read_header(fd, 500);
            cr_assert(header.tos == tos && header.hop_limit == hop_limit);
            cr_assert_str_eq(header.source, source);
        }
    }
    close(fd);
}

Test(udp, send__each_path_has_its_class_and_source_on_ipv4)
{
    expect_on_the_wire(106, 64, "127.0.0.1");
    expect_on_the_wire(160, 9, "127.0.0.1");
    use_addresses("::ffff:127.0.0.5", "::ffff:127.0.0.1");
    expect_on_the_wire(106, 64, "127.0.0.5");
}

Test(udp, send__each_path_has_its_class_on_ipv6)
{
    use_addresses("::1", "::1");
    expect_on_the_wire(106, 33, "::1");
    expect_on_the_wire(160, 9, "::1");
}

Test(udp, poll__reports_congestion_marks)
{
    options.tos = 107;
    exchange(connect_ends(), 32);
    cr_assert_eq(far.marked, 1);
    use_addresses("::1", "::1");
    if (owner_open_path(owner_new(&near)))
        cr_skip_test("no IPv6 on loopback");
    exchange(connect_ends(), 32);
    cr_assert_eq(far.marked, 2);
}

Test(udp, udp_link_open__names_a_port_in_use)
{
    struct owner *owner = connect_ends().near;
    memcpy(&link_options.udp_port, &owner->address.bytes[PORT_OFFSET], sizeof(uint16_t));
    link_options.udp_port = ntohs(link_options.udp_port);
    struct end third;
    cr_assert_eq(end_open(&third, VERVE_TRANSPORT_UDP), -EADDRINUSE);
    assert_contains(verve_errmsg(), "cannot bind UDP port");
}

static void set_loopback(unsigned long what, struct ifreq change)
{
    strcpy(change.ifr_name, "lo"); /* NOLINT(clang-analyzer-security.insecureAPI.strcpy) */
    cr_assert_eq(ioctl(near.link->fd, what, &change), 0);
}

Test(udp, send__follows_the_route_and_survives_its_errors)
{
    close_all();
    if (unshare(CLONE_NEWNET))
        cr_skip_test("cannot make a network namespace");
    open_udp();
    set_loopback(SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP});
    set_loopback(SIOCSIFMTU, (struct ifreq){.ifr_mtu = 1500});
    struct connection connection = connect_ends();
    cr_assert_eq(connection.near->path->mtu, 1472);

    set_loopback(SIOCSIFFLAGS, (struct ifreq){.ifr_flags = 0});
    for (int i = 0; i < 200; i++)
        queue_packet(connection.near, 100 + i % 2);
    pump();
    set_loopback(SIOCSIFFLAGS, (struct ifreq){.ifr_flags = IFF_UP});
    exchange(connection, 1472);

    set_loopback(SIOCSIFMTU, (struct ifreq){.ifr_mtu = 1400});
    queue_packet(connection.near, 1472);
    pump_until(connection.near->failures);
    cr_assert_eq(connection.near->error, -EMSGSIZE);
    cr_assert_eq(far.received, 1);
    cr_assert_eq(connect_ends().near->path->mtu, 1368);
}
