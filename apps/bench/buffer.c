#include "buffer.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "console.h"
#include "gpu.h"
#include "pattern.h"

#define FILLER 0x5a

static void mention_ordinary_memory(void)
{
    static atomic_flag mentioned = ATOMIC_FLAG_INIT;

    if (!atomic_flag_test_and_set(&mentioned))
        say("using ordinary memory for large buffers, which costs a copy: %s", verve_errmsg());
}

int buffer_create(struct buffer *buffer, verve_endpoint *endpoint, size_t len)
{
    *buffer = (struct buffer){0};
    if (len == 0)
        return 0;
    if (len / (size_t)sysconf(_SC_PAGESIZE) > (size_t)sysconf(_SC_PHYS_PAGES) / 2)
        return -ENOMEM;

    buffer->bytes = verve_alloc(endpoint, len);
    if (buffer->bytes) {
        buffer->owner = endpoint;
    } else {
        mention_ordinary_memory();
        buffer->bytes = malloc(len);
        if (!buffer->bytes)
            return -ENOMEM;
    }
    memset(buffer->bytes, FILLER, len);
    return 0;
}

int buffer_create_body(struct buffer *buffer, verve_endpoint *endpoint, size_t len)
{
    if (!gpu_is_open() || len == 0)
        return buffer_create(buffer, endpoint, len);
    void *memory = gpu_alloc(endpoint, len, FILLER);
    *buffer = memory ? (struct buffer){memory, endpoint, true} : (struct buffer){0};
    return memory ? 0 : -ENOMEM;
}

void buffer_destroy(struct buffer *buffer)
{
    if (buffer->on_gpu)
        gpu_free(buffer->owner, buffer->bytes);
    else if (buffer->owner)
        verve_free(buffer->owner, buffer->bytes);
    else
        free(buffer->bytes);
    *buffer = (struct buffer){0};
}

bool buffer_fill(struct buffer *buffer, size_t offset, size_t len, uint64_t seed)
{
    if (len == 0)
        return true;
    if (!buffer->on_gpu) {
        pattern_fill(buffer->bytes + offset, len, seed);
        return true;
    }
    void *copy = malloc(len);
    if (copy)
        pattern_fill(copy, len, seed);
    bool filled = copy && gpu_copy(buffer->bytes + offset, copy, len, NULL) == 0;
    free(copy);
    return filled;
}

size_t buffer_check(const struct buffer *buffer, size_t offset, size_t len, const uint64_t *seed,
                    uint64_t *found)
{
    if (len == 0)
        return 0;
    const void *message = buffer->bytes + offset;
    void *copy = buffer->on_gpu ? malloc(len) : NULL;
    size_t wrong = 0;
    if (buffer->on_gpu)
        message = copy && gpu_copy(copy, message, len, NULL) == 0 ? copy : NULL;
    if (message) {
        *found = pattern_seed(message, len);
        wrong = pattern_check(message, len, seed ? *seed : *found);
    }
    free(copy);
    return wrong;
}
