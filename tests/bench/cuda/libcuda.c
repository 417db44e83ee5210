/*
 * A stand-in for the CUDA driver, with one GPU. Its memory is a memfd, which also serves as a
 * dma-buf. The CPU faults at its address from the first write on, which leaves Soft-RoCE the time
 * to pin it as peer memory.
 */
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_DEVICE = 101,
    INVALID_CONTEXT = 201,
};

static struct allocation {
    char *address, *contents;
    size_t len; /* 0: a free entry */
    int fd;
} allocations[256];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool has_context;

static struct allocation *holding(const void *address, size_t len)
{
    struct allocation *found = NULL;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < sizeof(allocations) / sizeof(*allocations); i++) {
        size_t offset = (uintptr_t)address - (uintptr_t)allocations[i].address;
        if (offset < allocations[i].len && len <= allocations[i].len - offset)
            found = &allocations[i];
    }
    pthread_mutex_unlock(&lock);
    return found;
}

int cuInit(unsigned flags)
{
    return flags ? INVALID_VALUE : 0;
}

int cuGetErrorString(int result, const char **text)
{
    *text = result == OUT_OF_MEMORY ? "out of memory" : NULL;
    return *text ? 0 : INVALID_VALUE;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = 7;
    return ordinal ? INVALID_DEVICE : 0;
}

int cuDeviceGetPCIBusId(char *text, int size, int device)
{
    snprintf(text, (size_t)size, "0000:3B:00.0");
    return device == 7 ? 0 : INVALID_DEVICE;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
    *context = allocations;
    return device == 7 ? 0 : INVALID_DEVICE;
}

int cuCtxSetCurrent(void *context)
{
    has_context = context == allocations;
    return 0;
}

int cuMemAlloc_v2(uintptr_t *address, size_t len)
{
    if (!has_context)
        return INVALID_CONTEXT;
    if (len > 48 << 20)
        return OUT_OF_MEMORY;
    struct allocation made = {.len = len, .fd = memfd_create("gpu", MFD_CLOEXEC)};
    if (ftruncate(made.fd, (off_t)len))
        abort();
    made.address = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, made.fd, 0);
    made.contents = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_SHARED, made.fd, 0);
    pthread_mutex_lock(&lock);
    size_t i = 0;
    while (allocations[i].len)
        if (++i == sizeof(allocations) / sizeof(*allocations))
            abort();
    allocations[i] = made;
    pthread_mutex_unlock(&lock);
    *address = (uintptr_t)made.address;
    return 0;
}

int cuMemFree_v2(void *address)
{
    struct allocation *allocation = holding(address, 1);
    if (!has_context || !allocation || allocation->address != address)
        return INVALID_VALUE;
    pthread_mutex_lock(&lock);
    munmap(allocation->address, allocation->len);
    munmap(allocation->contents, allocation->len);
    close(allocation->fd);
    allocation->len = 0;
    pthread_mutex_unlock(&lock);
    return 0;
}

int cuPointerSetAttribute(const int *value, int attribute, void *address)
{
    return *value == 1 && attribute == 6 && holding(address, 1) ? 0 : INVALID_VALUE;
}

int cuMemGetHandleForAddressRange(int *fd, void *address, size_t len, int type,
                                  unsigned long long flags)
{
    struct allocation *allocation = holding(address, len);
    if (!allocation || allocation->address != address || type != 1 || flags)
        return INVALID_VALUE;
    *fd = dup(allocation->fd);
    return 0;
}

int cuMemsetD8_v2(char *address, unsigned char value, size_t len)
{
    struct allocation *allocation = holding(address, len);
    if (!has_context || !allocation)
        return INVALID_VALUE;
    mprotect(allocation->address, allocation->len, PROT_NONE);
    memset(allocation->contents + (address - allocation->address), value, len);
    return 0;
}

int cuMemcpy(char *to, const char *from, size_t len)
{
    const struct allocation *target = holding(to, len), *source = holding(from, len);
    if (!has_context)
        return INVALID_CONTEXT;
    memmove(target ? target->contents + (to - target->address) : to,
            source ? source->contents + (from - source->address) : from, len);
    return 0;
}
