#include "memory/regions.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>

/* With these orders, a reader that sees any part of a change also sees its odd version. */
#define LOAD(field)         atomic_load_explicit(&(field), memory_order_acquire)
#define STORE(field, value) atomic_store_explicit(&(field), value, memory_order_release)

#define KEY_GIVEN      (UINT64_C(1) << 32)
#define READ_ONLY      (UINT64_C(1) << 33)
#define PRESENT        (UINT64_C(1) << 34)
#define DISTANCE_SHIFT 35

struct region {
    struct list node;
    uintptr_t start, end;
    struct registration pinned;
    bool key_given; /* so work requests may be using it */
};

/* A longest stretch for which one region answers. */
struct extent {
    atomic_uintptr_t start, end;
    _Atomic uint64_t key;  /* with those flags, and the distance */
    struct region *region; /* under the lock */
};

/* Sorted and disjoint. */
struct extent_array {
    struct extent_array *outgrown; /* kept, since a reader may still be in it */
    size_t capacity;
    atomic_size_t count;
    struct extent at[];
};

static size_t starts_by(const struct extent_array *extents, size_t index, uintptr_t address)
{
    return LOAD(extents->at[index].start) <= address;
}

/* How many extents start at or below `address`. Scattered pages would mispredict every branch, so
 * there is none on the data; and the three loads of a step overlap. */
static size_t rank(const struct extent_array *extents, uintptr_t address)
{
    size_t first = 0;
    size_t left = LOAD(extents->count);
    for (size_t step; (step = left / 4); left -= 3 * step)
        first += step * (starts_by(extents, first + step, address) +
                         starts_by(extents, first + 2 * step, address) +
                         starts_by(extents, first + 3 * step, address));
    size_t count = first;
    for (size_t i = first; i < first + left; i++)
        count += starts_by(extents, i, address);
    return count;
}

static struct extent *extent_holding(struct regions *regions, const void *base, size_t len)
{
    struct extent_array *extents = LOAD(regions->extents);
    uintptr_t start = (uintptr_t)base;
    size_t before = extents ? rank(extents, start) : 0;
    if (!before)
        return NULL;
    uintptr_t end = LOAD(extents->at[before - 1].end);
    return start < end && len <= end - start ? &extents->at[before - 1] : NULL;
}

static NOINLINE bool find_locking(struct regions *regions, const void *base, size_t len,
                                  uint32_t *key)
{
    pthread_mutex_lock(&regions->lock);
    struct extent *extent = extent_holding(regions, base, len);
    bool found = extent && extent->region->pinned.handle;
    if (found) {
        extent->region->key_given = true;
        *key = extent->region->pinned.key;
        extent->key |= KEY_GIVEN;
    }
    pthread_mutex_unlock(&regions->lock);
    return found;
}

static bool changed_since(struct regions *regions, unsigned version)
{
    return version % 2 || version != LOAD(regions->version);
}

bool regions_find(struct regions *regions, const void *base, size_t len, uint32_t *key)
{
    unsigned version = LOAD(regions->version);
    const struct extent *extent = extent_holding(regions, base, len);
    uint64_t found = extent ? LOAD(extent->key) : KEY_GIVEN;
    if (unlikely(changed_since(regions, version) || !(found & KEY_GIVEN)))
        return find_locking(regions, base, len, key);
    *key = (uint32_t)found;
    return extent != NULL;
}

/* The key and flags of an extent that has `flag` and touches the range; 0 if there is none. */
static uint64_t touching(struct regions *regions, uintptr_t start, size_t len, uint64_t flag)
{
    const struct extent_array *extents = LOAD(regions->extents);
    size_t i = extents && len ? rank(extents, start + MIN(len - 1, UINTPTR_MAX - start)) : 0;
    while (i-- && LOAD(extents->at[i].end) > start) {
        uint64_t key = LOAD(extents->at[i].key);
        if (key & flag)
            return key;
    }
    return 0;
}

static uint64_t find_touching(struct regions *regions, const void *base, size_t len, uint64_t flag)
{
    unsigned version = LOAD(regions->version);
    uint64_t found = touching(regions, (uintptr_t)base, len, flag);
    if (unlikely(changed_since(regions, version))) {
        pthread_mutex_lock(&regions->lock);
        found = touching(regions, (uintptr_t)base, len, flag);
        pthread_mutex_unlock(&regions->lock);
    }
    return found;
}

