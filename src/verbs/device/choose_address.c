/* The GID, partition and MTU on a port that is already chosen. */
#include "base/error.h"
#include "verbs/device/choose.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define PKEY_FULL    0x8000
#define PKEY_BASE    0x7fff
#define PKEY_DEFAULT 0xffff

#define INFINIBAND_PREFIX 64 /* bits */

#define MTU_MIN 256U
#define MTU_MAX 4096U

/* What the kernel allows for IP, UDP and transport headers when it derives a RoCE port's MTU. */
#define ROCE_HEADERS 96

bool gid_is_link_local(const struct surveyed_gid *gid)
{
    const uint8_t *bytes = gid->address.s6_addr;
    if (IN6_IS_ADDR_V4MAPPED(&gid->address))
        return bytes[12] == 169 && bytes[13] == 254;
    return IN6_IS_ADDR_LINKLOCAL(&gid->address);
}

const char *gid_flaw(const struct surveyed_gid *gid)
{
    if (gid->foreign)
        return "belongs to another network namespace; give this one an interface on the port, with "
               "an address";
    if (gid->type != IBV_GID_TYPE_ROCE_V2)
        return "is RoCE v1, which crosses no router and carries no DSCP or ECN; use a RoCE v2 one "
               "if the port has any";
    if (gid_is_link_local(gid))
        return "is link-local, so it crosses no router; give its interface an address, and leave "
               "gid_index at auto";
    return NULL;
}

static bool names_address(const struct nic_request *request)
{
    return request->netdev[0] || request->subnet.length;
}

static bool address_fits(const struct nic_request *request, const char *netdev,
                         const struct in6_addr *address)
{
    return (!request->netdev[0] || strcmp(request->netdev, netdev) == 0) &&
           (!request->subnet.length || ip_prefix_contains(&request->subnet, address));
}

static bool gid_fits(const struct surveyed_port *port, const struct surveyed_gid *gid,
                     const struct nic_request *request)
{
    if (port->kind != PORT_ROCE || !names_address(request))
        return true;
    return !gid->foreign && address_fits(request, gid->netdev, &gid->address);
}

static const struct surveyed_ipoib *named_ipoib(const struct surveyed_port *port,
                                                const struct nic_request *request)
{
    for (size_t i = 0; names_address(request) && i < port->ipoib_count; i++)
        if (address_fits(request, port->ipoib[i].netdev, &port->ipoib[i].address))
            return &port->ipoib[i];
    return NULL;
}

bool choose_has_address(const struct surveyed_port *port, const struct nic_request *request)
{
    if (!names_address(request))
        return true;
    if (port->kind == PORT_ROCE)
        return choose_best_gid(port, request, NULL) != NULL;
    return named_ipoib(port, request) != NULL;
}

/* Higher is better. Another namespace's address is last, since replies to it go elsewhere. */
static unsigned rank(const struct surveyed_gid *gid, const struct in6_addr *current)
{
    return (unsigned)!gid->foreign << 4 | (unsigned)(gid->type == IBV_GID_TYPE_ROCE_V2) << 3 |
           (unsigned)!gid_is_link_local(gid) << 2 |
           (unsigned)IN6_IS_ADDR_V4MAPPED(&gid->address) << 1 |
           (unsigned)(current && IN6_ARE_ADDR_EQUAL(current, &gid->address));
}

const struct surveyed_gid *choose_best_gid(const struct surveyed_port *port,
                                           const struct nic_request *request,
                                           const struct in6_addr *current)
{
    if (port->kind == PORT_INFINIBAND)
        return port->gid_count ? &port->gids[0] : NULL;
    const struct surveyed_gid *best = NULL;
    for (size_t i = 0; i < port->gid_count; i++) {
        const struct surveyed_gid *gid = &port->gids[i];
        if (gid_fits(port, gid, request) && (!best || rank(gid, current) > rank(best, current)))
            best = gid;
    }
    return best;
}

static int choose_gid(const struct nic_request *request, const struct in6_addr *current,
                      struct selection *selection)
{
    const struct surveyed_port *port = selection->port;
    if (!port->gid_count)
        return fail(-EADDRNOTAVAIL, "%s:%u has no GID; give its network interface an address",
                    port->device, port->number);
    const struct surveyed_gid *gid =
        request->gid_index < 0 ? choose_best_gid(port, request, current) : NULL;
    for (size_t i = 0; i < port->gid_count; i++)
        if (port->gids[i].index == request->gid_index)
            gid = &port->gids[i];
    selection->gid = gid;
    if (gid && gid_fits(port, gid, request))
        return 0;

    struct text gids = {0};
    describe_gids(port, &gids);
    if (!gid)
        return fail(-EADDRNOTAVAIL,
                    "%s:%u has no GID at index %d; set gid_index to auto or one of %s",
                    port->device, port->number, request->gid_index, gids.chars);
    struct text asked = {0};
    describe_request(request, &asked);
    return fail(-EINVAL, "gid_index = %d disagrees with %s; leave it out. The GIDs of %s:%u are %s",
                request->gid_index, asked.chars, port->device, port->number, gids.chars);
}

