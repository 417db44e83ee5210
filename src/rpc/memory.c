/* An endpoint's slots, and the memory that the program registers, on all its NICs. */
#include "rpc/endpoint.h"

#include "base/error.h"
#include "memory/device_memory.h"
#include "verbs/device/nic.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Of a limited memlock, bytes left to rings and the application before the library takes any. */
#define MEMLOCK_RESERVE (16 * MIB)

/* In endpoint->device_ranges. Its address is its owner for the NICs. */
struct device_range {
    struct list node;
    void *base;
    size_t len;
};

static int pin(void *arg, void *memory, size_t len)
{
    struct verve_endpoint *endpoint = arg;
    return nics_register(endpoint->nics, endpoint->nic_count, &HOST_MEMORY(memory, len));
}

static void unpin(void *arg, void *memory)
{
    struct verve_endpoint *endpoint = arg;
    nics_unregister(endpoint->nics, endpoint->nic_count, memory, NULL);
}

/* Each device's pin counts against the limit. */
static size_t own_heap_limit(const struct verve_endpoint *endpoint)
{
    size_t limit = endpoint->nic_count ? memlock_limit() / endpoint->nic_count : SIZE_MAX;
    size_t share = limit > MEMLOCK_RESERVE ? (limit - MEMLOCK_RESERVE) / 4 : 0;
    return MIN(share, endpoint->settings.pinned_pool);
}

int memory_open(struct verve_endpoint *endpoint)
{
    struct heap_pinner pinner = {pin, unpin, endpoint};
    const struct heap_pinner *pins = endpoint->nic_count ? &pinner : NULL;
    struct buffer_store *store = &endpoint->engine.bulk.buffers;
    struct page_policy pages = endpoint->settings.pages;
    if (!endpoint->nic_count && pages.mode == HUGEPAGES_AUTO)
        pages.mode = HUGEPAGES_OFF; /* they spare only a NIC any work */
    store->heap_limit = own_heap_limit(endpoint);
    store->heap = heap_new(&pages, pins, store->heap_limit);
    endpoint->slots = heap_new(&pages, pins, MAX(store->heap_limit, 256 * KIB));
    return store->heap && endpoint->slots ? 0 : fail(-ENOMEM, "out of memory for an endpoint");
}

static void device_range_free(struct verve_endpoint *endpoint, struct device_range *range)
{
    nics_unregister(endpoint->nics, endpoint->nic_count, range->base, range);
    device_memory_remove(range->base, range->len);
    free(range);
}

void memory_close(struct verve_endpoint *endpoint)
{
    list_for_each (node, &endpoint->device_ranges)
        device_range_free(endpoint, container_of(node, struct device_range, node));
    heap_destroy(endpoint->slots);
    heap_destroy(endpoint->engine.bulk.buffers.heap);
}

void *verve_alloc(verve_endpoint *endpoint, size_t len)
{
    if (endpoint->forked && refuse_thread(endpoint))
        return NULL;
    pthread_mutex_lock(&endpoint->slots_lock);
    void *slot = heap_alloc(endpoint->slots, len, SIZE_MAX);
    pthread_mutex_unlock(&endpoint->slots_lock);
    return slot;
}

int verve_free(verve_endpoint *endpoint, void *slot)
{
    if (endpoint->forked)
        return refuse_thread(endpoint);
    pthread_mutex_lock(&endpoint->slots_lock);
    bool is_live = slot && heap_owns(endpoint->slots, slot);
    if (is_live)
        heap_free(endpoint->slots, slot);
    pthread_mutex_unlock(&endpoint->slots_lock);
    if (slot && !is_live)
        return fail(-EINVAL, "%p is not a live slot from this endpoint's verve_alloc", slot);
    return 0;
}

static int check_range(struct verve_endpoint *endpoint, const void *memory, size_t len)
{
    if (endpoint->forked)
        return refuse_thread(endpoint);
    if (!memory || !len)
        return fail(-EINVAL, "there is no memory to register");
    if (len > UINTPTR_MAX - (uintptr_t)memory)
        return fail(-EINVAL, "cannot register %zu bytes at %p", len, memory);
    return 0;
}

/* The kernel reads a signal set as the CPU would, before it refuses the unknown operation. */
static bool is_out_of_reach(const void *memory)
{
    const size_t size = sizeof(uint64_t);
    return syscall(SYS_rt_sigprocmask, -1, (uintptr_t)memory / size * size, NULL, size) &&
           errno == EFAULT;
}

