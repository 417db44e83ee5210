/* The socket and its buffers. */
#include "base/error.h"
#include "udp/internal.h"

#include <errno.h>
#include <limits.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <unistd.h>

#define DEFAULT_RING 2048 /* packets */

/* Bytes that the kernel charges to a socket for one packet of LINK_MTU_MAX. */
#define PACKET_CHARGE (2 * LINK_MTU_MAX + 512)

/* The socket is level-triggered, so there is nothing to arm. */
static void udp_arm(struct link *link)
{
    (void)link;
}

static bool udp_find_key(struct link *link, const void *base, size_t len, uint32_t *key)
{
    (void)link, (void)base, (void)len;
    *key = 0;
    return true;
}

static void udp_path_close(struct link *link, struct path *path)
{
    udp_transmit(udp_link_of(link)); /* queued runs point to the path */
    udp_path_free(udp_path_of(path));
}

static void udp_close(struct link *link)
{
    struct udp_link *udp = udp_link_of(link);
    if (link->fd >= 0)
        close(link->fd);
    pages_unmap(&udp->pages);
    pthread_mutex_destroy(&udp->class_lock);
    free(udp);
}

static const struct link_ops udp_ops = {
    .poll = udp_poll,
    .send = udp_send,
    .send_from = udp_send_from,
    .flush = udp_flush,
    .arm = udp_arm,
    .find_key = udp_find_key,
    .path_open = udp_path_open,
    .path_connect = udp_path_connect,
    .path_close = udp_path_close,
    .close = udp_close,
};

static int configure_socket(struct udp_link *udp)
{
    int fd = udp->link.fd;
    if (set_option(fd, IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO) ||
        set_option(fd, IPPROTO_IP, IP_RECVTOS, 1))
        return fail_errno("cannot configure the UDP socket for IPv4");
    if (udp->has_ipv6 && (set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, 0) ||
                          set_option(fd, IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO) ||
                          set_option(fd, IPPROTO_IPV6, IPV6_RECVTCLASS, 1)))
        return fail_errno("cannot configure the UDP socket for IPv6");

    /* Without these offloads, packets cross the kernel one by one. */
    udp->sender.can_segment = set_option(fd, IPPROTO_UDP, UDP_SEGMENT, 0) == 0;
    set_option(fd, IPPROTO_UDP, UDP_GRO, 1);
    return 0;
}

/* Returns the packets that the receive buffer holds; net.core.rmem_max caps it for most users. */
static uint32_t size_buffers(int fd, uint32_t packets)
{
    /* The kernel doubles what it is asked for. */
    int bytes = (int)MIN((uint64_t)packets * PACKET_CHARGE / 2, INT_MAX / 2);
    if (set_option(fd, SOL_SOCKET, SO_RCVBUFFORCE, bytes))
        set_option(fd, SOL_SOCKET, SO_RCVBUF, bytes);
    int send_bytes = DEFAULT_RING * PACKET_CHARGE / 2;
    if (set_option(fd, SOL_SOCKET, SO_SNDBUFFORCE, send_bytes))
        set_option(fd, SOL_SOCKET, SO_SNDBUF, send_bytes);

    socklen_t len = sizeof(bytes);
    getsockopt(fd, SOL_SOCKET, SO_RCVBUF, &bytes, &len);
    return MAX((uint32_t)bytes / PACKET_CHARGE, 1);
}

static int bind_socket(struct udp_link *udp, uint16_t port)
{
    /* The port is at the same offset in both families, and zeros mean any address. */
    union ip_endpoint local = {
        .v6 = {.sin6_family = udp->has_ipv6 ? AF_INET6 : AF_INET, .sin6_port = htons(port)}};
    socklen_t len = udp->has_ipv6 ? sizeof(local.v6) : sizeof(local.v4);
    if (bind(udp->link.fd, &local.any, len) || getsockname(udp->link.fd, &local.any, &len))
        return fail_errno("cannot bind UDP port %u", port);
    udp->port = local.v6.sin6_port;
    return 0;
}

static int open_socket(struct udp_link *udp, const struct link_options *options)
{
    int type = SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC;
    udp->link.fd = socket(AF_INET6, type, 0);
    udp->has_ipv6 = udp->link.fd >= 0;
    if (!udp->has_ipv6 && errno == EAFNOSUPPORT)
        udp->link.fd = socket(AF_INET, type, 0);
    if (udp->link.fd < 0)
        return fail_errno("cannot open a UDP socket (see ulimit -n)");

    int error = configure_socket(udp);
    if (error)
        return error;
    udp->link.receive_ring =
        size_buffers(udp->link.fd, options->receive_ring ? options->receive_ring : DEFAULT_RING);
    return bind_socket(udp, options->udp_port);
}

static int map_buffers(struct udp_link *udp, struct page_policy policy)
{
    /* No NIC reads these, and most stay untouched, so they take no hugepage unless told to. */
    if (policy.mode == HUGEPAGES_AUTO)
        policy.mode = HUGEPAGES_OFF;
    size_t slot_bytes = (size_t)UDP_SEND_SLOTS * UDP_SLOT_SIZE;
    int error = pages_map(&udp->pages, slot_bytes + UDP_RECEIVE_BUFFERS * UDP_BUFFER_SIZE, &policy);
    if (error)
        return error;
    udp->sender.slots = udp->pages.base;
    udp_receiver_init(&udp->receiver, udp->sender.slots + slot_bytes);
    udp->link.packet = udp->sender.slots;
    udp->link.page_size = udp->pages.page_size;
    return 0;
}

int udp_link_open(struct link **link, const struct link_options *options)
{
    struct udp_link *udp = calloc(1, sizeof(*udp));
    if (!udp)
        return fail(-ENOMEM, "out of memory for the UDP link");
    udp->link = (struct link){.ops = &udp_ops, .transport = VERVE_TRANSPORT_UDP, .fd = -1};
    udp->upcalls = *options->upcalls;
    udp->arg = options->arg;
    list_init(&udp->unreported);
    pthread_mutex_init(&udp->class_lock, NULL);

    int error = open_socket(udp, options);
    if (!error)
        error = map_buffers(udp, options->pages);
    if (error) {
        udp_close(&udp->link);
        return error;
    }
    *link = &udp->link;
    return 0;
}
