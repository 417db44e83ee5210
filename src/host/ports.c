#include "host/ports.h"

#include "base/error.h"
#include "base/log.h"
#include "host/files.h"

#include <errno.h>
#include <string.h>

#define ROCE_HEADERS   96 /* bytes that the kernel allows for */
#define NAME_LIST_SIZE 512

/* A representor shares its function and port number with the uplink, whose name is p0 or p1. */
static bool is_representor(const char *netdev)
{
    char name[IFNAMSIZ * 2];
    return !attribute_read(AT(NETDEVS "/%s/phys_port_name", netdev), name, sizeof(name)) &&
           (strstr(name, "pf") || strstr(name, "vf"));
}

static void format_hardware_id(char id[HARDWARE_ID_SIZE], const char *device_link, long dev_port)
{
    char device[DEVICE_NAME_SIZE - 8];
    *id = '\0';
    if (*link_name(device_link, device, sizeof(device)))
        snprintf(id, HARDWARE_ID_SIZE, "%s/%ld", device, dev_port);
}

const char *netdev_hardware_id(const char *netdev, char id[HARDWARE_ID_SIZE])
{
    format_hardware_id(id, AT(NETDEVS "/%s/device", netdev),
                       attribute_number(AT(NETDEVS "/%s/dev_port", netdev), 0));
    return id;
}

struct hardware_search {
    const char *id;
    char found[IFNAMSIZ];
};

static int match_hardware(const char *netdev, void *arg)
{
    struct hardware_search *search = arg;
    char id[HARDWARE_ID_SIZE];
    if (strcmp(netdev_hardware_id(netdev, id), search->id) != 0 || is_representor(netdev))
        return 0;
    snprintf(search->found, sizeof(search->found), "%s", netdev);
    return 1;
}

bool netdev_with_hardware_id(const char *id, char netdev[IFNAMSIZ])
{
    struct hardware_search search = {.id = id};
    if (*id)
        directory_each(AT(NETDEVS), match_hardware, &search);
    memcpy(netdev, search.found, IFNAMSIZ);
    return *netdev;
}

/* The first GID names the interface even of a bond or of Soft-RoCE, but may not be there. */
static void find_netdev(struct roce_port *port)
{
    char id[HARDWARE_ID_SIZE];
    if (!attribute_read(
            AT(RDMA_DEVICES "/%s/ports/%d/gid_attrs/ndevs/0", port->device, port->number),
            port->netdev, sizeof(port->netdev)) ||
        !attribute_read(AT(RDMA_DEVICES "/%s/parent", port->device), port->netdev,
                        sizeof(port->netdev)))
        return;
    format_hardware_id(id, AT(RDMA_DEVICES "/%s/device", port->device), port->number - 1);
    netdev_with_hardware_id(id, port->netdev);
}

struct link_walk {
    const struct roce_port *port;
    netdev_visitor *visit;
    void *arg;
};

static int any_entry(const char *name, void *arg)
{
    (void)name;
    (void)arg;
    return 1;
}

/* A member with another RDMA device of its own belongs to that, which may not have been chosen. */
static int visit_member(const char *member, void *arg)
{
    const struct link_walk *walk = arg;
    bool foreign = directory_each(AT(NETDEVS "/%s/device/infiniband", member), any_entry, NULL) &&
                   !file_exists(AT(NETDEVS "/%s/device/infiniband/%s", member, walk->port->device));
    return foreign ? 0 : walk->visit(member, walk->arg);
}

int port_each_link(const struct roce_port *port, netdev_visitor *visit, void *arg)
{
    struct link_walk walk = {port, visit, arg};
    if (!netdev_is_bond(port->netdev))
        return visit(port->netdev, arg);
    return netdev_each_lower(port->netdev, visit_member, &walk);
}

static int carries(const char *link, void *upper)
{
    return netdev_stands_on(upper, link);
}

static int carries_subnet(const char *link, void *subnet)
{
    return netdev_carries_subnet(link, subnet);
}

struct port_walk {
    const struct nic_request *request;
    port_visitor *visit;
    void *arg;
    struct roce_port port;
    int active_seen;
    bool matched;
    char seen[NAME_LIST_SIZE];
};

