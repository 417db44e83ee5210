/* This namespace's interfaces, as libc would list them: loopback and the simulated ones. */
#include "simnic/internal.h"

#include <ifaddrs.h>
#include <net/ethernet.h>
#include <netpacket/packet.h>
#include <stdio.h>

#define LOOPBACK_INDEX 1

union interface_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    struct sockaddr_ll link;
};

struct interface_entry {
    struct ifaddrs listed;
    char name[IF_NAMESIZE];
    union interface_address address, netmask;
};

static void to_sockaddr(union interface_address *out, const uint8_t *bytes, bool ipv4)
{
    out->any.sa_family = ipv4 ? AF_INET : AF_INET6;
    if (ipv4)
        memcpy(&out->v4.sin_addr, bytes, sizeof(out->v4.sin_addr));
    else
        memcpy(&out->v6.sin6_addr, bytes, sizeof(out->v6.sin6_addr));
}

/* Without `gid` the entry has no address, which getifaddrs allows. Returns the new tail. */
static struct ifaddrs **append(struct ifaddrs **tail, const char *name, unsigned flags,
                               const struct sim_gid *gid)
{
    struct interface_entry *entry = sim_alloc(sizeof(*entry));
    snprintf(entry->name, sizeof(entry->name), "%s", name);
    entry->listed.ifa_name = entry->name;
    entry->listed.ifa_flags = flags;
    *tail = &entry->listed;
    if (!gid)
        return &entry->listed.ifa_next;

    uint8_t mask[16] = {0};
    for (int bit = 0; bit < MIN(gid->prefix_len, 128); bit++)
        mask[bit / 8] |= 0x80 >> (bit % 8);
    bool ipv4 = IN6_IS_ADDR_V4MAPPED(&gid->address);
    to_sockaddr(&entry->address, gid->address.s6_addr + (ipv4 ? 12 : 0), ipv4);
    to_sockaddr(&entry->netmask, mask, ipv4);
    if (IN6_IS_ADDR_LINKLOCAL(&gid->address))
        entry->address.v6.sin6_scope_id = gid->netdev->index;
    entry->listed.ifa_addr = &entry->address.any;
    entry->listed.ifa_netmask = &entry->netmask.any;
    return &entry->listed.ifa_next;
}

/* The one from which the port's link-local GID derives. */
static struct ifaddrs **append_mac(struct ifaddrs **tail, const struct sim_netdev *netdev,
                                   unsigned flags)
{
    struct ifaddrs **next = append(tail, netdev->name, flags, NULL);
    struct interface_entry *entry = container_of(*tail, struct interface_entry, listed);
    unsigned ordinal = netdev->port->ordinal;
    entry->address.link = (struct sockaddr_ll){
        .sll_family = AF_PACKET,
        .sll_ifindex = (int)netdev->index,
        .sll_halen = ETH_ALEN,
        .sll_addr = {2, 0, 0, 0, (uint8_t)(ordinal >> 8), (uint8_t)ordinal},
    };
    entry->listed.ifa_addr = &entry->address.any;
    return next;
}

static bool is_first_own_entry(const struct simnic_port *port, int index)
{
    const struct sim_gid *gid = &port->gids[index];
    for (const struct sim_gid *other = port->gids; other < gid; other++) {
        if (other->netdev == gid->netdev && !other->foreign &&
            IN6_ARE_ADDR_EQUAL(&other->address, &gid->address))
            return false;
    }
    return gid->serial && !gid->foreign;
}

static struct ifaddrs **append_netdev(struct ifaddrs **tail, const struct sim_netdev *netdev)
{
    const struct simnic_port *port = netdev->port;
    unsigned flags = IFF_UP | (port->attr.state == IBV_PORT_ACTIVE ? IFF_RUNNING : 0);
    if (port->device->model.infiniband)
        return append(tail, netdev->name, flags, netdev->ipoib.serial ? &netdev->ipoib : NULL);
    tail = append_mac(tail, netdev, flags);
    for (int i = 0; i < port->gids_used; i++) {
        if (port->gids[i].netdev == netdev && is_first_own_entry(port, i))
            tail = append(tail, netdev->name, flags, &port->gids[i]);
    }
    return tail;
}

int getifaddrs(struct ifaddrs **ifap)
{
    static const struct sim_gid loopback[] = {
        {.address.s6_addr = {[10] = 0xff, 0xff, 127, 0, 0, 1}, .prefix_len = 8},
        {.address.s6_addr = {[15] = 1}, .prefix_len = 128},
    };
    HOLD_FABRIC();
    struct ifaddrs **tail = ifap;
    for (size_t i = 0; i < COUNT_OF(loopback); i++)
        tail = append(tail, "lo", IFF_UP | IFF_RUNNING | IFF_LOOPBACK, &loopback[i]);
    list_for_each (node, &sim.netdevs)
        tail = append_netdev(tail, container_of(node, struct sim_netdev, node));
    return 0;
}

void freeifaddrs(struct ifaddrs *ifa)
{
    while (ifa) {
        struct ifaddrs *next = ifa->ifa_next;
        free(ifa);
        ifa = next;
    }
}

char *if_indextoname(unsigned index, char name[IF_NAMESIZE])
{
    HOLD_FABRIC();
    if (index == LOOPBACK_INDEX)
        return memcpy(name, "lo", sizeof("lo"));
    list_for_each (node, &sim.netdevs) {
        struct sim_netdev *netdev = container_of(node, struct sim_netdev, node);
        if (netdev->index == index)
            return memcpy(name, netdev->name, IF_NAMESIZE);
    }
    return null_with_errno(ENXIO);
}

unsigned if_nametoindex(const char *name)
{
    HOLD_FABRIC();
    if (strcmp(name, "lo") == 0)
        return LOOPBACK_INDEX;
    list_for_each (node, &sim.netdevs) {
        struct sim_netdev *netdev = container_of(node, struct sim_netdev, node);
        if (strcmp(netdev->name, name) == 0)
            return netdev->index;
    }
    errno = ENODEV;
    return 0;
}
