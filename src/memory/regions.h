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
};

struct extent_array;

struct regions {
    _Atomic(struct extent_array *) extents; /* NULL until the first region */
    atomic_uint version;                    /* odd while the extents change */

    pthread_mutex_t lock; /* for changes; never held while pinning or unpinning */
    struct list all;      /* the oldest first */
    size_t count;
    void (*unpin)(void *handle);
};

/* Between these two, every function is for any thread. */
void regions_init(struct regions *regions, void (*unpin_handle)(void *handle));
void regions_destroy(struct regions *regions);

/* Takes the registration, also if it fails. */
int regions_add(struct regions *regions, const void *base, size_t len, struct registration pinned);

/* Before pinning a range: unpins a region of just that range whose key nobody has had. So many
 * endpoints can register one pool, and it counts once against the memlock limit. */
void regions_make_way(struct regions *regions, const void *base, size_t len);

/* Removes the oldest region that starts at `base`; false if there is none. */
bool regions_remove(struct regions *regions, const void *base);

/* Whether one region answers for all of the range. It locks only for a region's first use, and when
 * it meets a change. */
bool regions_find(struct regions *regions, const void *base, size_t len, uint32_t *key);

/* Whether a read-only region answers for any of the range. It locks only when it meets a change. */
bool regions_any_read_only(struct regions *regions, const void *base, size_t len);

#endif
