#include "host/gids.h"

#include "base/error.h"
#include "host/files.h"
#include "verbs/device/choose.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

/* A port's GIDs as sysfs has them, which needs neither a provider nor ib_uverbs. */
struct gid_table {
    const struct roce_port *port;
    struct surveyed_gid gids[UINT8_MAX + 1];
    size_t count;
};

static struct path port_file(const struct roce_port *port, const char *folder, const char *slot)
{
    return host_path(RDMA_DEVICES "/%s/ports/%d/%s/%s", port->device, port->number, folder, slot);
}

/* An empty slot cannot be read, and the table goes on after it. */
static int read_slot(const char *slot, void *arg)
{
    struct gid_table *table = arg;
    const struct roce_port *port = table->port;
    struct surveyed_gid gid = {0};
    char type[16];
    char text[IP_TEXT_SIZE];
    unsigned long index = strtoul(slot, NULL, 10);
    if (index > UINT8_MAX || table->count == COUNT_OF(table->gids) ||
        attribute_read(port_file(port, "gid_attrs/types", slot).text, type, sizeof(type)) ||
        attribute_read(port_file(port, "gids", slot).text, text, sizeof(text)) ||
        inet_pton(AF_INET6, text, &gid.address) != 1 || IN6_IS_ADDR_UNSPECIFIED(&gid.address))
        return 0;
    gid.index = (uint8_t)index;
    gid.type = strcmp(type, GID_TYPE_V2) ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
    gid.foreign = attribute_read(port_file(port, "gid_attrs/ndevs", slot).text, gid.netdev,
                                 sizeof(gid.netdev)) ||
                  !netdev_exists(gid.netdev);
    table->gids[table->count++] = gid;
    return 0;
}

static int read_table(struct gid_table *table, const struct roce_port *port)
{
    table->port = port;
    table->count = 0;
    return directory_each(port_file(port, "gids", "").text, read_slot, table);
}

static const struct surveyed_gid *best_gid(struct gid_table *table,
                                           const struct nic_request *request)
{
    struct surveyed_port port = {.kind = PORT_ROCE, .gids = table->gids, .gid_count = table->count};
    return choose_best_gid(&port, request, NULL);
}

void port_gid_netdev(const struct roce_port *port, const struct nic_request *request,
                     char netdev[IFNAMSIZ])
{
    struct gid_table table;
    read_table(&table, port);
    const struct surveyed_gid *gid = request->gid_index < 0 ? best_gid(&table, request) : NULL;
    for (size_t i = 0; i < table.count; i++)
        if (table.gids[i].index == request->gid_index)
            gid = &table.gids[i];
    snprintf(netdev, IFNAMSIZ, "%s", gid && !gid->foreign ? gid->netdev : "");
}

int port_routable_gid(const struct roce_port *port, const struct nic_request *request)
{
    struct gid_table table;
    int error = read_table(&table, port);
    if (error)
        return error;
    const struct surveyed_gid *best = best_gid(&table, request);
    if (best && !best->foreign && best->type == IBV_GID_TYPE_ROCE_V2 && !gid_is_link_local(best))
        return best->index;
    return fail(-EOPNOTSUPP,
                "%s:%d has no routable RoCE v2 GID; give %s an address, or set gid_index",
                port->device, port->number, port->netdev);
}

bool port_lacks_gid_type(const struct roce_port *port, const char *type)
{
    struct gid_table table;
    read_table(&table, port);
    for (size_t i = 0; i < table.count; i++)
        if ((table.gids[i].type == IBV_GID_TYPE_ROCE_V2) == !strcmp(type, GID_TYPE_V2))
            return false;
    return table.count > 0;
}