static bool is_named(struct port_walk *walk)
{
    enum {
        PORT_ACTIVE = 4
    };
    const struct nic_request *request = walk->request;
    const struct roce_port *port = &walk->port;
    switch (request->by) {
    case NIC_BY_DEVICE:
        return !strcmp(port->device, request->device);
    case NIC_BY_PORT_INDEX:
        return attribute_number(AT(RDMA_DEVICES "/%s/ports/%d/state", port->device, port->number),
                                0) == PORT_ACTIVE &&
               walk->active_seen++ == request->port_index;
    case NIC_BY_NETDEV:
        return *port->netdev && port_each_link(port, carries, (void *)request->netdev) > 0;
    case NIC_BY_SUBNET:
        return *port->netdev && port_each_link(port, carries_subnet, (void *)&request->subnet) > 0;
    default:
        return true;
    }
}

static bool is_roce(const struct roce_port *port)
{
    enum {
        NODE_IWARP = 4
    };
    char layer[16];
    attribute_read(AT(RDMA_DEVICES "/%s/ports/%d/link_layer", port->device, port->number), layer,
                   sizeof(layer));
    return !strcmp(layer, "Ethernet") &&
           attribute_number(AT(RDMA_DEVICES "/%s/node_type", port->device), 0) != NODE_IWARP;
}

static int walk_port(const char *name, void *arg)
{
    struct port_walk *walk = arg;
    struct roce_port *port = &walk->port;
    port->number = (int)strtol(name, NULL, 10);
    find_netdev(port);
    size_t used = strlen(walk->seen);
    snprintf(walk->seen + used, sizeof(walk->seen) - used, "%s%s:%d (%s)", used ? ", " : "",
             port->device, port->number, *port->netdev ? port->netdev : "no interface");

    if (!is_named(walk) || (walk->request->port && walk->request->port != port->number))
        return 0;
    walk->matched = true;
    if (!is_roce(port)) {
        log_info("%s:%d is not a RoCE port, and is left alone", port->device, port->number);
        return 0;
    }
    /* In switchdev mode the ports after the first stand for virtual functions. */
    if (!*port->netdev && port->number > 1 && !walk->request->port)
        return 0;
    return walk->visit(port, walk->arg);
}

static int walk_device(const char *device, void *arg)
{
    struct port_walk *walk = arg;
    snprintf(walk->port.device, sizeof(walk->port.device), "%s", device);
    return directory_each(AT(RDMA_DEVICES "/%s/ports", device), walk_port, walk);
}

static int no_such_port(const struct nic_request *request, const char *seen)
{
    char address[IP_TEXT_SIZE];
    if (request->by == NIC_BY_DEVICE)
        error_set("there is no RDMA device '%s'", request->device);
    else if (request->by == NIC_BY_PORT_INDEX)
        error_set("no active port has port_index %d (name the device to reach one that is down)",
                  request->port_index);
    else if (request->by == NIC_BY_NETDEV)
        error_set("no RDMA port carries the interface '%s'", request->netdev);
    else if (request->by == NIC_BY_SUBNET)
        error_set("no RDMA port has an address in the subnet of %s",
                  ip_format(&request->subnet.address, address));
    else
        error_set("there is no RDMA device");
    if (request->port)
        error_set("%s with port %d", verve_errmsg(), request->port);
    if (!*seen)
        return fail(-ENODEV, "%s; is the NIC's RDMA driver loaded?", verve_errmsg());
    return fail(-ENODEV, "%s; this host has %s", verve_errmsg(), seen);
}

int ports_each(const struct nic_request *request, port_visitor *visit, void *arg)
{
    struct port_walk walk = {.request = request, .visit = visit, .arg = arg};
    int error = directory_each(AT(RDMA_DEVICES), walk_device, &walk);
    return error || walk.matched ? error : no_such_port(request, walk.seen);
}

void port_firmware(const struct roce_port *port, unsigned long *major, unsigned long *minor)
{
    char version[32];
    char *end;
    attribute_read(AT(RDMA_DEVICES "/%s/fw_ver", port->device), version, sizeof(version));
    *major = strtoul(version, &end, 10);
    *minor = *end == '.' ? strtoul(end + 1, NULL, 10) : 0;
}

unsigned roce_mtu(unsigned link_mtu)
{
    for (unsigned mtu = 4096; mtu >= 256; mtu /= 2)
        if (mtu + ROCE_HEADERS <= link_mtu)
            return mtu;
    return 0;
}
