/*
 * The boundary tags are in an array beside each mapping, not in it. So a 64 MiB block takes exactly
 * 64 MiB of pinned memory, and heap_owns cannot be fooled by what a block holds.
 */
#include "memory/heap.h"

#include "base/error.h"
#include "base/list.h"

#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(memory, len)   ((void)(memory), (void)(len))
#define ASAN_UNPOISON_MEMORY_REGION(memory, len) ((void)(memory), (void)(len))
#endif

#define GRANULE CACHE_LINE /* bytes; blocks are measured in these */

/* A block's first granule has its size and TAG_USED or TAG_FREE. Its last, if another, has the same
 * tag when free and 0 when used. Tags in between may be stale, but are never TAG_USED. */
#define TAG_USED  1U
#define TAG_FREE  2U
#define TAG_SHIFT 2

#define BLOCK_MAX     (32 * GIB) /* a tag holds twice that, which leaves room for rounding */
#define STEP          (2 * MIB)
#define SMALL_STEP    (256 * KIB)
#define STEP_MAX      GIB
#define SMALL_MEMLOCK (64 * MIB) /* up to this limit, growth is in small steps */

#define BIN_BITS    3 /* eight bins for each power of two */
#define BINS        256
#define BIN_PROBES  4 /* blocks to try in a size's own bin before a larger one is split */
#define BITMAP_BITS 64

struct mapping {
    struct pages pages;
    struct list idle; /* in heap.idle while wholly free */
    size_t granules;
    uint32_t tags[];
};

/* At the start of a free block. */
struct free_block {
    struct list link; /* in its bin */
    struct mapping *mapping;
    size_t granules;
};

struct heap {
    struct page_policy policy;
    struct heap_pinner pinner;
    struct mapping **mappings; /* by address */
    size_t mapping_count;
    _Atomic size_t mapped;
    struct list idle; /* oldest first */
    size_t idle_bytes, idle_limit;
    bool overshot; /* since it last grew, a mapping went back for being above idle_limit */
    uint64_t occupied[BINS / BITMAP_BITS];
    struct list bins[BINS];
};

struct heap *heap_new(const struct page_policy *policy, const struct heap_pinner *pinner,
                      size_t idle_limit)
{
    struct heap *heap = calloc(1, sizeof(*heap));
    if (!heap)
        return fail(NULL, "out of memory for the slot heap");
    heap->policy = *policy;
    heap->policy.pinned = pinner != NULL;
    if (pinner)
        heap->pinner = *pinner;
    heap->idle_limit = idle_limit;
    list_init(&heap->idle);
    for (size_t i = 0; i < BINS; i++)
        list_init(&heap->bins[i]);
    return heap;
}

size_t heap_mapped(const struct heap *heap)
{
    return atomic_load_explicit(&heap->mapped, memory_order_relaxed);
}

/* ---- Free blocks and bins ---- */

static void *granule_at(const struct mapping *mapping, size_t index)
{
    return (char *)mapping->pages.base + index * GRANULE;
}

static size_t granule_index(const struct mapping *mapping, const void *block)
{
    return ((uintptr_t)block - (uintptr_t)mapping->pages.base) / GRANULE;
}

static size_t bin_of(size_t granules)
{
    if (granules >> BIN_BITS == 0)
        return granules;
    size_t shift = (size_t)(63 - __builtin_clzll(granules)) - BIN_BITS;
    return (shift << BIN_BITS) + (granules >> shift);
}

static void add_free_block(struct heap *heap, struct mapping *mapping, size_t first,
                           size_t granules)
{
    struct free_block *block = granule_at(mapping, first);
    ASAN_UNPOISON_MEMORY_REGION(block, sizeof(*block));
    block->mapping = mapping;
    block->granules = granules;
    mapping->tags[first] = (uint32_t)granules << TAG_SHIFT | TAG_FREE;
    mapping->tags[first + granules - 1] = mapping->tags[first];
    size_t bin = bin_of(granules);
    list_prepend(&heap->bins[bin], &block->link);
    heap->occupied[bin / BITMAP_BITS] |= 1ULL << bin % BITMAP_BITS;
}

/* Returns its granules. */
static size_t remove_free_block(struct heap *heap, struct free_block *block)
{
    size_t granules = block->granules;
    size_t bin = bin_of(granules);
    list_unlink(&block->link);
    if (list_empty(&heap->bins[bin]))
        heap->occupied[bin / BITMAP_BITS] &= ~(1ULL << bin % BITMAP_BITS);
    ASAN_POISON_MEMORY_REGION(block, sizeof(*block));
    return granules;
}

static struct free_block *first_fit(struct list *bin, size_t granules, size_t tries)
{
    for (struct list *node = bin->next; node != bin && tries; node = node->next, tries--) {
        struct free_block *block = container_of(node, struct free_block, link);
        if (block->granules >= granules)
            return block;
    }
    return NULL;
}

