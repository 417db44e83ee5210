/* A path goes to the host at the other end of the control connection. The peer names only the
 * port, so it cannot aim our traffic at a third party. */
#include "base/error.h"
#include "base/prefix.h"
#include "udp/internal.h"

#include <errno.h>
#include <netinet/ip.h>
#include <netinet/ip6.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* In network order. */
struct udp_address {
    uint8_t transport; /* VERVE_TRANSPORT_UDP */
    uint8_t reserved;
    uint16_t port;
    uint16_t mtu;
};

struct route {
    uint32_t mtu; /* bytes of UDP payload */
    struct in6_addr source;
};

static void set_peer(struct udp_path *path, const struct sockaddr_in6 *peer)
{
    if (IN6_IS_ADDR_V4MAPPED(&peer->sin6_addr)) {
        path->peer.v4.sin_family = AF_INET;
        path->peer.v4.sin_port = peer->sin6_port;
        path->peer.v4.sin_addr.s_addr = peer->sin6_addr.s6_addr32[3];
        path->peer_len = sizeof(path->peer.v4);
    } else {
        path->peer.v6 = *peer;
        path->peer.v6.sin6_family = AF_INET6;
        path->peer_len = sizeof(path->peer.v6);
    }
}

static struct in6_addr address_of(const union ip_endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET6)
        return endpoint->v6.sin6_addr;
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), endpoint->v4.sin_addr.s_addr}};
}

static const char *peer_text(const struct udp_path *path, char text[IP_TEXT_SIZE])
{
    struct in6_addr peer = address_of(&path->peer);
    return ip_format(&peer, text);
}

/* Connecting a datagram socket looks the route up and sends nothing. */
static int find_route(const struct udp_path *path, struct route *route)
{
    char text[IP_TEXT_SIZE];
    peer_text(path, text);
    int fd = socket(path->peer.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return fail_errno("cannot open a socket to find the route to %s (see ulimit -n)", text);

    bool v4 = path->peer.any.sa_family == AF_INET;
    union ip_endpoint local = {0};
    socklen_t local_len = sizeof(local);
    int mtu = 0;
    socklen_t mtu_len = sizeof(mtu);
    int error = 0;
    if (connect(fd, &path->peer.any, path->peer_len) || getsockname(fd, &local.any, &local_len) ||
        getsockopt(fd, v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_MTU : IPV6_MTU, &mtu, &mtu_len))
        error = fail_errno("cannot find the UDP route to %s", text);
    close(fd);

    int headers = (int)(sizeof(struct udphdr) + (v4 ? sizeof(struct ip) : sizeof(struct ip6_hdr)));
    *route = (struct route){.mtu = MAX(mtu - headers, 0), .source = address_of(&local)};
    return error;
}

static bool has_socket_class(struct udp_link *udp, const struct udp_path *path)
{
    int fd = udp->link.fd;
    pthread_mutex_lock(&udp->class_lock);
    if (!udp->class_set) {
        udp->tos = path->tos;
        udp->hop_limit = path->hop_limit;
        udp->class_set =
            !set_option(fd, IPPROTO_IP, IP_TOS, path->tos) &&
            !set_option(fd, IPPROTO_IP, IP_TTL, path->hop_limit) &&
            (!udp->has_ipv6 || (!set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, path->tos) &&
                                !set_option(fd, IPPROTO_IPV6, IPV6_UNICAST_HOPS, path->hop_limit)));
    }
    bool same = udp->class_set && udp->tos == path->tos && udp->hop_limit == path->hop_limit;
    pthread_mutex_unlock(&udp->class_lock);
    return same;
}

static int plan_path(struct udp_link *udp, struct udp_path *path, uint32_t mtu_cap)
{
    struct route route = {0};
    int error = find_route(path, &route);
    if (error)
        return error;

    /* Whole words, so that each packet of a coalesced run arrives aligned. */
    path->path.mtu = MIN(route.mtu, mtu_cap ? MIN(mtu_cap, LINK_MTU_MAX) : LINK_MTU_MAX) & ~7U;
    if (path->path.mtu < LINK_MTU_MIN) {
        char text[IP_TEXT_SIZE];
        return fail(-EMSGSIZE,
                    "UDP packets to %s may hold only %u bytes, and %d are needed; raise the "
                    "route's MTU or the mtu setting",
                    peer_text(path, text), path->path.mtu, LINK_MTU_MIN);
    }
    if (IN6_IS_ADDR_UNSPECIFIED(&path->source))
        path->source = route.source;
    path->uses_defaults =
        has_socket_class(udp, path) && IN6_ARE_ADDR_EQUAL(&path->source, &route.source);
    return 0;
}

int udp_path_open(struct link *link, const struct path_options *options, struct path **path,
                  struct link_address *local)
{
    struct udp_link *udp = udp_link_of(link);
    struct udp_path *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail(-ENOMEM, "out of memory for a UDP path");
    opened->tos = options->tos;
    opened->hop_limit = MAX(options->hop_limit, 1); /* IPv4 refuses 0 */
    opened->source = options->local_ip.sin6_addr;
    list_init(&opened->unreported);
    set_peer(opened, &options->peer_ip);
    int error = plan_path(udp, opened, options->mtu);
    if (error) {
        free(opened);
        return error;
    }

    struct udp_address address = {
        .transport = VERVE_TRANSPORT_UDP, .port = udp->port, .mtu = htons(opened->path.mtu)};
    *local = (struct link_address){0};
    memcpy(local, &address, sizeof(address));
    *path = &opened->path;
    return 0;
}

int udp_path_connect(struct link *link, struct path *path, const struct link_address *remote)
{
    (void)link;
    struct udp_address address;
    memcpy(&address, remote, sizeof(address));
    uint32_t mtu = ntohs(address.mtu);
    if (address.transport != VERVE_TRANSPORT_UDP || address.port == 0 || mtu < LINK_MTU_MIN ||
        mtu > LINK_MTU_MAX)
        return fail(-EPROTO, "the peer sent a malformed UDP address");
    udp_path_of(path)->peer.v6.sin6_port = address.port; /* the same offset in both families */
    path->mtu = MIN(path->mtu, mtu);
    return 0;
}

void udp_path_free(struct udp_path *path)
{
    list_remove(&path->unreported);
    free(path);
}

void udp_path_check_mtu(struct udp_link *udp, struct udp_path *path)
{
    struct route route = {0};
    if (path->failed || find_route(path, &route) || route.mtu >= path->path.mtu)
        return;
    path->failed = true;
    list_append(&udp->unreported, &path->unreported);
}

int udp_report_failures(struct udp_link *udp)
{
    int count = 0;
    list_for_each (node, &udp->unreported) {
        struct udp_path *path = container_of(node, struct udp_path, unreported);
        if (!path->path.owner)
            continue;
        list_remove(node);
        char text[IP_TEXT_SIZE];
        error_set("the route to %s no longer carries UDP packets of %u bytes; a new connection "
                  "will use smaller ones",
                  peer_text(path, text), path->path.mtu);
        udp->upcalls.path_failed(path->path.owner, -EMSGSIZE);
        count++;
    }
    return count;
}
