/* What the survey learns from network interfaces. */
#include "base/error.h"
#include "base/sysfs.h"
#include "verbs/device/survey.h"

#include <dirent.h>
#include <errno.h>
#include <ifaddrs.h>
#include <limits.h>
#include <net/ethernet.h>
#include <netpacket/packet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* An IPv4 address may carry a label, as in eth0:1. */
static bool is_on(const struct ifaddrs *entry, const char *netdev)
{
    size_t len = strcspn(entry->ifa_name, ":");
    return strlen(netdev) == len && strncmp(entry->ifa_name, netdev, len) == 0;
}

static bool ip_of(const struct ifaddrs *entry, struct in6_addr *ip)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (family == AF_INET6) {
        *ip = ((const struct sockaddr_in6 *)entry->ifa_addr)->sin6_addr;
    } else if (family == AF_INET) {
        *ip = (struct in6_addr){.s6_addr = {[10] = 0xff, [11] = 0xff}};
        ip->s6_addr32[3] = ((const struct sockaddr_in *)entry->ifa_addr)->sin_addr.s_addr;
    }
    return family == AF_INET || family == AF_INET6;
}

/* Whether `entry` gives a MAC address from which `gid` is not derived. */
static bool has_other_mac(const struct ifaddrs *entry, const struct in6_addr *gid)
{
    if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_PACKET)
        return false;
    const struct sockaddr_ll *link = (const struct sockaddr_ll *)entry->ifa_addr;
    const uint8_t *mac = link->sll_addr;
    const uint8_t eui64[] = {mac[0] ^ 2, mac[1], mac[2], 0xff, 0xfe, mac[3], mac[4], mac[5]};
    return link->sll_halen != ETH_ALEN || memcmp(&gid->s6_addr[8], eui64, sizeof(eui64)) != 0;
}

#define LINK_LOCAL_PREFIX 64 /* bits */

static int prefix_length_of(const struct ifaddrs *entry)
{
    struct in6_addr mask;
    if (!ip_of(&(struct ifaddrs){.ifa_addr = entry->ifa_netmask}, &mask))
        return 0;
    int length = 128;
    for (int word = entry->ifa_addr->sa_family == AF_INET ? 3 : 0; word < 4; word++)
        length -= __builtin_popcount(~mask.s6_addr32[word]);
    return length;
}

/* Returns the length of the address's prefix, or -1 if the interface does not hold it.
 * An interface number alone proves nothing, since each namespace counts for itself. The GID that
 * the kernel derives from the MAC address exists even where IPv6 is off. */
static int held_prefix(const char *netdev, const struct in6_addr *gid, const struct ifaddrs *all)
{
    bool from_mac = IN6_IS_ADDR_LINKLOCAL(gid);
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct in6_addr ip;
        if (!is_on(entry, netdev))
            continue;
        if (ip_of(entry, &ip) && IN6_ARE_ADDR_EQUAL(&ip, gid))
            return prefix_length_of(entry);
        if (has_other_mac(entry, gid))
            from_mac = false;
    }
    return from_mac ? LINK_LOCAL_PREFIX : -1;
}

void survey_place_gid(struct surveyed_gid *gid, const char *netdev, const struct ifaddrs *all)
{
    int prefix_length = netdev ? held_prefix(netdev, &gid->address, all) : -1;
    gid->foreign = prefix_length < 0;
    gid->prefix_length = (uint8_t)MAX(prefix_length, 0);
    snprintf(gid->netdev, sizeof(gid->netdev), "%s", gid->foreign ? "" : netdev);
}

/* `netdev` is the device's own interface or one above it. If it is further up, the device's own
 * interface still bounds it. */
uint32_t survey_netdev_mtu(const struct surveyed_port *port, const char *netdev)
{
    char folder[PATH_MAX];
    snprintf(folder, sizeof(folder), "%s/device/net", port->path);
    long long mtu = sysfs_number(0, "%s/%s/mtu", folder, netdev);
    DIR *own = mtu ? NULL : opendir(folder);
    if (!own)
        return (uint32_t)mtu;
    long long largest = 0;
    for (struct dirent *entry; !mtu && (entry = readdir(own));) {
        long long lower = sysfs_number(0, "%s/%s/mtu", folder, entry->d_name);
        largest = MAX(largest, lower);
        mtu = sysfs_number(0, "%s/%s/upper_%s/mtu", folder, entry->d_name, netdev);
    }
    closedir(own);
    return (uint32_t)(mtu ? mtu : largest);
}

int survey_ipoib(struct surveyed_port *port, const struct ifaddrs *all)
{
    for (const struct ifaddrs *entry = all; entry; entry = entry->ifa_next) {
        struct surveyed_ipoib found = {0};
        snprintf(found.netdev, sizeof(found.netdev), "%.*s", (int)strcspn(entry->ifa_name, ":"),
                 entry->ifa_name);
        if (sysfs_number(-1, "%s/device/net/%s/dev_port", port->path, found.netdev) + 1 !=
            port->number)
            continue;
        ip_of(entry, &found.address);
        found.pkey = (uint16_t)sysfs_number(0, "%s/device/net/%s/pkey", port->path, found.netdev);

        struct surveyed_ipoib *grown =
            reallocarray(port->ipoib, port->ipoib_count + 1, sizeof(*grown));
        if (!grown)
            return fail(-ENOMEM, "out of memory for the interfaces of %s", port->device);
        port->ipoib = grown;
        port->ipoib[port->ipoib_count++] = found;
    }
    return 0;
}
