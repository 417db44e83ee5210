#include "verbs/device/nic.h"

#include "base/error.h"
#include "base/log.h"
#include "verbs/device/event_thread.h"
#include "verbs/device/local_gid.h"
#include "verbs/device/memory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t fork_guard = PTHREAD_ONCE_INIT;
static struct list table = {&table, &table};

/* The parent's contexts are of no use to a child, and their threads do not exist in it. */
static void forget_parent(void)
{
    pthread_mutex_init(&table_lock, NULL);
    list_init(&table);
}

static void guard_against_fork(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

static int find_or_open(struct device **result, const char *name)
{
    list_for_each (node, &table) {
        *result = container_of(node, struct device, node);
        if (!(*result)->dead && strcmp((*result)->name, name) == 0)
            return 0;
    }
    int error = device_open(result, name);
    if (error)
        return error;
    error = event_thread_start(*result);
    if (error) {
        device_close(*result);
        return error;
    }
    regions_init(&(*result)->regions, unpin_memory);
    list_append(&table, &(*result)->node);
    return 0;
}

static int device_acquire(struct device **device, const char *name)
{
    pthread_once(&fork_guard, guard_against_fork);
    pthread_mutex_lock(&table_lock);
    int error = find_or_open(device, name);
    if (!error)
        (*device)->users++;
    pthread_mutex_unlock(&table_lock);
    return error;
}

static void device_release(struct device *device)
{
    pthread_mutex_lock(&table_lock);
    bool last = --device->users == 0;
    if (last)
        list_remove(&device->node);
    pthread_mutex_unlock(&table_lock);
    if (last) {
        event_thread_stop(device);
        regions_destroy(&device->regions);
        device_close(device);
    }
}

static void nic_free(struct nic *nic)
{
    while (nic->gids) {
        struct local_gid *sgid = nic->gids;
        nic->gids = sgid->next;
        free(sgid);
    }
    free(nic);
}

/* With a thread domain the provider takes no lock to post, and gives the queue pairs a doorbell
 * register of their own. Those run out, and then the plain domain does as well as before. */
static void open_thread_domain(struct nic *nic)
{
    struct device *device = nic->device;
    nic->pd = device->pd;
    struct ibv_td *td = ibv_alloc_td(device->context, &(struct ibv_td_init_attr){0});
    if (!td)
        return;
    struct ibv_parent_domain_init_attr attributes = {.pd = device->pd, .td = td};
    struct ibv_pd *parent = ibv_alloc_parent_domain(device->context, &attributes);
    if (!parent) {
        ibv_dealloc_td(td);
        return;
    }
    nic->thread_domain = td;
    nic->pd = parent;
}

static void note_shared_lock(struct device *device)
{
    if (device->quirks->old_provider_locks_polls &&
        !atomic_exchange(&device->provider_noted, true) && rdma_core_is_old())
        log_info("with rdma-core %d, all endpoints on %s take one lock to poll; use rdma-core %d "
                 "or later, or one process for each endpoint",
                 rdma_core_release(), device->name, RDMA_CORE_RECOMMENDED);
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
    error = nic_adopt_gid(nic, &choice);
    if (!error)
        error = device_acquire(&nic->device, choice.device);
    if (error) {
        nic_free(nic);
        return error;
    }

    struct device *device = nic->device;
    open_thread_domain(nic);
    nic->comp_vector =
        (int)(device->next_vector++ % (unsigned)MAX(device->context->num_comp_vectors, 1));

    pthread_mutex_lock(&device->nics_lock);
    bool shared = !list_empty(&device->nics);
    list_append(&device->nics, &nic->node);
    nic_check_gids(nic); /* nobody was listening for events until now */
    pthread_mutex_unlock(&device->nics_lock);
    if (shared)
        note_shared_lock(device);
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
    if (nic->thread_domain) {
        ibv_dealloc_pd(nic->pd);
        ibv_dealloc_td(nic->thread_domain);
    }
    device_release(nic->device);
    nic_free(nic);
}
