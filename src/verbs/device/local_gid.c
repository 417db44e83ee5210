#include "verbs/device/local_gid.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/log.h"
#include "verbs/device/events.h"
#include "verbs/device/watch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* A survey is too slow for each path, and no event announces a VLAN's new MTU. */
#define GID_CACHE_LIFE SECOND

static bool same_choice(const struct nic_choice *a, const struct nic_choice *b)
{
    return a->gid_index == b->gid_index && IN6_ARE_ADDR_EQUAL(&a->gid, &b->gid) &&
           a->ethernet == b->ethernet && a->roce_v1 == b->roce_v1 &&
           a->grh_required == b->grh_required && a->lid == b->lid && a->pkey == b->pkey &&
           a->pkey_index == b->pkey_index && a->mtu == b->mtu &&
           a->prefix_length == b->prefix_length && a->forced_class == b->forced_class &&
           strcmp(a->netdev, b->netdev) == 0;
}

static const struct local_gid *find_or_add(struct nic *nic, const struct nic_choice *choice)
{
    struct local_gid *sgid = nic->gids;
    while (sgid && !same_choice(&sgid->choice, choice))
        sgid = sgid->next;
    if (!sgid) {
        sgid = calloc(1, sizeof(*sgid));
        if (!sgid)
            return fail(NULL, "out of memory for an address of %s", choice->device);
        sgid->choice = *choice;
        sgid->next = nic->gids;
        nic->gids = sgid;
    }
    sgid->gone = false;
    return sgid;
}

int nic_adopt_gid(struct nic *nic, const struct nic_choice *choice)
{
    const struct local_gid *sgid = find_or_add(nic, choice);
    if (!sgid)
        return -ENOMEM;
    nic->current = sgid;
    return 0;
}

static bool port_still_has(struct ibv_context *context, const struct ibv_port_attr *port,
                           const struct nic_choice *choice)
{
    struct ibv_gid_entry entry;
    if (ibv_query_gid_ex(context, choice->port, choice->gid_index, &entry, 0) ||
        memcmp(&entry.gid, &choice->gid, sizeof(entry.gid)) != 0)
        return false;
    if (choice->ethernet)
        return (entry.gid_type == IBV_GID_TYPE_ROCE_V2) != choice->roce_v1;
    __be16 pkey;
    return port->lid == choice->lid &&
           ibv_query_pkey(context, choice->port, choice->pkey_index, &pkey) == 0 &&
           ntohs(pkey) == choice->pkey;
}

/* Marks the addresses that the port no longer has, and returns whether it is active. A port that is
 * down proves nothing: its addresses usually come back with it. */
static bool check_gids(struct nic *nic)
{
    struct ibv_port_attr port;
    if (ibv_query_port(nic->device->context, nic->port, &port) || port.state != IBV_PORT_ACTIVE)
        return false;
    nic->active_mtu = port.active_mtu;
    for (struct local_gid *sgid = nic->gids; sgid; sgid = sgid->next)
        sgid->gone = !port_still_has(nic->device->context, &port, &sgid->choice);
    return true;
}

static void log_change(const struct nic *nic, const struct local_gid *before, int error)
{
    const struct local_gid *now = nic->current;
    char gid[IP_TEXT_SIZE];
    if (error && !nic->selection_failed)
        log_warning("%s", verve_errmsg());
    else if (!error && (nic->selection_failed || now != before))
        log_info("%s port %u now uses GID %u (%s) and MTU %u", now->choice.device, nic->port,
                 now->choice.gid_index, ip_format(&now->choice.gid, gid), now->choice.mtu);
}

int nic_refresh(struct nic *nic)
{
    const struct local_gid *before = nic->current;
    struct nic_choice choice = before->choice;
    unsigned downs = nic->downs;
    nic->port_events_seen = nic->device->port_events;
    bool active = check_gids(nic);
    memset(nic->gid_cache, 0, sizeof(nic->gid_cache));
    int error = nic_reselect(&nic->request, &choice);
    if (!active && (error == -ENODEV || error == -EINVAL)) /* its address went with its link */
        error = fail(-ENETDOWN, "%s:%u is not active; check its cable and bring its link up",
                     choice.device, nic->port);
    if (!error)
        error = nic_adopt_gid(nic, &choice);
    /* A survey may also fail for want of a descriptor, and no event would end that. */
    watch_set_usable(nic, !error || (active && error != -ENETDOWN && !before->gone), downs);
    async_events_raise_all(nic->device, ASYNC_PORT);
    log_change(nic, before, error);
    nic->selection_failed = error != 0;
    return error;
}

