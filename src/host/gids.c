#include "host/gids.h"

#include "base/error.h"
#include "host/files.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

struct scan {
    const struct roce_port *port;
    const struct nic_request *request;
    const char *type;
    bool any_gid, any_of_type;
    int best_index, best_rank;
};

static struct path port_file(const struct roce_port *port, const char *folder, const char *slot)
{
    return host_path(RDMA_DEVICES "/%s/ports/%d/%s/%s", port->device, port->number, folder, slot);
}

/* Zero if it is of no use. The port's own interface beats a VLAN, and IPv4 beats IPv6. */
static int rank(const struct scan *scan, const char *slot)
{
    const struct nic_request *request = scan->request;
    char text[IP_TEXT_SIZE];
    char netdev[IFNAMSIZ];
    struct in6_addr gid;
    if (attribute_read(port_file(scan->port, "gids", slot).text, text, sizeof(text)) ||
        attribute_read(port_file(scan->port, "gid_attrs/ndevs", slot).text, netdev,
                       sizeof(netdev)) ||
        inet_pton(AF_INET6, text, &gid) != 1 || !file_exists(AT(NETDEVS "/%s", netdev)))
        return 0;
    bool ipv4 = IN6_IS_ADDR_V4MAPPED(&gid);
    if (IN6_IS_ADDR_UNSPECIFIED(&gid) || IN6_IS_ADDR_LINKLOCAL(&gid) ||
        (ipv4 && gid.s6_addr[12] == 169 && gid.s6_addr[13] == 254))
        return 0;
    if ((request->by == NIC_BY_NETDEV && strcmp(netdev, request->netdev) != 0) ||
        (request->by == NIC_BY_SUBNET && !ip_prefix_contains(&request->subnet, &gid)))
        return 0;
    return 1 + ipv4 + 2 * !strcmp(netdev, scan->port->netdev);
}

/* An empty slot cannot be read, and the table goes on after it. */
static int scan_slot(const char *slot, void *arg)
{
    struct scan *scan = arg;
    char type[16];
    if (attribute_read(port_file(scan->port, "gid_attrs/types", slot).text, type, sizeof(type)))
        return 0;
    scan->any_gid = true;
    if (strcmp(type, scan->type) != 0)
        return 0;
    scan->any_of_type = true;
    int merit = scan->request ? rank(scan, slot) : 0;
    if (merit > scan->best_rank) {
        scan->best_rank = merit;
        scan->best_index = (int)strtol(slot, NULL, 10);
    }
    return 0;
}

int port_routable_gid(const struct roce_port *port, const struct nic_request *request)
{
    struct scan scan = {.port = port, .request = request, .type = GID_TYPE_V2};
    int error = directory_each(port_file(port, "gids", "").text, scan_slot, &scan);
    if (error || scan.best_rank)
        return error ? error : scan.best_index;
    return fail(-EOPNOTSUPP,
                "%s:%d has no routable RoCE v2 GID; give %s an address, or set gid_index",
                port->device, port->number, port->netdev);
}

bool port_lacks_gid_type(const struct roce_port *port, const char *type)
{
    struct scan scan = {.port = port, .type = type};
    directory_each(port_file(port, "gids", "").text, scan_slot, &scan);
    return scan.any_gid && !scan.any_of_type;
}