/* UDP takes any memory as it is. */
int verve_register(verve_endpoint *endpoint, void *memory, size_t len)
{
    int error = check_range(endpoint, memory, len);
    if (error)
        return error;
    if (device_memory_holds(memory, len) || is_out_of_reach(memory))
        return fail(-EFAULT,
                    "cannot register %zu bytes at %p: they must be mapped and readable; for a "
                    "GPU's memory, use verve_register_device",
                    len, memory);
    return pin(endpoint, memory, len);
}

static int check_dmabuf(const struct memory_range *range)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    if (range->dmabuf_fd < -1)
        return fail(-EBADF, "dmabuf_fd is %d; give a descriptor, or -1 for peer memory",
                    range->dmabuf_fd);
    if (range->dmabuf_fd >= 0 && range->dmabuf_offset % page != (uintptr_t)range->base % page)
        return fail(-EINVAL, "dmabuf_offset %#llx and the address %p must lie alike in a page",
                    (unsigned long long)range->dmabuf_offset, range->base);
    return 0;
}

int verve_register_device(verve_endpoint *endpoint, void *address, size_t len, int dmabuf_fd,
                          uint64_t dmabuf_offset, const char *pci_address)
{
    struct memory_range asked = {
        .base = address, .len = len, .dmabuf_fd = dmabuf_fd, .dmabuf_offset = dmabuf_offset};
    int error = check_range(endpoint, address, len);
    if (!error)
        error = check_dmabuf(&asked);
    if (!error && pci_address)
        error = pci_address_parse(asked.pci_address, pci_address);
    if (error)
        return error;
    struct device_range *range = malloc(sizeof(*range));
    if (!range)
        return fail(-ENOMEM, "out of memory for a registration");
    *range = (struct device_range){.base = address, .len = len};
    asked.owner = range;

    /* Known as device memory before it has a key. */
    error = device_memory_add(address, len);
    if (!error && (error = nics_register(endpoint->nics, endpoint->nic_count, &asked)))
        device_memory_remove(address, len);
    if (error) {
        free(range);
        return error;
    }
    pthread_mutex_lock(&endpoint->slots_lock);
    list_append(&endpoint->device_ranges, &range->node);
    pthread_mutex_unlock(&endpoint->slots_lock);
    return 0; /* NOLINT(clang-analyzer-unix.Malloc): the list has it */
}

static bool range_holds(const struct device_range *range, const struct iovec *entry)
{
    size_t offset = (uintptr_t)entry->iov_base - (uintptr_t)range->base;
    return offset <= range->len && entry->iov_len <= range->len - offset;
}

int memory_find_unregistered(struct bulk_context *context, const struct iovec *iov, int count)
{
    struct verve_endpoint *endpoint = container_of(context, struct verve_endpoint, engine.bulk);
    struct list *ranges = &endpoint->device_ranges;
    int i = 0;
    pthread_mutex_lock(&endpoint->slots_lock);
    /* Each search starts at the range that held the last entry, and goes round once. */
    struct list *node = ranges;
    for (struct list *start = node; i < count;) {
        if (!iov[i].iov_len ||
            (node != ranges &&
             range_holds(container_of(node, struct device_range, node), &iov[i]))) {
            start = node;
            i++;
        } else if ((node = node->next) == start) {
            break;
        }
    }
    pthread_mutex_unlock(&endpoint->slots_lock);
    return i;
}

static struct device_range *take_device_range(struct verve_endpoint *endpoint, const void *base)
{
    struct device_range *oldest = NULL;
    pthread_mutex_lock(&endpoint->slots_lock);
    list_for_each (node, &endpoint->device_ranges)
        if (!oldest && container_of(node, struct device_range, node)->base == base)
            oldest = container_of(node, struct device_range, node);
    if (oldest)
        list_unlink(&oldest->node);
    pthread_mutex_unlock(&endpoint->slots_lock);
    return oldest;
}

int verve_unregister(verve_endpoint *endpoint, void *memory)
{
    if (endpoint->forked)
        return refuse_thread(endpoint);
    if (!device_memory_holds(memory, 1))
        return nics_unregister(endpoint->nics, endpoint->nic_count, memory, NULL);
    struct device_range *range = take_device_range(endpoint, memory);
    if (!range)
        return fail(-ENOENT, "no device memory that this endpoint registered starts at %p", memory);
    device_range_free(endpoint, range);
    return 0;
}

int verve_set_copier(verve_endpoint *endpoint, verve_copier *copier, void *arg)
{
    BORROW(endpoint);
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    endpoint->engine.bulk.copier = (struct copier){copier, arg};
    return 0;
}
