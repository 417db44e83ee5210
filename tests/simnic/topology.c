/* Devices, ports and GID tables, as tests build and change them. */
#include "simnic/internal.h"

#include <arpa/inet.h>
#include <stdio.h>

#define FIRST_IFINDEX 101

static unsigned count_nodes(struct list *list)
{
    unsigned count = 0;
    list_for_each (node, list)
        count++;
    return count;
}

static struct sim_device *find_device(const char *name)
{
    list_for_each (node, &sim.devices) {
        struct sim_device *device = container_of(node, struct sim_device, node);
        if (strcmp(device->verbs.name, name) == 0)
            return device;
    }
    return NULL;
}

static struct sim_device *add_device(const char *name, const struct simnic_model *model)
{
    struct sim_device *device = sim_alloc(sizeof(*device));
    device->model = *model;
    device->index = (int)count_nodes(&sim.devices);
    device->verbs.node_type = model->iwarp ? IBV_NODE_RNIC : IBV_NODE_CA;
    device->verbs.transport_type = model->iwarp ? IBV_TRANSPORT_IWARP : IBV_TRANSPORT_IB;
    snprintf(device->verbs.name, sizeof(device->verbs.name), "%s", name);
    snprintf(device->verbs.dev_name, sizeof(device->verbs.dev_name), "uverbs%d", device->index);
    list_init(&device->contexts);
    list_append(&sim.devices, &device->node);
    sim_sysfs_add_device(device);
    return device;
}

static struct sim_netdev *netdev_named(const char *name, struct simnic_port *port)
{
    list_for_each (node, &sim.netdevs) {
        struct sim_netdev *netdev = container_of(node, struct sim_netdev, node);
        if (strcmp(netdev->name, name) == 0)
            return netdev;
    }
    struct sim_netdev *netdev = sim_alloc(sizeof(*netdev));
    snprintf(netdev->name, sizeof(netdev->name), "%s", name);
    netdev->index = FIRST_IFINDEX + count_nodes(&sim.netdevs);
    netdev->port = port;
    list_append(&sim.netdevs, &netdev->node);
    return netdev;
}

static void parse_address(struct sim_gid *entry, const char *text)
{
    char address[INET6_ADDRSTRLEN + 8];
    int len = (int)strcspn(text, "/");
    bool ipv4 = !strchr(text, ':');
    snprintf(address, sizeof(address), "%s%.*s", ipv4 ? "::ffff:" : "", len, text);
    if (inet_pton(AF_INET6, address, &entry->address) != 1)
        sim_misuse("\"%s\" is not an IP address", text);
    entry->prefix_len = ipv4 ? 24 : 64;
    if (text[len])
        entry->prefix_len = (int)strtol(text + len + 1, NULL, 10);
}

static struct sim_gid *gid_slot(struct simnic_port *port, int index)
{
    if (index < 0 || index >= port->device->model.gid_slots)
        sim_misuse("%s has no GID slot %d", port->device->verbs.name, index);
    port->gids_used = MAX(port->gids_used, index + 1);
    return &port->gids[index];
}

static void set_gid(struct simnic_port *port, int index, const struct simnic_gid *gid)
{
    struct sim_gid *entry = gid_slot(port, index);
    *entry = (struct sim_gid){0};
    if (gid) {
        entry->serial = ++sim.serial;
        entry->roce_v1 = gid->roce_v1;
        entry->foreign = gid->foreign;
        entry->vlan = gid->vlan;
        /* A foreign interface's index means something else here, so let it clash with ours. */
        entry->netdev =
            gid->netdev && !gid->foreign ? netdev_named(gid->netdev, port) : port->netdev;
        parse_address(entry, gid->address);
    }
    sim_sysfs_update_gid(port, index);
    sim_raise_port(port, IBV_EVENT_GID_CHANGE);
}

