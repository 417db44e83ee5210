/* Follows a port's addresses. New paths start from the best one; old paths keep theirs for as long
 * as the port has it. */
#include "base/error.h"
#include "base/log.h"
#include "verbs/device/events.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static bool same_choice(const struct nic_choice *a, const struct nic_choice *b)
{
    return a->gid_index == b->gid_index && IN6_ARE_ADDR_EQUAL(&a->gid, &b->gid) &&
           a->ethernet == b->ethernet && a->roce_v1 == b->roce_v1 &&
           a->grh_required == b->grh_required && a->lid == b->lid && a->pkey == b->pkey &&
           a->pkey_index == b->pkey_index && a->mtu == b->mtu &&
           a->forced_class == b->forced_class && strcmp(a->netdev, b->netdev) == 0;
}

static int adopt(struct nic *nic, const struct nic_choice *choice)
{
    struct source *source = nic->sources;
    while (source && !same_choice(&source->choice, choice))
        source = source->next;
    if (!source) {
        source = calloc(1, sizeof(*source));
        if (!source)
            return fail(-ENOMEM, "out of memory for an address of %s", choice->device);
        source->choice = *choice;
        source->next = nic->sources;
        nic->sources = source;
    }
    source->gone = false;
    nic->current = source;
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

/* A port that is down proves nothing: its addresses usually come back with it. */
static void check_sources(struct nic *nic)
{
    struct ibv_port_attr port;
    if (ibv_query_port(nic->device->context, nic->port, &port) || port.state != IBV_PORT_ACTIVE)
        return;
    nic->active_mtu = port.active_mtu;
    for (struct source *source = nic->sources; source; source = source->next)
        source->gone = !port_still_has(nic->device->context, &port, &source->choice);
}

static void log_change(const struct nic *nic, const struct source *before, int error)
{
    const struct source *now = nic->current;
    char gid[IP_TEXT_SIZE];
    if (error && !nic->unusable)
        log_warning("%s", verve_errmsg());
    else if (!error && (nic->unusable || now != before))
        log_info("%s port %u now uses GID %u (%s) and MTU %u", now->choice.device, nic->port,
                 now->choice.gid_index, ip_format(&now->choice.gid, gid), now->choice.mtu);
}

int nic_refresh(struct nic *nic)
{
    const struct source *before = nic->current;
    struct nic_choice choice = before->choice;
    check_sources(nic);
    int error = nic_reselect(&nic->request, &choice);
    if (!error)
        error = adopt(nic, &choice);
    events_tell_all(nic->device, NEWS_PORT);
    log_change(nic, before, error);
    nic->unusable = error != 0;
    return error;
}

/* No event announces a new Ethernet MTU. */
static bool mtu_changed(const struct nic *nic)
{
    struct ibv_port_attr port;
    return nic->current->choice.ethernet &&
           (ibv_query_port(nic->device->context, nic->port, &port) ||
            port.active_mtu != nic->active_mtu);
}

int nic_source(struct nic *nic, const struct source **source)
{
    struct device *device = nic->device;
    int error = 0;
    pthread_mutex_lock(&device->nics_lock);
    if (!device->dead && (nic->unusable || nic->current->gone || mtu_changed(nic)))
        error = nic_refresh(nic);
    *source = nic->current;
    pthread_mutex_unlock(&device->nics_lock);
    return device->dead ? device_dead_error(device) : error;
}

void nic_current(struct nic *nic, struct nic_choice *choice)
{
    *choice = nic->current->choice;
}

static void nic_free(struct nic *nic)
{
    while (nic->sources) {
        struct source *source = nic->sources;
        nic->sources = source->next;
        free(source);
    }
    free(nic);
}

int nic_open(struct nic **result, const struct nic_request *request)
{
    struct nic_choice choice;
    int error = nic_select(request, &choice);
    if (error)
        return error;
    struct nic *nic = calloc(1, sizeof(*nic));
    if (!nic)
        return fail(-ENOMEM, "out of memory for a port of %s", choice.device);
    nic->request = *request;
    nic->port = choice.port;
    error = adopt(nic, &choice);
    if (!error)
        error = device_acquire(&nic->device, choice.device);
    if (error) {
        nic_free(nic);
        return error;
    }

    pthread_mutex_lock(&nic->device->nics_lock);
    list_append(&nic->device->nics, &nic->node);
    check_sources(nic); /* nobody was listening for events until now */
    pthread_mutex_unlock(&nic->device->nics_lock);
    *result = nic;
    return 0;
}

void nic_close(struct nic *nic)
{
    if (!nic || device_inherited(nic->device))
        return;
    pthread_mutex_lock(&nic->device->nics_lock);
    list_remove(&nic->node);
    pthread_mutex_unlock(&nic->device->nics_lock);
    device_release(nic->device);
    nic_free(nic);
}
