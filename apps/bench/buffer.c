#include "buffer.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "console.h"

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

void buffer_destroy(struct buffer *buffer)
{
    if (buffer->owner)
        verve_free(buffer->owner, buffer->bytes);
    else
        free(buffer->bytes);
    *buffer = (struct buffer){0};
}
