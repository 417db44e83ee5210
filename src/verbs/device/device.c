#include "verbs/device/device.h"

#include "base/error.h"
#include "verbs/device/events.h"
#include "verbs/device/memory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

int verbs_errno(int result)
{
    if (result == -1)
        return errno > 0 ? errno : EIO;
    return abs(result);
}

bool device_inherited(const struct device *device)
{
    return device->process != getpid();
}

int device_dead_error(const struct device *device)
{
    return fail(-ENODEV,
                "RDMA device %s has failed or was removed (see dmesg); once it is back, close the "
                "endpoint and open a new one",
                device->name);
}

static int open_context(struct device *device)
{
    struct ibv_device **all = ibv_get_device_list(NULL);
    if (!all)
        return fail_errno("cannot list the RDMA devices");
    struct ibv_device **found = all;
    while (*found && strcmp(ibv_get_device_name(*found), device->name) != 0)
        found++;

    int error = 0;
    if (!*found)
        error = device_dead_error(device);
    else if (!(device->context = ibv_open_device(*found)))
        error = fail_errno("cannot open RDMA device %s (see /dev/infiniband)", device->name);
    ibv_free_device_list(all);
    return error;
}

static int set_up(struct device *device)
{
    int error = open_context(device);
    if (error)
        return error;
    errno = verbs_errno(ibv_query_device(device->context, &device->limits));
    if (errno)
        return fail_errno("cannot query RDMA device %s", device->name);
    device->pd = ibv_alloc_pd(device->context);
    if (!device->pd)
        return fail_errno("cannot allocate a protection domain on %s", device->name);
    return events_start(device);
}

static void destroy(struct device *device)
{
    regions_release(device);
    if (device->pd)
        ibv_dealloc_pd(device->pd);
    if (device->context)
        ibv_close_device(device->context);
    pthread_mutex_destroy(&device->regions_lock);
    pthread_mutex_destroy(&device->nics_lock);
    pthread_mutex_destroy(&device->watchers_lock);
    free(device);
}

static int find_or_open(struct device **result, const char *name)
{
    list_for_each (node, &table) {
        *result = container_of(node, struct device, node);
        if (!(*result)->dead && strcmp((*result)->name, name) == 0)
            return 0;
    }

    struct device *device = calloc(1, sizeof(*device));
    if (!device)
        return fail(-ENOMEM, "out of memory for RDMA device %s", name);
    snprintf(device->name, sizeof(device->name), "%s", name);
    device->process = getpid();
    pthread_mutex_init(&device->regions_lock, NULL);
    pthread_mutex_init(&device->nics_lock, NULL);
    pthread_mutex_init(&device->watchers_lock, NULL);
    list_init(&device->regions);
    list_init(&device->nics);
    list_init(&device->watchers);
    int error = set_up(device);
    if (error) {
        destroy(device);
        return error;
    }
    list_append(&table, &device->node);
    *result = device;
    return 0;
}

int device_acquire(struct device **device, const char *name)
{
    pthread_once(&fork_guard, guard_against_fork);
    pthread_mutex_lock(&table_lock);
    int error = find_or_open(device, name);
    if (!error)
        (*device)->users++;
    pthread_mutex_unlock(&table_lock);
    return error;
}

void device_release(struct device *device)
{
    pthread_mutex_lock(&table_lock);
    bool last = --device->users == 0;
    if (last)
        list_remove(&device->node);
    pthread_mutex_unlock(&table_lock);
    if (last) {
        events_stop(device);
        destroy(device);
    }
}
