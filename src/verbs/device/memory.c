#include "verbs/device/memory.h"

#include "base/error.h"
#include "verbs/device/events.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* One for each nic_register, since nothing tells whether an address still has the pages that were
 * pinned there. The newest comes first, and so answers for its range. */
struct region {
    struct list node;
    const void *base;
    size_t len;
    struct ibv_mr *mr; /* NULL if it gave way to a newer one */
    bool key_given;    /* so work requests may be using it */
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
    policy.pinned = true;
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

static void region_free(struct region *region)
{
    if (region->mr)
        unpin(region->mr);
    free(region);
}

/* Adds `fresh` (or NULL), and unpins an older region of the same range that nothing uses. So many
 * endpoints can register one pool, and it counts once against the memlock limit. */
static void supersede(struct device *device, const void *base, size_t len, struct region *fresh)
{
    struct ibv_mr *unused = NULL;
    pthread_mutex_lock(&device->regions_lock);
    list_for_each (node, &device->regions) {
        struct region *region = container_of(node, struct region, node);
        if (!unused && region->base == base && region->len == len && !region->key_given) {
            unused = region->mr;
            region->mr = NULL;
        }
    }
    if (fresh)
        list_prepend(&device->regions, &fresh->node);
    pthread_mutex_unlock(&device->regions_lock);
    if (unused)
        unpin(unused);
}

int nic_register(struct nic *nic, void *memory, size_t len)
{
    if (!memory || !len || len > UINTPTR_MAX - (uintptr_t)memory)
        return fail(-EINVAL, "cannot register %zu bytes at %p", len, memory);
    struct region *region = malloc(sizeof(*region));
    if (!region)
        return fail(-ENOMEM, "out of memory for a registration");
    *region = (struct region){.base = memory, .len = len};

    /* Pinning is slow, so it runs outside the lock that polling threads take to find keys. */
    supersede(nic->device, memory, len, NULL);
    int error = pin(nic->device, memory, len, &region->mr);
    if (error)
        free(region);
    else
        supersede(nic->device, memory, len, region);
    return error; /* NOLINT(clang-analyzer-unix.Malloc): the list has it */
}

int nic_unregister(struct nic *nic, void *memory)
{
    struct device *device = nic->device;
    struct region *oldest = NULL;
    pthread_mutex_lock(&device->regions_lock);
    list_for_each (node, &device->regions)
        if (container_of(node, struct region, node)->base == memory)
            oldest = container_of(node, struct region, node);
    if (oldest)
        list_remove(&oldest->node);
    pthread_mutex_unlock(&device->regions_lock);

    if (!oldest)
        return fail(-ENOENT, "no registration on %s starts at %p", device->name, memory);
    region_free(oldest);
    return 0;
}

/* The newest region that touches the range decides: an older one may hold pages that are gone. */
bool regions_find(struct device *device, const void *base, size_t len, uint32_t *key)
{
    bool found = false;
    pthread_mutex_lock(&device->regions_lock);
    list_for_each (node, &device->regions) {
        struct region *region = container_of(node, struct region, node);
        size_t offset = (uintptr_t)base - (uintptr_t)region->base;
        if (offset >= region->len && (uintptr_t)region->base - (uintptr_t)base >= len)
            continue;
        found = region->mr && offset < region->len && len <= region->len - offset;
        if (found) {
            *key = region->mr->lkey;
            region->key_given = true;
        }
        break;
    }
    pthread_mutex_unlock(&device->regions_lock);
    return found;
}

void regions_release(struct device *device)
{
    list_for_each (node, &device->regions)
        region_free(container_of(node, struct region, node));
}