bool regions_any(struct regions *regions, const void *base, size_t len)
{
    return find_touching(regions, base, len, PRESENT);
}

bool regions_any_read_only(struct regions *regions, const void *base, size_t len)
{
    return find_touching(regions, base, len, READ_ONLY);
}

unsigned regions_distance(struct regions *regions, const void *address, unsigned unknown)
{
    uint64_t found = find_touching(regions, address, 1, PRESENT);
    return found ? (unsigned)(found >> DISTANCE_SHIFT) : unknown;
}

static void extent_set(struct extent *extent, uintptr_t start, uintptr_t end, struct region *region)
{
    STORE(extent->start, start);
    STORE(extent->end, end);
    STORE(extent->key, region->pinned.key | PRESENT | (region->pinned.read_only ? READ_ONLY : 0) |
                           (uint64_t)region->pinned.distance << DISTANCE_SHIFT);
    extent->region = region;
}

static void extent_copy(struct extent *to, const struct extent *from)
{
    STORE(to->start, LOAD(from->start));
    STORE(to->end, LOAD(from->end));
    STORE(to->key, LOAD(from->key));
    to->region = from->region;
}

/* Moves the extents from `from` on, so that they begin at `to`. */
static void move_tail(struct extent_array *extents, size_t from, size_t to)
{
    size_t count = LOAD(extents->count) - from;
    for (size_t i = 0; to < from && i < count; i++)
        extent_copy(&extents->at[to + i], &extents->at[from + i]);
    for (size_t i = count; to > from && i--;)
        extent_copy(&extents->at[to + i], &extents->at[from + i]);
    STORE(extents->count, to + count);
}

/* Makes `address` lie inside no extent. Returns the first one above it. */
static size_t split_at(struct extent_array *extents, uintptr_t address)
{
    size_t next = rank(extents, address - 1);
    if (next && LOAD(extents->at[next - 1].end) > address) {
        move_tail(extents, next - 1, next);
        STORE(extents->at[next - 1].end, address);
        STORE(extents->at[next].start, address);
    }
    return next;
}

/* Makes `region`, or with NULL none, answer for the range. */
static void assign(struct extent_array *extents, uintptr_t start, uintptr_t end,
                   struct region *region)
{
    size_t first = split_at(extents, start);
    size_t after = split_at(extents, end);
    const struct extent *at = extents->at;
    if (first && at[first - 1].region == region && LOAD(at[first - 1].end) == start)
        start = LOAD(at[--first].start);
    if (after < LOAD(extents->count) && at[after].region == region && LOAD(at[after].start) == end)
        end = LOAD(at[after++].end);
    move_tail(extents, after, first + (region != NULL));
    if (region)
        extent_set(&extents->at[first], start, end, region);
}

/* Room for the worst overlap of one more region, so that removing one never has to allocate. */
static bool reserve(struct regions *regions)
{
    struct extent_array *old = regions->extents;
    size_t needed = 2 * (regions->count + 2);
    if (!regions->spare && !(regions->spare = malloc(sizeof(*regions->spare))))
        return false;
    if (old && old->capacity >= needed)
        return true;
    struct extent_array *larger = calloc(1, sizeof(*larger) + 2 * needed * sizeof(*larger->at));
    if (!larger)
        return false;
    larger->outgrown = old;
    larger->capacity = 2 * needed;
    larger->count = old ? old->count : 0;
    for (size_t i = 0; old && i < old->count; i++)
        extent_copy(&larger->at[i], &old->at[i]);
    regions->extents = larger;
    return true;
}

/* Returns the handle of an unused region of just this range, which now has none; or NULL. */
static void *take_unused(struct regions *regions, const void *base, size_t len)
{
    const struct extent *extent = extent_holding(regions, base, len);
    struct region *region = extent ? extent->region : NULL;
    if (!region || region->key_given || region->end - region->start != len)
        return NULL;
    void *handle = region->pinned.handle;
    region->pinned.handle = NULL;
    return handle;
}

static void unpin(const struct regions *regions, void *handle)
{
    if (handle)
        regions->unpin(handle);
}

void regions_make_way(struct regions *regions, const void *base, size_t len)
{
    pthread_mutex_lock(&regions->lock);
    void *unused = take_unused(regions, base, len);
    pthread_mutex_unlock(&regions->lock);
    unpin(regions, unused);
}

