#include "verbs/device/memory.h"

#include "base/error.h"
#include "verbs/device/events.h"

#include <errno.h>
#include <unistd.h>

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
static int pin(struct device *device, void *memory, size_t len, unsigned access, struct ibv_mr **mr)
{
    *mr = ibv_reg_mr(device->pd, memory, len, access | IBV_ACCESS_RELAXED_ORDERING);
    if (!*mr && errno == EFAULT)
        return fail(-EFAULT,
                    "cannot register %zu bytes at %p: they must be mapped and readable, and before "
                    "Linux 6.2 a read-only mapping must be MAP_PRIVATE",
                    len, memory);
    if (!*mr)
        return creation_error(device, "a memory registration", len);
    registered_bytes += len;
    return 0;
}

void unpin_memory(void *mr)
{
    registered_bytes -= ((struct ibv_mr *)mr)->length;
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
    error = pin(nic->device, pinned->pages.base, len, IBV_ACCESS_LOCAL_WRITE, &pinned->mr);
    if (error)
        pages_unmap(&pinned->pages);
    return error;
}

void pinned_unmap(struct pinned *pinned)
{
    if (pinned->mr)
        unpin_memory(pinned->mr);
    pages_unmap(&pinned->pages);
}

int nic_register(struct nic *nic, void *memory, size_t len)
{
    if (!memory || !len || len > UINTPTR_MAX - (uintptr_t)memory)
        return fail(-EINVAL, "cannot register %zu bytes at %p", len, memory);
    struct device *device = nic->device;
    regions_make_way(&device->regions, memory, len);
    struct ibv_mr *mr;
    int error = pin(device, memory, len, IBV_ACCESS_LOCAL_WRITE, &mr);
    bool read_only = error == -EFAULT;
    if (read_only)
        error = pin(device, memory, len, 0, &mr);
    if (error)
        return error;
    if (read_only)
        device->has_read_only = true;
    return regions_add(&device->regions, memory, len,
                       (struct registration){mr, mr->lkey, read_only});
}

int nic_check_destination(struct nic *nic, const struct iovec *place, int count)
{
    if (!nic || !place || !nic->device->has_read_only)
        return 0;
    for (int i = 0; i < count; i++)
        if (regions_any_read_only(&nic->device->regions, place[i].iov_base, place[i].iov_len))
            return fail(-EFAULT,
                        "cannot receive into the %zu bytes at %p: they were read-only when they "
                        "were registered, and so serve only for sending",
                        place[i].iov_len, place[i].iov_base);
    return 0;
}

int nic_unregister(struct nic *nic, void *memory)
{
    if (!regions_remove(&nic->device->regions, memory))
        return fail(-ENOENT, "no registration on %s starts at %p", nic->device->name, memory);
    return 0;
}
