/* The addresses in this process that the CPU must never touch, such as a GPU's. Any thread. */
#ifndef VERVE_MEMORY_DEVICE_MEMORY_H
#define VERVE_MEMORY_DEVICE_MEMORY_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

extern atomic_size_t device_memory_ranges;

static inline bool device_memory_any(void)
{
    return atomic_load_explicit(&device_memory_ranges, memory_order_relaxed) != 0;
}

/* Whether any of the range is device memory. It waits only if it meets a change. */
bool device_memory_holds(const void *base, size_t len);

/* Ranges may overlap and repeat. Each removal undoes one addition. */
int device_memory_add(const void *base, size_t len);
void device_memory_remove(const void *base, size_t len);

#endif
