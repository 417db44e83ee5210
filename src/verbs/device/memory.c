#include "verbs/device/memory.h"

#include "base/error.h"
#include "verbs/device/events.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

struct region {
    struct list node;
    struct ibv_mr *mr;
    unsigned users;
};

static atomic_size_t registered_bytes; /* on all devices, as the memlock limit counts them */

int creation_error(struct device *device, const char *what, size_t bytes)
{
    int cause = errno;
    if (device_is_cause(device, cause))
        return device_dead_error(device);
    size_t limit = memlock_limit();
    if (limit == SIZE_MAX || (cause != ENOMEM && cause != EPERM)) {
        errno = cause;
        return fail_errno("cannot create %s of %zu KiB on %s", what, bytes / KIB, device->name);
    }
    size_t in_use = registered_bytes;
    size_t enough = ROUND_UP(2 * MAX(in_use + bytes, limit), 8 * MIB);
    return fail(-ENOMEM,
                "cannot create %s on %s: it needs %zu KiB of locked memory beside the %zu KiB "
                "already registered, and the memlock limit is %zu KiB; raise it with `ulimit -l "
                "%zu` (systemd: LimitMEMLOCK=infinity, Docker: --ulimit memlock=-1)",
                what, device->name, ROUND_UP(bytes, KIB) / KIB, in_use / KIB, limit / KIB,
                enough / KIB);
}

/* Relaxed ordering is safe because data is read only after its completion. */
static int pin(struct device *device, void *memory, size_t len, struct ibv_mr **mr)
{
    *mr = ibv_reg_mr(device->pd, memory, len, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING);
    if (!*mr && errno == EFAULT)
        return fail(-EFAULT, "cannot register %zu bytes at %p: they must be mapped and writable",
                    len, memory);
    if (!*mr)
        return creation_error(device, "a memory registration", len);
    registered_bytes += len;
    return 0;
}

static void unpin(struct ibv_mr *mr)
{
    registered_bytes -= mr->length;
    ibv_dereg_mr(mr);
}

int pinned_map(struct pinned *pinned, struct nic *nic, size_t len, struct page_policy policy)
{
    if (policy.numa_node < 0)
        policy.numa_node = nic->current->choice.numa_node;
    int error = pages_map(&pinned->pages, len, &policy);
    if (error)
        return error;
    /* Only what is used of the last hugepage, since the rest would count against the limit. */
    len = ROUND_UP(len, (size_t)sysconf(_SC_PAGESIZE));
    error = pin(nic->device, pinned->pages.base, len, &pinned->mr);
    if (error)
        pages_unmap(&pinned->pages);
    return error;
}

void pinned_unmap(struct pinned *pinned)
{
    if (pinned->mr)
        unpin(pinned->mr);
    pages_unmap(&pinned->pages);
}

static struct region *region_at(struct device *device, const void *memory)
{
    list_for_each (node, &device->regions) {
        struct region *region = container_of(node, struct region, node);
        if (region->mr->addr == memory)
            return region;
    }
    return NULL;
}

static void region_free(struct region *region)
{
    unpin(region->mr);
    free(region);
}

/* Counts one more user of the region at `memory`, which is `fresh` if there is none yet. Returns
 * the number of users, 0 if there is no region, or an error. */
static int region_use(struct device *device, void *memory, size_t len, struct region *fresh)
{
    pthread_mutex_lock(&device->regions_lock);
    struct region *region = region_at(device, memory);
    if (!region && fresh) {
        region = fresh;
        list_append(&device->regions, &region->node);
    }
    int users = 0;
    if (region && len > region->mr->length)
        users = fail(-EEXIST, "%p is already registered with only %zu bytes; unregister it first",
                     memory, region->mr->length);
    else if (region)
        users = (int)++region->users;
    pthread_mutex_unlock(&device->regions_lock);
    return users;
}

int nic_register(struct nic *nic, void *memory, size_t len)
{
    if (!memory || !len || len > UINTPTR_MAX - (uintptr_t)memory)
        return fail(-EINVAL, "cannot register %zu bytes at %p", len, memory);
    int users = region_use(nic->device, memory, len, NULL);
    if (users)
        return MIN(users, 0);

    /* Pinning is slow, so it runs outside the lock that polling threads take to find keys. */
    struct region *fresh = calloc(1, sizeof(*fresh));
    if (!fresh)
        return fail(-ENOMEM, "out of memory for a registration");
    int error = pin(nic->device, memory, len, &fresh->mr);
    if (error) {
        free(fresh);
        return error;
    }
    users = region_use(nic->device, memory, len, fresh);
    if (users != 1) /* another thread was quicker */
        region_free(fresh);
    return MIN(users, 0); /* NOLINT(clang-analyzer-unix.Malloc): the list has it */
}

int nic_unregister(struct nic *nic, void *memory)
{
    struct device *device = nic->device;
    pthread_mutex_lock(&device->regions_lock);
    struct region *region = region_at(device, memory);
    bool last = region && --region->users == 0;
    if (last)
        list_remove(&region->node);
    pthread_mutex_unlock(&device->regions_lock);

    if (!region)
        return fail(-ENOENT, "no registration on %s starts at %p", device->name, memory);
    if (last)
        region_free(region);
    return 0;
}

bool regions_find(struct device *device, const void *base, size_t len, uint32_t *key)
{
    bool found = false;
    pthread_mutex_lock(&device->regions_lock);
    list_for_each (node, &device->regions) {
        const struct ibv_mr *mr = container_of(node, struct region, node)->mr;
        size_t offset = (uintptr_t)base - (uintptr_t)mr->addr;
        found = offset <= mr->length && len <= mr->length - offset;
        if (found) {
            *key = mr->lkey;
            break;
        }
    }
    pthread_mutex_unlock(&device->regions_lock);
    return found;
}

void regions_release(struct device *device)
{
    list_for_each (node, &device->regions)
        region_free(container_of(node, struct region, node));
}
