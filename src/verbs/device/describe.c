/* Ports, GIDs and requests in words. */
#include "verbs/device/choose.h"

const char *port_state_name(const struct surveyed_port *port)
{
    static const char *const names[] = {
        [IBV_PORT_NOP] = "unknown",   [IBV_PORT_DOWN] = "down",
        [IBV_PORT_INIT] = "init",     [IBV_PORT_ARMED] = "armed",
        [IBV_PORT_ACTIVE] = "active", [IBV_PORT_ACTIVE_DEFER] = "deferring",
    };
    return (size_t)port->attr.state < COUNT_OF(names) ? names[port->attr.state] : "unknown";
}

const char *port_kind_name(const struct surveyed_port *port)
{
    static const char *const names[] = {
        [PORT_UNKNOWN] = "unknown", [PORT_ROCE] = "RoCE", [PORT_INFINIBAND] = "InfiniBand",
        [PORT_IWARP] = "iWARP",     [PORT_EFA] = "EFA",
    };
    return names[port->kind];
}

const char *gid_type_name(const struct surveyed_gid *gid)
{
    if (gid->type == IBV_GID_TYPE_IB)
        return "InfiniBand";
    return gid->type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "RoCE v1";
}

void describe_request(const struct nic_request *request, struct text *out)
{
    struct text keys = {0};
    if (request->device[0])
        text_add(&keys, ", device = %s", request->device);
    if (request->by == NIC_BY_PORT_INDEX)
        text_add(&keys, ", port_index = %d", request->port_index);
    if (request->netdev[0])
        text_add(&keys, ", netdev = %s", request->netdev);
    if (request->subnet.length) {
        char prefix[IP_PREFIX_TEXT_SIZE];
        text_add(&keys, ", subnet = %s", ip_prefix_format(&request->subnet, prefix));
    }
    if (request->port)
        text_add(&keys, ", ib_port = %d", request->port);
    if (keys.len)
        text_add(out, "%s", keys.chars + 2);
}

void describe_gids(const struct surveyed_port *port, struct text *out)
{
    for (int foreign = 0; foreign <= 1; foreign++) {
        for (size_t i = 0; i < port->gid_count; i++) {
            const struct surveyed_gid *gid = &port->gids[i];
            if (gid->foreign != foreign)
                continue;
            char address[IP_TEXT_SIZE];
            const char *owner = foreign ? "another namespace" : gid->netdev;
            text_separate(out, ", ");
            text_add(out, "%u (%s, %s%s%s)", gid->index, ip_format(&gid->address, address),
                     gid_type_name(gid), *owner ? ", " : "", owner);
        }
    }
}
