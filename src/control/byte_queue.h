/* A control connection's bytes, on their way in and out. */
#ifndef VERVE_CONTROL_BYTE_QUEUE_H
#define VERVE_CONTROL_BYTE_QUEUE_H

#include <stddef.h>
#include <stdint.h>

/* Holds no memory while empty. */
struct byte_queue {
    uint8_t *bytes;
    uint32_t start, end, size;
};

int byte_queue_append(struct byte_queue *queue, const void *data, size_t len);
void byte_queue_clear(struct byte_queue *queue);

/* What is left of the bytes that arrived. */
struct unread {
    const uint8_t *data;
    size_t len;
};

static inline void unread_skip(struct unread *unread, size_t len)
{
    unread->data += len;
    unread->len -= len;
}

#endif