/* Returns the index, or -1. A partition is named by its low 15 bits; full membership is better. */
static int find_pkey(const struct surveyed_port *port, int wanted)
{
    int limited = -1;
    for (size_t i = 0; i < port->pkey_count; i++) {
        int base = port->pkeys[i] & PKEY_BASE;
        if (!base || (wanted > 0 && base != (wanted & PKEY_BASE)))
            continue;
        if (port->pkeys[i] & PKEY_FULL)
            return (int)i;
        if (wanted > 0 && limited < 0)
            limited = (int)i;
    }
    return limited;
}

static int refuse_pkey(const struct surveyed_port *port, int wanted)
{
    struct text table = {0};
    for (size_t i = 0; i < port->pkey_count; i++) {
        if (!(port->pkeys[i] & PKEY_BASE))
            continue;
        text_separate(&table, ", ");
        text_add(&table, "0x%04x", port->pkeys[i]);
    }
    const char *keys = table.len ? table.chars : "none";
    if (wanted > 0)
        return fail(-EADDRNOTAVAIL,
                    "%s:%u is not in partition 0x%04x; add it at the subnet manager, or set pkey "
                    "to one that it has: %s",
                    port->device, port->number, (unsigned)wanted, keys);
    return fail(-EADDRNOTAVAIL,
                "%s:%u is a full member of no partition, and two limited members cannot talk; if "
                "its peers are full members, set pkey to one that it has: %s",
                port->device, port->number, keys);
}

static int choose_pkey(const struct surveyed_port *port, const struct nic_request *request,
                       struct nic_choice *choice)
{
    int wanted = request->pkey;
    if (port->kind == PORT_ROCE) {
        choice->pkey = PKEY_DEFAULT;
        if (wanted > 0 && (wanted | PKEY_FULL) != PKEY_DEFAULT)
            return fail(-EADDRNOTAVAIL,
                        "%s:%u is RoCE, which has no partition 0x%04x; leave pkey out, and choose "
                        "a VLAN with netdev",
                        port->device, port->number, (unsigned)wanted);
        return 0;
    }
    const struct surveyed_ipoib *ipoib = named_ipoib(port, request);
    if (wanted <= 0 && ipoib)
        wanted = ipoib->pkey;
    int index = find_pkey(port, wanted);
    if (index < 0)
        return refuse_pkey(port, wanted);
    choice->pkey = port->pkeys[index];
    choice->pkey_index = (uint16_t)index;
    return 0;
}

/* irdma leaves no room for headers, and no driver looks at a VLAN's smaller MTU. */
uint32_t choose_mtu(const struct surveyed_port *port, const struct surveyed_gid *gid)
{
    uint32_t mtu = MTU_MIN;
    for (unsigned code = IBV_MTU_256; code < port->attr.active_mtu && mtu < MTU_MAX; code++)
        mtu *= 2;
    while (gid && gid->netdev_mtu && mtu + ROCE_HEADERS > gid->netdev_mtu && mtu > MTU_MIN)
        mtu /= 2;
    return mtu;
}

struct nic_choice choose_port_only(const struct surveyed_port *port)
{
    bool ethernet = port->kind == PORT_ROCE;
    struct nic_choice choice = {
        .port = port->number,
        .ethernet = ethernet,
        .grh_required = !ethernet && (port->attr.flags & IBV_QPF_GRH_REQUIRED),
        .lid = ethernet ? 0 : port->attr.lid, /* irdma reports LID 1 */
        .mtu = choose_mtu(port, NULL),
        .numa_node = port->numa_node,
        .forced_class = port->forced_class,
    };
    snprintf(choice.device, sizeof(choice.device), "%s", port->device);
    return choice;
}

int choose_address(const struct nic_request *request, const struct in6_addr *current,
                   struct selection *selection)
{
    int error = choose_gid(request, current, selection);
    if (error)
        return error;
    const struct surveyed_port *port = selection->port;
    const struct surveyed_gid *gid = selection->gid;
    struct nic_choice *choice = &selection->choice;
    *choice = choose_port_only(port);
    choice->gid_index = gid->index;
    choice->gid = gid->address;
    choice->prefix_length = choice->ethernet ? gid->prefix_length : INFINIBAND_PREFIX;
    choice->roce_v1 = choice->ethernet && gid->type != IBV_GID_TYPE_ROCE_V2;
    choice->mtu = choose_mtu(port, gid);
    choice->gid_flaw = choice->ethernet ? gid_flaw(gid) : NULL;
    snprintf(choice->netdev, sizeof(choice->netdev), "%s", gid->netdev);
    return choose_pkey(port, request, choice);
}