static int out_of_memory(void)
{
    return fail(-ENOMEM, "out of memory for a registration");
}

int regions_reserve(struct regions *regions)
{
    pthread_mutex_lock(&regions->lock);
    bool has_room = reserve(regions);
    pthread_mutex_unlock(&regions->lock);
    return has_room ? 0 : out_of_memory();
}

int regions_add(struct regions *regions, const void *base, size_t len, struct registration pinned)
{
    void *unused = pinned.handle;
    pthread_mutex_lock(&regions->lock);
    bool has_room = reserve(regions);
    if (has_room) {
        struct region *region = regions->spare;
        regions->spare = NULL;
        *region = (struct region){
            .start = (uintptr_t)base, .end = (uintptr_t)base + len, .pinned = pinned};
        unused = take_unused(regions, base, len); /* another thread's, since regions_make_way */
        list_append(&regions->all, &region->node);
        regions->count++;
        regions->version++;
        assign(regions->extents, region->start, region->end, region);
        regions->version++;
    }
    pthread_mutex_unlock(&regions->lock);
    unpin(regions, unused);
    return has_room ? 0 : out_of_memory();
}

static bool is_range(const struct list *node, const void *base, size_t len)
{
    const struct region *region = container_of(node, const struct region, node);
    return region->start == (uintptr_t)base && region->end - region->start == len;
}

static struct region *lacking_key(struct regions *regions, const void *base, size_t len)
{
    struct list *node = regions->all.prev;
    while (node != &regions->all && !is_range(node, base, len))
        node = node->prev;
    struct region *region = node == &regions->all ? NULL : container_of(node, struct region, node);
    return region && !region->pinned.handle ? region : NULL;
}

bool regions_lacks_key(struct regions *regions, const void *base, size_t len)
{
    pthread_mutex_lock(&regions->lock);
    bool lacks = lacking_key(regions, base, len);
    pthread_mutex_unlock(&regions->lock);
    return lacks;
}

void regions_supply(struct regions *regions, const void *base, size_t len,
                    struct registration pinned)
{
    pthread_mutex_lock(&regions->lock);
    struct region *region = lacking_key(regions, base, len);
    if (region) {
        struct extent_array *extents = regions->extents;
        region->pinned = pinned;
        for (size_t i = rank(extents, region->end - 1); i-- && extents->at[i].end > region->start;)
            if (extents->at[i].region == region)
                extent_set(&extents->at[i], extents->at[i].start, extents->at[i].end, region);
    }
    pthread_mutex_unlock(&regions->lock);
    if (!region)
        unpin(regions, pinned.handle);
}

static void withdraw(struct regions *regions, struct region *gone)
{
    list_remove(&gone->node);
    regions->count--;
    regions->version++;
    assign(regions->extents, gone->start, gone->end, NULL);
    list_for_each (node, &regions->all) {
        struct region *region = container_of(node, struct region, node);
        if (region->start < gone->end && gone->start < region->end)
            assign(regions->extents, MAX(region->start, gone->start), MIN(region->end, gone->end),
                   region);
    }
    regions->version++;
}

bool regions_remove(struct regions *regions, const void *base, size_t len)
{
    struct region *oldest = NULL;
    pthread_mutex_lock(&regions->lock);
    for (struct list *node = regions->all.next; node != &regions->all && !oldest; node = node->next)
        if (is_range(node, base, len))
            oldest = container_of(node, struct region, node);
    if (oldest)
        withdraw(regions, oldest);
    pthread_mutex_unlock(&regions->lock);
    if (!oldest)
        return false;
    unpin(regions, oldest->pinned.handle);
    free(oldest);
    return true;
}

void regions_init(struct regions *regions, void (*unpin_handle)(void *handle))
{
    *regions = (struct regions){.unpin = unpin_handle};
    pthread_mutex_init(&regions->lock, NULL);
    list_init(&regions->all);
}

void regions_destroy(struct regions *regions)
{
    list_for_each (node, &regions->all) {
        struct region *region = container_of(node, struct region, node);
        unpin(regions, region->pinned.handle);
        free(region);
    }
    for (struct extent_array *extents = regions->extents, *next; extents; extents = next) {
        next = extents->outgrown;
        free(extents);
    }
    free(regions->spare);
    pthread_mutex_destroy(&regions->lock);
}