static struct free_block *any_from_bin(struct heap *heap, size_t bin)
{
    uint64_t mask = UINT64_MAX << bin % BITMAP_BITS;
    for (size_t word = bin / BITMAP_BITS; word < COUNT_OF(heap->occupied); word++) {
        uint64_t bits = heap->occupied[word] & mask;
        if (bits) {
            bin = word * BITMAP_BITS + (size_t)__builtin_ctzll(bits);
            return container_of(heap->bins[bin].next, struct free_block, link);
        }
        mask = UINT64_MAX;
    }
    return NULL;
}

static struct free_block *find_free_block(struct heap *heap, size_t granules)
{
    size_t bin = bin_of(granules);
    struct free_block *block = first_fit(&heap->bins[bin], granules, BIN_PROBES);
    if (!block)
        block = any_from_bin(heap, bin + 1);
    return block ? block : first_fit(&heap->bins[bin], granules, SIZE_MAX);
}

/* ---- Mappings ---- */

/* How many mappings begin at or below `address`. */
static size_t mappings_up_to(const struct heap *heap, const void *address)
{
    size_t low = 0;
    size_t high = heap->mapping_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if ((uintptr_t)heap->mappings[middle]->pages.base <= (uintptr_t)address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* NULL unless `block` is the start of a used block. */
static struct mapping *mapping_of(const struct heap *heap, const void *block)
{
    size_t count = mappings_up_to(heap, block);
    if (!count || (uintptr_t)block % GRANULE)
        return NULL;
    struct mapping *mapping = heap->mappings[count - 1];
    size_t index = granule_index(mapping, block);
    return index < mapping->granules && mapping->tags[index] & TAG_USED ? mapping : NULL;
}

static void unmap(struct heap *heap, struct mapping *mapping)
{
    ASAN_UNPOISON_MEMORY_REGION(mapping->pages.base, mapping->pages.len);
    if (heap->pinner.unpin)
        heap->pinner.unpin(heap->pinner.arg, mapping->pages.base);
    heap->mapped -= mapping->pages.len;
    pages_unmap(&mapping->pages);
    free(mapping);
}

static void unmark_idle(struct heap *heap, struct mapping *mapping)
{
    list_remove(&mapping->idle);
    heap->idle_bytes -= mapping->pages.len;
}

static void release_mapping(struct heap *heap, struct mapping *mapping)
{
    unmark_idle(heap, mapping);
    remove_free_block(heap, mapping->pages.base);
    size_t after = mappings_up_to(heap, mapping->pages.base);
    memmove(&heap->mappings[after - 1], &heap->mappings[after],
            (heap->mapping_count - after) * sizeof(struct mapping *));
    heap->mapping_count--;
    unmap(heap, mapping);
}

static void trim_idle(struct heap *heap, size_t keep)
{
    list_for_each (node, &heap->idle) {
        if (heap->idle_bytes <= keep)
            break;
        release_mapping(heap, container_of(node, struct mapping, idle));
    }
}

static void mark_idle(struct heap *heap, struct mapping *mapping)
{
    list_append(&heap->idle, &mapping->idle);
    heap->idle_bytes += mapping->pages.len;
    if (mapping->pages.len > heap->idle_limit) {
        heap->overshot = true;
        release_mapping(heap, mapping);
    }
    trim_idle(heap, heap->idle_limit);
}

/* Pins `pages` and makes them one free block. On failure they are still the caller's. */
static struct free_block *adopt(struct heap *heap, const struct pages *pages)
{
    size_t granules = pages->len / GRANULE;
    struct mapping **mappings =
        reallocarray(heap->mappings, heap->mapping_count + 1, sizeof(struct mapping *));
    if (mappings)
        heap->mappings = mappings;
    /* Only the tags at the ends of blocks are ever touched. */
    struct mapping *mapping =
        mappings ? calloc(1, sizeof(*mapping) + granules * sizeof(uint32_t)) : NULL;
    if (!mapping)
        return fail(NULL, "out of memory for the slot heap");
    if (heap->pinner.pin && heap->pinner.pin(heap->pinner.arg, pages->base, pages->len)) {
        free(mapping);
        return NULL;
    }
    mapping->pages = *pages;
    mapping->granules = granules;
    list_init(&mapping->idle);
    size_t at = mappings_up_to(heap, pages->base);
    memmove(&mappings[at + 1], &mappings[at],
            (heap->mapping_count - at) * sizeof(struct mapping *));
    mappings[at] = mapping;
    heap->mapping_count++;
    heap->mapped += pages->len;
    heap->overshot = false;
    ASAN_POISON_MEMORY_REGION(pages->base, pages->len);
    add_free_block(heap, mapping, 0, granules);
    return pages->base;
}

/* ---- Growth ---- */

static size_t room_below(const struct heap *heap, size_t limit)
{
    return limit - MIN(limit, heap_mapped(heap));
}

static void *over_limit(const struct heap *heap, size_t len, size_t limit)
{
    return fail(NULL,
                "%zu KiB more would take pinned memory from %zu KiB past its limit of %zu KiB",
                len / KIB, heap_mapped(heap) / KIB, limit / KIB);
}

static struct free_block *map_with(struct heap *heap, size_t len, size_t limit,
                                   const struct page_policy *policy, bool *rounded_up)
{
    struct pages pages;
    if (pages_map(&pages, len, policy))
        return NULL;
    *rounded_up = pages.len > len;
    struct free_block *block = pages.len <= room_below(heap, limit)
                                   ? adopt(heap, &pages)
                                   : over_limit(heap, pages.len, limit);
    if (!block)
        pages_unmap(&pages);
    return block;
}

/* Where whole hugepages are too much, ordinary pages may still fit. */
static struct free_block *map(struct heap *heap, size_t len, size_t limit)
{
    bool rounded_up = false;
    struct free_block *block = map_with(heap, len, limit, &heap->policy, &rounded_up);
    if (block || !rounded_up || heap->policy.mode != HUGEPAGES_AUTO)
        return block;
    struct page_policy ordinary = heap->policy;
    ordinary.mode = HUGEPAGES_OFF;
    return map_with(heap, len, limit, &ordinary, &rounded_up);
}

/* The bytes to map if nothing stands in the way: a multiple of `need` where that is large, so that
 * more blocks of its size leave no remainder. */
static size_t next_step(const struct heap *heap, size_t need)
{
    size_t unit = memlock_limit() <= SMALL_MEMLOCK ? SMALL_STEP : STEP;
    size_t step = MIN(heap_mapped(heap) / 2, STEP_MAX);
    if (heap->overshot)
        step = MIN(step, heap->idle_limit); /* or one block could map and unmap it for ever */
    step = step / unit * unit;
    if (need > unit / 2)
        step = MAX(step / need, 1) * need;
    return MAX(step, unit);
}

static struct free_block *grow(struct heap *heap, size_t len, size_t limit)
{
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    size_t need = ROUND_UP(len, page_size);
    if (need > limit || heap_mapped(heap) - heap->idle_bytes > limit - need)
        return over_limit(heap, need, limit);
    if (need > room_below(heap, limit))
        trim_idle(heap, 0);

    size_t least = MAX(need, SMALL_STEP);
    size_t step = next_step(heap, need);
    for (;;) {
        step = MIN(step, room_below(heap, limit)) / page_size * page_size;
        struct free_block *block = map(heap, step, limit);
        if (block || (!heap->idle_bytes && step <= least))
            return block;
        if (heap->idle_bytes)
            trim_idle(heap, 0);
        else
            step = MAX(step / 4, least);
    }
}

/* ---- Blocks ---- */

void *heap_alloc(struct heap *heap, size_t len, size_t mapped_limit)
{
    if (unlikely(len > BLOCK_MAX))
        return fail(NULL, "a slot of %zu bytes is above the limit of %zu GiB", len,
                    BLOCK_MAX / GIB);
    size_t granules = len ? (len + GRANULE - 1) / GRANULE : 1;
    struct free_block *block = find_free_block(heap, granules);
    if (unlikely(!block))
        block = grow(heap, granules * GRANULE, mapped_limit);
    if (unlikely(!block))
        return NULL;

    struct mapping *mapping = block->mapping;
    if (list_linked(&mapping->idle))
        unmark_idle(heap, mapping);
    size_t first = granule_index(mapping, block);
    size_t rest = remove_free_block(heap, block) - granules;
    if (rest)
        add_free_block(heap, mapping, first + granules, rest);
    mapping->tags[first + granules - 1] = 0;
    mapping->tags[first] = (uint32_t)granules << TAG_SHIFT | TAG_USED;
    ASAN_UNPOISON_MEMORY_REGION(block, granules * GRANULE);
    return block;
}

void heap_free(struct heap *heap, void *block)
{
    struct mapping *mapping = mapping_of(heap, block);
    if (!mapping)
        return;
    size_t first = granule_index(mapping, block);
    size_t end = first + (mapping->tags[first] >> TAG_SHIFT);
    ASAN_POISON_MEMORY_REGION(block, (end - first) * GRANULE);
    mapping->tags[first] = 0;
    if (end < mapping->granules && mapping->tags[end] & TAG_FREE)
        end += remove_free_block(heap, granule_at(mapping, end));
    if (first && mapping->tags[first - 1] & TAG_FREE) {
        first -= mapping->tags[first - 1] >> TAG_SHIFT;
        remove_free_block(heap, granule_at(mapping, first));
    }
    add_free_block(heap, mapping, first, end - first);
    if (end - first == mapping->granules)
        mark_idle(heap, mapping);
}

bool heap_owns(const struct heap *heap, const void *block)
{
    return mapping_of(heap, block);
}

void heap_destroy(struct heap *heap)
{
    if (!heap)
        return;
    for (size_t i = 0; i < heap->mapping_count; i++)
        unmap(heap, heap->mappings[i]);
    free(heap->mappings);
    free(heap);
}
