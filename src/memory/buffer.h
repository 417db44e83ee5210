/* The library's own storage for message bytes. */
#ifndef VERVE_MEMORY_BUFFER_H
#define VERVE_MEMORY_BUFFER_H

#include "memory/heap.h"
#include "memory/pool.h"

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

/* The longest buffer that takes no more memory than one of `len` bytes. */
size_t buffer_capacity(size_t len);

/* `buffer` must be empty. Threads other than the endpoint's pass a NULL `store`. */
bool buffer_get(struct buffer_store *store, struct buffer *buffer, size_t len);

/* Harmless on an empty buffer. */
void buffer_put(struct buffer_store *store, struct buffer *buffer);

void buffer_store_empty(struct buffer_store *store);

/* Copies the first and the last `word` bytes, which may overlap each other and the source. */
static ALWAYS_INLINE void copy_ends(void *to, const void *from, size_t len, size_t word)
{
    char first[16];
    char last[16];
    memcpy(first, from, word);
    memcpy(last, (const char *)from + len - word, word);
    memcpy(to, first, word);
    memcpy((char *)to + len - word, last, word);
}

/* memmove, without the call where that would cost more than the copy. */
static ALWAYS_INLINE void copy_message(void *to, const void *from, size_t len)
{
    if (likely(len - 16 <= 16))
        copy_ends(to, from, len, 16);
    else if (len - 8 < 8)
        copy_ends(to, from, len, 8);
    else if (len)
        memmove(to, from, len);
}

#endif
