#include "memory/device_memory.h"

#include "memory/regions.h"

atomic_size_t device_memory_ranges;

static struct regions ranges = {.lock = PTHREAD_MUTEX_INITIALIZER,
                                .all = {&ranges.all, &ranges.all}};

/* A forked child has none of its parent's device memory. */
static void forget_parent(void)
{
    regions_init(&ranges, NULL);
    device_memory_ranges = 0;
}

static void guard_against_fork(void)
{
    pthread_atfork(NULL, NULL, forget_parent);
}

bool device_memory_holds(const void *base, size_t len)
{
    return regions_any(&ranges, base, len);
}

int device_memory_add(const void *base, size_t len)
{
    static pthread_once_t fork_guard = PTHREAD_ONCE_INIT;
    pthread_once(&fork_guard, guard_against_fork);
    int error = regions_add(&ranges, base, len, (struct registration){0});
    if (!error)
        device_memory_ranges++;
    return error;
}

void device_memory_remove(const void *base, size_t len)
{
    if (regions_remove(&ranges, base, len))
        device_memory_ranges--;
}
