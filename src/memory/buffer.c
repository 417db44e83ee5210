#include "memory/buffer.h"

#define SMALL_SIZE  256
#define PACKET_SIZE 4096

size_t buffer_capacity(size_t len)
{
    return len <= SMALL_SIZE ? SMALL_SIZE : MAX(len, PACKET_SIZE);
}

static void *allocate(struct buffer_store *store, size_t len, enum buffer_source *source)
{
    if (store && len <= SMALL_SIZE) {
        *source = BUFFER_SMALL;
        return pool_get(&store->small, SMALL_SIZE);
    }
    if (store && len <= PACKET_SIZE) {
        *source = BUFFER_PACKET;
        return pool_get(&store->packet, PACKET_SIZE);
    }
    void *pinned = NULL;
    if (store && store->heap && len < store->heap_limit)
        pinned = heap_alloc(store->heap, len, store->heap_limit);
    *source = pinned ? BUFFER_HEAP : BUFFER_MALLOC;
    return pinned ? pinned : malloc(MAX(len, 1));
}

bool buffer_get(struct buffer_store *store, struct buffer *buffer, size_t len)
{
    buffer->data = allocate(store, len, &buffer->source);
    buffer->len = buffer->data ? (uint32_t)len : 0;
    return buffer->data;
}

void buffer_put(struct buffer_store *store, struct buffer *buffer)
{
    if (!buffer->data)
        return;
    switch (buffer->source) {
    case BUFFER_SMALL:
        pool_put(&store->small, buffer->data);
        break;
    case BUFFER_PACKET:
        pool_put(&store->packet, buffer->data);
        break;
    case BUFFER_HEAP:
        heap_free(store->heap, buffer->data);
        break;
    case BUFFER_MALLOC:
        free(buffer->data);
        break;
    }
    *buffer = (struct buffer){0};
}

void buffer_store_empty(struct buffer_store *store)
{
    pool_empty(&store->small);
    pool_empty(&store->packet);
}
