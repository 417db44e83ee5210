#include "host/netdev.h"

#include "host/files.h"
#include "host/kernel.h"

#include <ifaddrs.h>
#include <string.h>

struct neighbour_walk {
    const char *prefix; /* of the links in sysfs */
    netdev_visitor *visit;
    void *arg;
};

static int visit_neighbour(const char *entry, void *arg)
{
    const struct neighbour_walk *walk = arg;
    size_t len = strlen(walk->prefix);
    return strncmp(entry, walk->prefix, len) ? 0 : walk->visit(entry + len, walk->arg);
}

int netdev_each_lower(const char *netdev, netdev_visitor *visit, void *arg)
{
    return directory_each(AT(NETDEVS "/%s", netdev), visit_neighbour,
                          &(struct neighbour_walk){"lower_", visit, arg});
}

int netdev_each_upper(const char *netdev, netdev_visitor *visit, void *arg)
{
    return directory_each(AT(NETDEVS "/%s", netdev), visit_neighbour,
                          &(struct neighbour_walk){"upper_", visit, arg});
}

bool netdev_exists(const char *netdev)
{
    return *netdev && file_exists(AT(NETDEVS "/%s", netdev));
}

bool netdev_is_bond(const char *netdev)
{
    return file_exists(AT(NETDEVS "/%s/bonding", netdev));
}

static int lower_stands_on(const char *netdev, void *lower)
{
    return netdev_stands_on(netdev, lower);
}

bool netdev_stands_on(const char *upper, const char *lower)
{
    return !strcmp(upper, lower) ||
           (*upper && netdev_each_lower(upper, lower_stands_on, (void *)lower) > 0);
}

struct subnet_search {
    const char *lower;
    const struct ip_prefix *subnet;
};

static int is_address_above(const struct ifaddrs *entry, void *arg)
{
    const struct subnet_search *search = arg;
    struct in6_addr address = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    const void *socket_address = entry->ifa_addr;
    if (entry->ifa_addr->sa_family == AF_INET)
        memcpy(&address.s6_addr[12], &((const struct sockaddr_in *)socket_address)->sin_addr, 4);
    else if (entry->ifa_addr->sa_family == AF_INET6)
        address = ((const struct sockaddr_in6 *)socket_address)->sin6_addr;
    else
        return 0;
    char netdev[IFNAMSIZ]; /* without the label of an alias */
    snprintf(netdev, sizeof(netdev), "%.*s", (int)strcspn(entry->ifa_name, ":"), entry->ifa_name);
    return ip_prefix_contains(search->subnet, &address) && netdev_stands_on(netdev, search->lower);
}

bool netdev_carries_subnet(const char *lower, const struct ip_prefix *subnet)
{
    return kernel_each_address(is_address_above, &(struct subnet_search){lower, subnet}) > 0;
}

static int take_bond(const char *upper, void *base)
{
    return netdev_is_bond(upper) && snprintf(base, IFNAMSIZ, "%s", upper);
}

const char *netdev_bond_or_self(const char *netdev, char base[IFNAMSIZ])
{
    snprintf(base, IFNAMSIZ, "%s", netdev);
    netdev_each_upper(netdev, take_bond, base);
    return base;
}

static int come_after(const char *lower, void *arg)
{
    int *order = arg;
    int next = netdev_mtu_order(lower) + 1;
    *order = MAX(*order, next);
    return 0;
}

int netdev_mtu_order(const char *netdev)
{
    char base[IFNAMSIZ];
    int order = strcmp(netdev_bond_or_self(netdev, base), netdev) != 0;
    if (!netdev_is_bond(netdev))
        netdev_each_lower(netdev, come_after, &order);
    return MIN(order, NETDEV_HEIGHT_MAX);
}