int sim_add_address(struct simnic_port *port, int index, struct simnic_gid gid)
{
    gid.roce_v1 = true;
    if (port->device->model.roce_v1)
        set_gid(port, index++, &gid);
    gid.roce_v1 = false;
    set_gid(port, index++, &gid);
    return index;
}

void sim_add_link_local(struct simnic_port *port)
{
    char address[INET6_ADDRSTRLEN];
    snprintf(address, sizeof(address), "fe80::ff:fe00:%x/64", port->ordinal);
    sim_add_address(port, 0, (struct simnic_gid){.address = address});
}

void sim_set_ipoib(struct simnic_port *port, const char *address)
{
    port->netdev->ipoib = (struct sim_gid){.serial = ++sim.serial, .netdev = port->netdev};
    parse_address(&port->netdev->ipoib, address);
}

static struct simnic_port_attr default_attr(const struct simnic_model *model, unsigned ordinal)
{
    struct simnic_port_attr attr = {
        .state = IBV_PORT_ACTIVE,
        .mtu = 4096,
        .netdev_mtu = 4200,
        .speed = 32,
        .width = 2,
        .pkeys = {0xffff},
        .forced_class = -1,
    };
    if (model->infiniband) {
        attr.lid = (uint16_t)(0x120 + ordinal);
        attr.pkeys[0] = 0x7fff;
        attr.pkeys[1] = 0xffff;
    } else if (strcmp(model->profile, "irdma") == 0) {
        attr.lid = 1;
    } else if (strcmp(model->profile, "mlx5-roce") != 0) {
        attr.mtu = 1024;
        attr.netdev_mtu = 1500;
    }
    return attr;
}

struct simnic_port *sim_add_port(const char *name, const struct simnic_model *model)
{
    struct sim_device *device = find_device(name);
    if (!device)
        device = add_device(name, model ? model : &sim.model);
    if (device->port_count == MAX_PORTS)
        sim_misuse("%s cannot have more than %d ports", name, MAX_PORTS);
    model = &device->model;

    struct simnic_port *port =
        sim_alloc(sizeof(*port) + (size_t)model->gid_slots * sizeof(struct sim_gid));
    port->device = device;
    device->ports[device->port_count++] = port;
    port->number = (uint8_t)device->port_count;
    list_append(&sim.ports, &port->node);
    port->ordinal = count_nodes(&sim.ports);
    port->mac = ++sim.serial;
    port->attr = default_attr(model, port->ordinal);

    char netdev[IF_NAMESIZE];
    snprintf(netdev, sizeof(netdev), "sim%u", port->ordinal);
    port->netdev = netdev_named(netdev, port);
    if (model->infiniband)
        sim_add_link_local(port);
    sim_sysfs_update_port(port);
    return port;
}

struct simnic_port *sim_port(struct ibv_context *context, uint32_t number)
{
    struct sim_device *device = CONTEXT(context)->device;
    return number >= 1 && number <= (uint32_t)device->port_count ? device->ports[number - 1] : NULL;
}

void sim_clear_topology(void)
{
    list_for_each (node, &sim.netdevs)
        free(container_of(node, struct sim_netdev, node));
    list_for_each (node, &sim.ports)
        free(container_of(node, struct simnic_port, node));
    list_for_each (node, &sim.devices)
        free(container_of(node, struct sim_device, node));
    list_init(&sim.netdevs);
    list_init(&sim.ports);
    list_init(&sim.devices);
    sim_sysfs_remove();
}

struct simnic_port *simnic_add_port(const char *device, const struct simnic_model *model)
{
    HOLD_FABRIC();
    return sim_add_port(device, model);
}

struct simnic_port *simnic_add_host(const char *device, const struct simnic_model *model,
                                    const char *address)
{
    HOLD_FABRIC();
    struct simnic_port *port = sim_add_port(device, model);
    if (port->device->model.infiniband) {
        sim_set_ipoib(port, address);
    } else {
        sim_add_link_local(port);
        sim_add_address(port, port->gids_used, (struct simnic_gid){.address = address});
    }
    return port;
}

