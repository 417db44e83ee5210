/* Memory as a GPU has it: the NIC reaches it, and the CPU faults at its address. */
#include "simnic/internal.h"

#include <sys/mman.h>
#include <unistd.h>

struct allocation {
    struct simnic_device_memory memory;
    struct list node;
};

static struct list allocations = {&allocations, &allocations};

struct simnic_device_memory *simnic_device_memory_new(size_t len)
{
    struct allocation *allocation = sim_alloc(sizeof(*allocation));
    struct simnic_device_memory *memory = &allocation->memory;
    memory->len = len;
    memory->dmabuf_fd = memfd_create("simnic-device-memory", MFD_CLOEXEC);
    if (memory->dmabuf_fd < 0 || ftruncate(memory->dmabuf_fd, (off_t)len))
        sim_misuse("cannot make %zu bytes of device memory: %s", len, strerror(errno));
    memory->address = mmap(NULL, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memory->contents = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, memory->dmabuf_fd, 0);
    if (memory->address == MAP_FAILED || memory->contents == MAP_FAILED)
        sim_misuse("cannot map %zu bytes of device memory: %s", len, strerror(errno));
    HOLD_FABRIC();
    list_append(&allocations, &allocation->node);
    return memory;
}

void simnic_device_memory_free(struct simnic_device_memory *memory)
{
    HOLD_FABRIC();
    struct allocation *allocation = container_of(memory, struct allocation, memory);
    list_unlink(&allocation->node);
    munmap(memory->address, memory->len);
    munmap(memory->contents, memory->len);
    close(memory->dmabuf_fd);
    free(allocation);
}

void *simnic_device_contents(const void *address, size_t len)
{
    HOLD_FABRIC();
    list_for_each (node, &allocations) {
        struct simnic_device_memory *memory = &container_of(node, struct allocation, node)->memory;
        size_t offset = (uintptr_t)address - (uintptr_t)memory->address;
        if (offset < memory->len && len <= memory->len - offset)
            return (char *)memory->contents + offset;
    }
    return NULL;
}

int simnic_copy(void *to, const void *from, size_t len, void *count)
{
    void *to_device = simnic_device_contents(to, len);
    const void *from_device = simnic_device_contents(from, len);
    memmove(to_device ? to_device : to, from_device ? from_device : from, len);
    if (count)
        atomic_fetch_add((atomic_size_t *)count, len);
    return 0;
}
