/* Address handles, and whether a packet gets from one port to another. */
#include "simnic/internal.h"

/* What RoCE v2 adds to a UD payload: UDP, BTH, DETH and the ICRC, and then the IP header. */
#define ROCE_HEADERS (8 + 12 + 8 + 4)
#define IPV4_HEADER  20
#define IPV6_HEADER  40

static bool is_usable(const struct simnic_port *port)
{
    return port->attr.state == IBV_PORT_ACTIVE && !port->device->dead;
}

static struct in6_addr destination_of(const struct sim_route *route)
{
    struct in6_addr address;
    memcpy(&address, &route->attr.grh.dgid, sizeof(address));
    return address;
}

/* With `like`, the entry must also be of its RoCE version and VLAN. */
static bool has_gid(const struct simnic_port *port, struct in6_addr address,
                    const struct sim_gid *like)
{
    for (const struct sim_gid *gid = port->gids; gid < port->gids + port->gids_used; gid++) {
        if (gid->serial && IN6_ARE_ADDR_EQUAL(&gid->address, &address) &&
            (!like || (gid->roce_v1 == like->roce_v1 && gid->vlan == like->vlan)))
            return true;
    }
    return false;
}

static struct simnic_port *find_destination(const struct sim_route *route)
{
    bool infiniband = route->from->device->model.infiniband;
    list_for_each (node, &sim.ports) {
        struct simnic_port *port = container_of(node, struct simnic_port, node);
        if (port->device->model.infiniband != infiniband || !is_usable(port))
            continue;
        if (infiniband ? port->attr.lid == route->attr.dlid
                       : has_gid(port, destination_of(route), NULL))
            return port;
    }
    return NULL;
}

static int check_fields(const struct simnic_port *port, const struct ibv_ah_attr *attr)
{
    if (!port)
        return sim_violate(SIMNIC_RULE_ADDRESS, "there is no port %d", attr->port_num);
    bool infiniband = port->device->model.infiniband;
    if (!attr->is_global && (!infiniband || port->attr.grh_required))
        return sim_violate(SIMNIC_RULE_ADDRESS, "this port needs is_global");
    if (infiniband && attr->dlid == 0)
        return sim_violate(SIMNIC_RULE_ADDRESS, "InfiniBand needs a dlid");
    if (attr->sl > 15 || (attr->is_global && attr->grh.flow_label >> 20))
        return sim_violate(SIMNIC_RULE_ADDRESS, "SL %d or flow label %#x is too large", attr->sl,
                           attr->grh.flow_label);
    if (attr->is_global && (attr->grh.traffic_class & ECN_MASK) == ECN_CE)
        sim_violate(SIMNIC_RULE_SENT_CE, "traffic class %d has CE set", attr->grh.traffic_class);
    return 0;
}

static int resolve_neighbour(struct sim_route *route)
{
    struct in6_addr destination = destination_of(route);
    if (route->source.foreign)
        return ENODEV;
    if (IN6_IS_ADDR_V4MAPPED(&destination) != IN6_IS_ADDR_V4MAPPED(&route->source.address))
        return EINVAL;
    route->to = find_destination(route);
    if (!route->to || !is_usable(route->from))
        return ETIMEDOUT;
    route->mac = route->to->mac;
    return 0;
}

int sim_route_resolve(struct sim_route *route, struct ibv_context *context,
                      const struct ibv_ah_attr *attr)
{
    struct simnic_port *port = sim_port(context, attr->port_num);
    int error = check_fields(port, attr);
    if (error)
        return error;
    *route = (struct sim_route){.attr = *attr, .from = port};
    if (!attr->is_global) {
        route->attr.grh = (struct ibv_global_route){0};
        return 0;
    }
    /* No violation: the table can change at any time. */
    if (attr->grh.sgid_index >= port->gids_used || !port->gids[attr->grh.sgid_index].serial)
        return ENODATA;
    route->source = port->gids[attr->grh.sgid_index];
    return port->device->model.infiniband ? 0 : resolve_neighbour(route);
}

static enum simnic_drop follow_infiniband(struct sim_route *route)
{
    if (!route->to || route->to->attr.lid != route->attr.dlid)
        route->to = find_destination(route);
    if (!route->to || (route->attr.is_global ? !has_gid(route->to, destination_of(route), NULL)
                                             : route->to->attr.grh_required))
        return SIMNIC_DROP_ADDRESS;
    return SIMNIC_DROP_NONE;
}

