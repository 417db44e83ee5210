/* Message slots: an allocator over a few large pinned mappings. One thread at a time. */
#ifndef VERVE_MEMORY_HEAP_H
#define VERVE_MEMORY_HEAP_H

#include "memory/pages.h"

#include <stdbool.h>

/* Makes each mapping known to the NIC. */
struct heap_pinner {
    int (*pin)(void *arg, void *memory, size_t len);
    void (*unpin)(void *arg, void *memory);
    void *arg;
};

struct heap;

/* Maps nothing yet. `pinner` may be NULL. Up to `idle_limit` bytes of wholly free mappings are
 * kept for reuse; beyond that they go back to the system. */
struct heap *heap_new(const struct page_policy *policy, const struct heap_pinner *pinner,
                      size_t idle_limit);
void heap_destroy(struct heap *heap);

/* Aligned to a cache line. Neighbouring free blocks merge, so the order of sizes does not matter.
 * NULL, with the reason set, if memory fails or the heap would grow past `mapped_limit` bytes. */
void *heap_alloc(struct heap *heap, size_t len, size_t mapped_limit);
void heap_free(struct heap *heap, void *block);

/* Whether `block` came from heap_alloc and is not yet freed. */
bool heap_owns(const struct heap *heap, const void *block);

/* Bytes mapped now. Any thread. */
size_t heap_mapped(const struct heap *heap);

#endif
