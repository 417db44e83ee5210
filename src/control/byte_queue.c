#include "control/byte_queue.h"

#include "base/error.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void byte_queue_clear(struct byte_queue *queue)
{
    free(queue->bytes);
    *queue = (struct byte_queue){0};
}

int byte_queue_append(struct byte_queue *queue, const void *data, size_t len)
{
    if (!queue->bytes || len > queue->size - queue->end) {
        size_t held = queue->end - queue->start;
        size_t size = 2 * (held + len);
        uint8_t *bytes = size <= UINT32_MAX ? malloc(size) : NULL;
        if (!bytes)
            return fail(-ENOMEM, "out of memory for a control connection's buffer");
        if (queue->bytes)
            memcpy(bytes, queue->bytes + queue->start, held);
        free(queue->bytes);
        *queue = (struct byte_queue){.bytes = bytes, .end = (uint32_t)held, .size = (uint32_t)size};
    }
    memcpy(queue->bytes + queue->end, data, len);
    queue->end += (uint32_t)len;
    return 0;
}