static bool is_in_subnet(const struct sim_gid *own, const struct in6_addr *address)
{
    int length = own->prefix_len + (IN6_IS_ADDR_V4MAPPED(&own->address) ? 96 : 0);
    for (int bit = 0; bit < length; bit++)
        if ((own->address.s6_addr[bit / 8] ^ address->s6_addr[bit / 8]) & 0x80 >> bit % 8)
            return false;
    return true;
}

static enum simnic_drop follow_ethernet(const struct sim_route *route, size_t packet_len)
{
    struct in6_addr destination = destination_of(route);
    const struct sim_gid *source = &route->source;
    if (route->mac != route->to->mac || !has_gid(route->to, destination, source))
        return SIMNIC_DROP_ADDRESS;
    if (sim.faults.routers &&
        (source->roce_v1 || IN6_IS_ADDR_LINKLOCAL(&source->address) ||
         IN6_IS_ADDR_LINKLOCAL(&destination) || route->attr.grh.hop_limit <= sim.faults.routers))
        return SIMNIC_DROP_ROUTER;
    if (sim.faults.subnets_apart && !is_in_subnet(source, &destination))
        return SIMNIC_DROP_ROUTER;
    size_t ip_header = IN6_IS_ADDR_V4MAPPED(&destination) ? IPV4_HEADER : IPV6_HEADER;
    if (packet_len + ROCE_HEADERS + ip_header >
        MIN(route->from->attr.netdev_mtu, route->to->attr.netdev_mtu))
        return SIMNIC_DROP_TOO_LONG;
    return SIMNIC_DROP_NONE;
}

enum simnic_drop sim_route_follow(struct sim_route *route, size_t packet_len)
{
    if (sim.faults.black_hole || route->from->attr.black_hole)
        return SIMNIC_DROP_INJECTED;
    if (!is_usable(route->from))
        return SIMNIC_DROP_PORT_DOWN;
    if (route->attr.is_global &&
        route->from->gids[route->attr.grh.sgid_index].serial != route->source.serial)
        return SIMNIC_DROP_ADDRESS;
    enum simnic_drop drop = route->from->device->model.infiniband
                                ? follow_infiniband(route)
                                : follow_ethernet(route, packet_len);
    if (!drop && route->to->attr.black_hole)
        return SIMNIC_DROP_INJECTED;
    return !drop && !is_usable(route->to) ? SIMNIC_DROP_PORT_DOWN : drop;
}

/* Two limited members of a partition cannot talk. */
bool sim_pkeys_match(uint16_t a, uint16_t b)
{
    return (a & 0x7fff) && (a & 0x7fff) == (b & 0x7fff) && ((a | b) & 0x8000);
}

static int may_make_ah(struct ibv_context *context)
{
    int error = sim_may_make(context);
    if (error)
        return error;
    if (model_of(context)->iwarp)
        return EOPNOTSUPP;
    int live = CONTEXT(context)->device->live[SIMNIC_AH];
    if (live >= model_of(context)->max_ah || (sim.faults.max_ah >= 0 && live >= sim.faults.max_ah))
        return ENOMEM;
    return sim.faults.ah_error;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    sim_check_may_block("ibv_create_ah");
    sim_sleep(sim.faults.ah_delay);
    struct sim_route route;
    int error = may_make_ah(pd->context);
    if (!error)
        error = sim_route_resolve(&route, pd->context, attr);
    if (error)
        return null_with_errno(error);
    struct sim_ah *ah = sim_alloc(sizeof(*ah));
    ah->verbs = (struct ibv_ah){.context = pd->context, .pd = pd};
    ah->route = route;
    PD(pd)->users++;
    sim_count_made(pd->context, SIMNIC_AH);
    return &ah->verbs;
}

/* On a dead device the handle may go first. Its requests then keep the structure alive. */
int ibv_destroy_ah(struct ibv_ah *ah)
{
    HOLD_FABRIC();
    sim_check_command(__func__);
    struct sim_ah *handle = container_of(ah, struct sim_ah, verbs);
    struct ibv_context *context = ah->context;
    if (sim_check_process(context))
        return EINVAL;
    if (handle->users && !CONTEXT(context)->dead) {
        sim_violate(SIMNIC_RULE_IN_USE, "ibv_destroy_ah before a completion covered %zu sends",
                    handle->users);
        return EBUSY;
    }
    PD(ah->pd)->users--;
    ah->pd = NULL;
    if (!handle->users)
        free(handle);
    return sim_count_gone(context, SIMNIC_AH);
}
