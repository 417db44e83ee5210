/* The library's own storage for message bytes. */
#ifndef VERVE_TRANSPORT_BUFFER_H
#define VERVE_TRANSPORT_BUFFER_H

#include "memory/heap.h"
#include "transport/pool.h"

#include <stdint.h>
#include <string.h>

struct buffer_store {
    struct pool small, packet;
    struct heap *heap; /* registered with the NIC; NULL: there is none */
    size_t heap_limit; /* bytes; beyond it, large buffers are ordinary memory */
};

enum buffer_source {
    BUFFER_MALLOC,
    BUFFER_SMALL,
    BUFFER_PACKET,
    BUFFER_HEAP,
};

struct buffer {
    void *data; /* NULL: empty */
    uint32_t len;
    enum buffer_source source;
};

/* `buffer` must be empty. Threads other than the endpoint's pass a NULL `store`. */
bool buffer_get(struct buffer_store *store, struct buffer *buffer, size_t len);

/* Harmless on an empty buffer. */
void buffer_put(struct buffer_store *store, struct buffer *buffer);

void buffer_store_empty(struct buffer_store *store);

/* The sizes that most small messages have. */
static inline bool is_short(size_t len)
{
    return len - 16 <= 16;
}

/* memmove, without the call for those. */
static ALWAYS_INLINE void copy_short(void *to, const void *from, size_t len)
{
    if (likely(is_short(len))) {
        char first[16];
        char last[16];
        memcpy(first, from, 16);
        memcpy(last, (const char *)from + len - 16, 16);
        memcpy(to, first, 16);
        memcpy((char *)to + len - 16, last, 16);
    } else if (len) {
        memmove(to, from, len);
    }
}

#endif