void nic_catch_up(struct nic *nic)
{
    unsigned downs = nic->downs;
    nic->port_events_seen = nic->device->port_events;
    bool active = check_gids(nic);
    if (active == nic->selection_failed || (active && nic->current->gone))
        nic_refresh(nic);
    else
        watch_set_usable(nic, active, downs);
}

/* No event announces a new Ethernet MTU. */
static bool mtu_changed(const struct nic *nic)
{
    struct ibv_port_attr port;
    return nic->current->choice.ethernet &&
           (ibv_query_port(nic->device->context, nic->port, &port) ||
            port.active_mtu != nic->active_mtu);
}

static bool may_be_gid(const struct nic *nic, const struct in6_addr *ip)
{
    if (!nic->current->choice.ethernet || IN6_IS_ADDR_LOOPBACK(ip) || IN6_IS_ADDR_UNSPECIFIED(ip))
        return false;
    return !IN6_IS_ADDR_V4MAPPED(ip) || ip->s6_addr[12] != IN_LOOPBACKNET;
}

/* The kernel has routed to the peer from `local_ip`, so among equally good GIDs that one wins. */
static int select_for(struct nic *nic, const struct in6_addr *local_ip,
                      const struct local_gid **sgid)
{
    const struct nic_choice *current = &nic->current->choice;
    struct nic_choice choice = *current;
    choice.gid = *local_ip;
    int error = nic_reselect(&nic->request, &choice);
    if (error == -EMFILE || error == -ENFILE || error == -ENOMEM)
        return error;
    *sgid = nic->current;
    if (error) /* the open device may well work for a process that can no longer open it */
        return 0;
    if (choice.gid_index == current->gid_index) {
        error = same_choice(&choice, current) ? 0 : nic_refresh(nic);
        *sgid = nic->current;
    } else if (IN6_ARE_ADDR_EQUAL(&choice.gid, local_ip)) {
        *sgid = find_or_add(nic, &choice);
    }
    return *sgid ? error : -ENOMEM;
}

static int cached_select_for(struct nic *nic, const struct in6_addr *local_ip,
                             const struct local_gid **sgid)
{
    struct gid_cache_entry *oldest = nic->gid_cache;
    int64_t now = clock_from_kernel();
    for (struct gid_cache_entry *entry = oldest; entry < nic->gid_cache + GID_CACHE_SIZE; entry++) {
        if (now < entry->expires && IN6_ARE_ADDR_EQUAL(&entry->local_ip, local_ip)) {
            *sgid = entry->sgid;
            return 0;
        }
        if (entry->expires < oldest->expires)
            oldest = entry;
    }
    int error = select_for(nic, local_ip, sgid);
    if (!error)
        *oldest = (struct gid_cache_entry){*local_ip, *sgid, clock_from_kernel() + GID_CACHE_LIFE};
    return error;
}

int nic_local_gid(struct nic *nic, const struct in6_addr *local_ip, const struct local_gid **sgid)
{
    struct device *device = nic->device;
    int error = 0;
    bool new_mtu = !device->dead && mtu_changed(nic); /* slow, so outside the lock */
    pthread_mutex_lock(&device->nics_lock);
    if (!device->dead && (nic->selection_failed || nic->current->gone || new_mtu))
        error = nic_refresh(nic);
    *sgid = nic->current;
    if (!device->dead && !error && may_be_gid(nic, local_ip))
        error = cached_select_for(nic, local_ip, sgid);
    pthread_mutex_unlock(&device->nics_lock);
    return device->dead ? device_dead_error(device) : error;
}

void nic_current(struct nic *nic, struct nic_choice *choice)
{
    *choice = nic->current->choice;
}

bool nic_shares_subnet(struct nic *nic, const struct in6_addr *gid)
{
    const struct nic_choice *own = &nic->current->choice;
    return own->prefix_length &&
           ip_prefix_contains(&(struct ip_prefix){own->gid, own->prefix_length}, gid);
}
