/* Memory for messages: registered while locked memory lasts, ordinary after that; or a GPU's. */
#ifndef VERVE_BENCH_BUFFER_H
#define VERVE_BENCH_BUFFER_H

#include <stdbool.h>

#include "verve.h"

struct buffer {
    unsigned char *bytes;  /* NULL if the length is 0 */
    verve_endpoint *owner; /* NULL: from malloc */
    bool on_gpu;
};

/* Every page is written, so none is faulted in or shared during a run. -ENOMEM on failure, and for
 * more than half of the machine's memory. */
int buffer_create(struct buffer *buffer, verve_endpoint *endpoint, size_t len);
void buffer_destroy(struct buffer *buffer);

/* The same, but on the GPU if one is open. */
int buffer_create_body(struct buffer *buffer, verve_endpoint *endpoint, size_t len);

/* pattern_fill and pattern_check for the message at `offset`, by way of a copy if it is on the GPU.
 * A failed copy gives false, or byte 0 as wrong. Checking takes `*seed`, or with NULL the message's
 * own, and leaves the latter in `*found`. */
bool buffer_fill(struct buffer *buffer, size_t offset, size_t len, uint64_t seed);
size_t buffer_check(const struct buffer *buffer, size_t offset, size_t len, const uint64_t *seed,
                    uint64_t *found);

static inline bool buffer_is_ordinary(const struct buffer *buffer)
{
    return buffer->bytes && !buffer->owner;
}

#endif
