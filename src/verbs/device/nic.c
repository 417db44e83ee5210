#include "verbs/device/nic.h"

#include "base/error.h"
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
    if (error)
        device_close(*result);
    else
        list_append(&table, &(*result)->node);
    return error;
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
        regions_release(device);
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

    pthread_mutex_lock(&nic->device->nics_lock);
    list_append(&nic->device->nics, &nic->node);
    nic_check_gids(nic); /* nobody was listening for events until now */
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
