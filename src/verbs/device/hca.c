#include "verbs/device/hca.h"

#include "base/error.h"
#include "base/log.h"
#include "verbs/device/event_thread.h"
#include "verbs/device/registry.h"
#include "verbs/device/watch.h"

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct list table = {&table, &table};

/* The parent's contexts are of no use to a child, and their threads do not exist in it. */
static void forget_parent(void)
{
    pthread_mutex_init(&table_lock, NULL);
    list_init(&table);
    registry_after_fork();
    watch_after_fork();
}

static void guard_against_fork(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

static struct hca *find_or_add(const struct nic_choice *choice)
{
    list_for_each (node, &table)
        if (strcmp(container_of(node, struct hca, node)->name, choice->device) == 0)
            return container_of(node, struct hca, node);
    struct hca *hca = calloc(1, sizeof(*hca));
    if (!hca)
        return NULL;
    memcpy(hca->name, choice->device, sizeof(hca->name));
    hca->process = getpid();
    hca->numa_node = choice->numa_node;
    hca->next_vector = (unsigned)MAX(sched_getcpu(), 0); /* so that processes differ too */
    pthread_mutex_init(&hca->open_lock, NULL);
    registry_init(hca);
    list_append(&table, &hca->node);
    return hca;
}

int hca_acquire(struct hca **hca, const struct nic_choice *choice)
{
    static pthread_once_t fork_guard = PTHREAD_ONCE_INIT;
    pthread_once(&fork_guard, guard_against_fork);
    pthread_mutex_lock(&table_lock);
    *hca = find_or_add(choice);
    if (*hca)
        (*hca)->users++;
    pthread_mutex_unlock(&table_lock);
    return *hca ? 0 : fail(-ENOMEM, "out of memory for RDMA device %s", choice->device);
}

void hca_release(struct hca *hca)
{
    pthread_mutex_lock(&table_lock);
    bool last = --hca->users == 0;
    if (last)
        list_remove(&hca->node);
    pthread_mutex_unlock(&table_lock);
    if (last) {
        registry_destroy(hca);
        pthread_mutex_destroy(&hca->open_lock);
        free(hca);
    }
}

/* Where a context has one lock for all polling, each endpoint gets its own. But every context pins
 * the registered memory anew, which a finite memlock limit counts each time. */
static bool suits_another_endpoint(struct device *device)
{
    if (!device->quirks->old_provider_locks_polls || !rdma_core_is_old())
        return true;
    if (memlock_limit() == SIZE_MAX)
        return false;
    if (!atomic_exchange(&device->provider_noted, true))
        log_info("with rdma-core %d, all endpoints on %s take one lock to poll; use rdma-core %d "
                 "or later, or `ulimit -l unlimited`, with which each gets its own",
                 rdma_core_release(), device->name, RDMA_CORE_RECOMMENDED);
    return true;
}

static int share_or_open(struct device **result, struct hca *hca)
{
    list_for_each (node, &hca->devices) {
        *result = container_of(node, struct device, node);
        if (!(*result)->dead && suits_another_endpoint(*result))
            return 0;
    }
    int error = device_open(result, hca);
    if (error)
        return error;
    if (!hca->function[0])
        snprintf(hca->function, sizeof(hca->function), "%s/device",
                 (*result)->context->device->ibdev_path);
    error = event_thread_start(*result);
    if (!error && (error = registry_join(*result)))
        event_thread_stop(*result);
    if (error)
        device_close(*result);
    return error;
}

int device_acquire(struct device **device, struct hca *hca)
{
    pthread_mutex_lock(&hca->open_lock);
    int error = share_or_open(device, hca);
    if (!error)
        (*device)->users++;
    pthread_mutex_unlock(&hca->open_lock);
    return error;
}

void device_release(struct device *device)
{
    struct hca *hca = device->hca;
    pthread_mutex_lock(&hca->open_lock);
    if (--device->users == 0) {
        registry_leave(device);
        event_thread_stop(device);
        device_close(device);
    }
    pthread_mutex_unlock(&hca->open_lock);
}
