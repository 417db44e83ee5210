#include "verbs/device/memory.h"

#include "base/error.h"
#include "verbs/device/events.h"

#include <errno.h>
#include <stdlib.h>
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
#define READ_ONLY  IBV_ACCESS_RELAXED_ORDERING
#define READ_WRITE (READ_ONLY | IBV_ACCESS_LOCAL_WRITE)

/* A removal may show in a verb before its event is read. */
static int pin_error(struct device *device, size_t len)
{
    int cause = errno;
    if (cause == EIO && ibv_query_port(device->context, 1, &(struct ibv_port_attr){0}))
        device_fail(device);
    errno = cause;
    return creation_error(device, "a memory registration", len);
}

static int pin_host(struct device *device, void *memory, size_t len, unsigned access,
                    struct ibv_mr **mr)
{
    *mr = ibv_reg_mr(device->pd, memory, len, access);
    if (!*mr && errno == EFAULT)
        return fail(-EFAULT,
                    "cannot register %zu bytes at %p: they must be mapped and readable, and before "
                    "Linux 6.2 a read-only mapping must be MAP_PRIVATE",
                    len, memory);
    if (!*mr)
        return pin_error(device, len);
    registered_bytes += len;
    return 0;
}

static void unpin_host(struct ibv_mr *mr)
{
    registered_bytes -= mr->length;
    ibv_dereg_mr(mr);
}

static int pin_peer_memory(struct device *device, const struct memory_range *range,
                           struct ibv_mr **mr)
{
    *mr = ibv_reg_mr(device->pd, range->base, range->len, READ_WRITE);
    if (!*mr && errno == EFAULT)
        return fail(-EFAULT,
                    "%s cannot reach the %zu bytes at %p as peer memory; load nvidia-peermem, or "
                    "give a dma-buf",
                    device->name, range->len, range->base);
    return *mr ? 0 : pin_error(device, range->len);
}

static int pin_dmabuf(struct device *device, const struct memory_range *range, struct ibv_mr **mr)
{
    *mr = ibv_reg_dmabuf_mr(device->pd, range->dmabuf_offset, range->len, (uintptr_t)range->base,
                            range->dmabuf_fd, READ_WRITE);
    if (!*mr && (errno == EOPNOTSUPP || errno == EPROTONOSUPPORT))
        return fail(-EOPNOTSUPP,
                    "%s takes no dma-buf, which needs Linux 5.12 and a driver that has it; try "
                    "peer memory, with a dmabuf_fd of -1",
                    device->name);
    if (!*mr && errno == EINVAL)
        return fail(-EINVAL,
                    "%s refuses %zu bytes at offset %llu of the dma-buf; check that the descriptor "
                    "is one, and that it is that long",
                    device->name, range->len, (unsigned long long)range->dmabuf_offset);
    return *mr ? 0 : pin_error(device, range->len);
}

static int pin_any(struct pin *pin, const struct memory_range *range)
{
    if (range->dmabuf_fd >= 0)
        return pin_dmabuf(pin->device, range, &pin->mr);
    if (range->owner)
        return pin_peer_memory(pin->device, range, &pin->mr);
    int error = pin_host(pin->device, range->base, range->len, READ_WRITE, &pin->mr);
    pin->read_only = error == -EFAULT;
    return pin->read_only ? pin_host(pin->device, range->base, range->len, READ_ONLY, &pin->mr)
                          : error;
}

int pin_range(struct pin **result, struct device *device, const struct memory_range *range)
{
    struct pin *pin = malloc(sizeof(*pin));
    if (!pin)
        return fail(-ENOMEM, "out of memory for a registration");
    *pin = (struct pin){.device = device, .of_host = !range->owner};
    int error = pin_any(pin, range);
    if (error)
        free(pin);
    else
        *result = pin;
    return error;
}

void pin_release(void *handle)
{
    struct pin *pin = handle;
    if (pin->of_host)
        unpin_host(pin->mr);
    else
        ibv_dereg_mr(pin->mr);
    free(pin);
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
    error = pin_host(nic->device, pinned->pages.base, len, READ_WRITE, &pinned->mr);
    if (error)
        pages_unmap(&pinned->pages);
    return error;
}

void pinned_unmap(struct pinned *pinned)
{
    if (pinned->mr)
        unpin_host(pinned->mr);
    pages_unmap(&pinned->pages);
}
