#include "verbs/device/device.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
    if (device->refused)
        return fail(-ENODEV,
                    "the kernel refuses verbs on %s because this process changed its user, group "
                    "or capabilities after opening it; drop privileges before verve_open",
                    device->name);
    return fail(-ENODEV,
                "RDMA device %s has failed or was removed (see dmesg); it will be used again once "
                "it is back",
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
    device->quirks = quirks_of(device->limits.vendor_id);
    device->pd = ibv_alloc_pd(device->context);
    if (!device->pd)
        return fail_errno("cannot allocate a protection domain on %s", device->name);
    return 0;
}

void device_close(struct device *device)
{
    if (device->pd)
        ibv_dealloc_pd(device->pd);
    if (device->context)
        ibv_close_device(device->context);
    pthread_mutex_destroy(&device->nics_lock);
    pthread_mutex_destroy(&device->links_lock);
    pthread_cond_destroy(&device->job_done);
    free(device);
}

int device_open(struct device **result, struct hca *hca)
{
    struct device *device = calloc(1, sizeof(*device));
    if (!device)
        return fail(-ENOMEM, "out of memory for RDMA device %s", hca->name);
    device->hca = hca;
    memcpy(device->name, hca->name, sizeof(device->name));
    device->process = getpid();
    device->user = geteuid();
    device->group = getegid();
    pthread_cond_init(&device->job_done, NULL);
    list_init(&device->jobs);
    pthread_mutex_init(&device->nics_lock, NULL);
    pthread_mutex_init(&device->links_lock, NULL);
    list_init(&device->nics);
    list_init(&device->links);
    int error = set_up(device);
    if (error) {
        device_close(device);
        return error;
    }
    *result = device;
    return 0;
}
