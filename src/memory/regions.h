/*
 * The table of registered regions. Looking a range up takes no lock and O(log n) steps.
 *
 * Nothing tells whether an address still has the pages that were pinned there. So each registration
 * is a region of its own, and where they overlap, the newest answers.
 */
#ifndef VERVE_MEMORY_REGIONS_H
#define VERVE_MEMORY_REGIONS_H

#include "base/list.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

struct registration {
    void *handle; /* the pinner's; NULL: none */
    uint32_t key;
    bool read_only;
    uint8_t distance; /* from the NIC; below 4 */
};

struct extent_array;

struct regions {
    _Atomic(struct extent_array *) extents; /* NULL until the first region */
    atomic_uint version;                    /* odd while the extents change */

    pthread_mutex_t lock; /* for changes; never held while pinning or unpinning */
    struct list all;      /* the oldest first */
    size_t count;
    struct region *spare;
    void (*unpin)(void *handle);
};

/* Between these two, every function is for any thread. */
void regions_init(struct regions *regions, void (*unpin_handle)(void *handle));
void regions_destroy(struct regions *regions);

/* After this, the next regions_add cannot fail. */
int regions_reserve(struct regions *regions);

/* Takes the registration, also if it fails. */
int regions_add(struct regions *regions, const void *base, size_t len, struct registration pinned);

/* Before pinning a range: unpins a region of just that range whose key nobody has had. So many
 * endpoints can register one pool, and it counts once against the memlock limit. */
void regions_make_way(struct regions *regions, const void *base, size_t len);

/* Whether the newest region of just this range has no handle. */
bool regions_lacks_key(struct regions *regions, const void *base, size_t len);

/* Takes the registration: for that region if it still has none, else to unpin it. */
void regions_supply(struct regions *regions, const void *base, size_t len,
                    struct registration pinned);

/* Removes the oldest region of just this range; false if there is none. */
bool regions_remove(struct regions *regions, const void *base, size_t len);

/* Whether one region answers for all of the range. It locks only for a region's first use, and when
 * it meets a change. */
bool regions_find(struct regions *regions, const void *base, size_t len, uint32_t *key);

/* These lock only when they meet a change. */

/* Whether a region, or a read-only one, answers for any of the range. */
bool regions_any(struct regions *regions, const void *base, size_t len);
bool regions_any_read_only(struct regions *regions, const void *base, size_t len);

/* That of the region which answers at `address`, or else `unknown`. */
unsigned regions_distance(struct regions *regions, const void *address, unsigned unknown);

#endif
