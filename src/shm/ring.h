/*
 * One direction of a path: a ring with one producer and one consumer. Each end writes only its own
 * region, and maps the peer's read-only. Nothing that is read from there is trusted, or read twice.
 *
 * A record is an 8-byte header and a packet, at a multiple of 64 bytes. The header is the packet's
 * length, written last, so the consumer polls the very line that it will read. The header after it
 * is cleared first. A record never wraps: the last one runs on into the overhang.
 */
#ifndef VERVE_SHM_RING_H
#define VERVE_SHM_RING_H

#include "base/compiler.h"
#include "link/link.h"

#include <stdatomic.h>

#define RING_SIZE_MIN (32 * KIB)
#define RING_SIZE_MAX (16 * MIB)

#define RECORD_HEADER sizeof(uint64_t)
#define RECORD_MAX    ((size_t)LINK_MTU_MAX + CACHE_LINE)

/* The longest packet whose record is one line: a call of 32 bytes. */
#define ONE_LINE_PACKET (CACHE_LINE - RECORD_HEADER)

/* Bytes after a shorter record whose headers are cleared once it is out, so that the next need not
 * wait for their lines, and the consumer can fetch them early. */
#define CLEAR_AHEAD ((size_t)8 * CACHE_LINE)

/* Adjacent lines are fetched in pairs. */
#define OWN_LINES _Alignas(2 * CACHE_LINE)

struct region {
    OWN_LINES _Atomic uint64_t
        consumed;                      /* bytes of the other ring; a quarter of it may be untold */
    OWN_LINES _Atomic uint64_t sleeps; /* its owner wants the doorbell rung for each rise */
    OWN_LINES char records[];          /* the ring, then RECORD_MAX of overhang */
};

struct mapping {
    struct region *region; /* NULL: none */
    size_t ring_size;      /* bytes, a power of two */
};

static inline size_t region_size(size_t ring_size)
{
    return sizeof(struct region) + ring_size + RECORD_MAX;
}

/* `position` counts bytes from the start of the path. */
static inline _Atomic uint64_t *record_at(const struct mapping *ring, uint64_t position)
{
    return (_Atomic uint64_t *)(ring->region->records + (position & (ring->ring_size - 1)));
}

static inline size_t record_span(size_t len)
{
    return ROUND_UP(RECORD_HEADER + len, CACHE_LINE);
}

/* Without -mprfchw, compilers for x86 would fetch the line only for reading. */
static inline void prefetch_for_writing(const void *line)
{
#ifdef __x86_64__
    __asm__ volatile("prefetchw (%0)" : : "r"(line));
#else
    __builtin_prefetch(line, 1);
#endif
}

/* ThreadSanitizer has no fences, and sees only one end of a ring anyway. */
static inline void shm_fence(void)
{
#ifndef __SANITIZE_THREAD__
    atomic_thread_fence(memory_order_seq_cst);
#else
    static _Atomic int word;
    word++;
#endif
}

/* Returns a sealed descriptor for the peer. Its memory is allocated, so no access can fault. */
int mapping_create(struct mapping *mapping, size_t ring_size);

/* Checks and maps the peer's. */
int mapping_adopt(struct mapping *mapping, int fd);

void mapping_destroy(struct mapping *mapping);

#endif