void simnic_add_rails(struct simnic_port **ports, size_t count, const char *name, int host)
{
    for (size_t i = 0; i < count; i++) {
        char device[IBV_SYSFS_NAME_MAX];
        char address[INET6_ADDRSTRLEN];
        snprintf(device, sizeof(device), "%s%zu", name, i);
        snprintf(address, sizeof(address), "10.%zu.0.%d/24", i, host);
        ports[i] = simnic_add_host(device, NULL, address);
    }
}

struct simnic_port *simnic_find_port(const char *device, int number)
{
    HOLD_FABRIC();
    struct sim_device *found = find_device(device);
    return found && number >= 1 && number <= found->port_count ? found->ports[number - 1] : NULL;
}

struct simnic_port *simnic_active_port(void)
{
    HOLD_FABRIC();
    list_for_each (node, &sim.ports) {
        struct simnic_port *port = container_of(node, struct simnic_port, node);
        if (port->attr.state == IBV_PORT_ACTIVE)
            return port;
    }
    sim_misuse("no port is active");
}

struct simnic_port_info simnic_port_info(const struct simnic_port *port)
{
    HOLD_FABRIC();
    struct simnic_port_info info = {port->device->verbs.name, port->netdev->name, port->number, -1};
    for (int i = 0; i < port->gids_used; i++) {
        if (port->gids[i].serial && !port->gids[i].foreign && !port->gids[i].roce_v1)
            info.gid_index = i;
    }
    return info;
}

struct simnic_port_attr simnic_port_attr(const struct simnic_port *port)
{
    HOLD_FABRIC();
    return port->attr;
}

static void set_port(struct simnic_port *port, const struct simnic_port_attr *attr)
{
    if (attr->mtu < 256 || attr->mtu > 4096 || (attr->mtu & (attr->mtu - 1)))
        sim_misuse("%u is not an RDMA MTU", attr->mtu);
    struct simnic_port_attr old = port->attr;
    port->attr = *attr;
    sim_sysfs_update_port(port);
    bool active = attr->state == IBV_PORT_ACTIVE;
    if (active != (old.state == IBV_PORT_ACTIVE))
        sim_raise_port(port, active ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR);
    if (attr->lid != old.lid)
        sim_raise_port(port, IBV_EVENT_LID_CHANGE);
    if (memcmp(attr->pkeys, old.pkeys, sizeof(old.pkeys)) != 0)
        sim_raise_port(port, IBV_EVENT_PKEY_CHANGE);
    sim_send_run_all();
}

void simnic_set_port(struct simnic_port *port, const struct simnic_port_attr *attr)
{
    HOLD_FABRIC();
    set_port(port, attr);
}

void simnic_set_port_state(struct simnic_port *port, enum ibv_port_state state)
{
    HOLD_FABRIC();
    struct simnic_port_attr attr = port->attr;
    attr.state = state;
    set_port(port, &attr);
}

void simnic_set_black_hole(struct simnic_port *port, bool on)
{
    HOLD_FABRIC();
    port->attr.black_hole = on;
    sim_send_run_all();
}

void simnic_set_gid(struct simnic_port *port, int index, const struct simnic_gid *gid)
{
    HOLD_FABRIC();
    set_gid(port, index, gid);
    sim_send_run_all();
}

void simnic_move_gid(struct simnic_port *port, int from, int to)
{
    HOLD_FABRIC();
    struct sim_gid moved = *gid_slot(port, from);
    if (!moved.serial)
        sim_misuse("GID slot %d is empty", from);
    set_gid(port, from, NULL);
    moved.serial = ++sim.serial;
    *gid_slot(port, to) = moved;
    sim_sysfs_update_gid(port, to);
    sim_raise_port(port, IBV_EVENT_GID_CHANGE);
    sim_send_run_all();
}

void simnic_change_mac(struct simnic_port *port)
{
    HOLD_FABRIC();
    port->mac = ++sim.serial;
    sim_send_run_all();
}
