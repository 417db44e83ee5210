/* Memory for messages: registered while locked memory lasts, ordinary after that. */
#ifndef VERVE_BENCH_BUFFER_H
#define VERVE_BENCH_BUFFER_H

#include <stdbool.h>

#include "verve.h"

struct buffer {
    unsigned char *bytes;  /* NULL if the length is 0 */
    verve_endpoint *owner; /* NULL: from malloc */
};

/* Every page is written, so none is faulted in or shared during a run. -ENOMEM on failure, and for
 * more than half of the machine's memory. */
int buffer_create(struct buffer *buffer, verve_endpoint *endpoint, size_t len);
void buffer_destroy(struct buffer *buffer);

static inline bool buffer_is_ordinary(const struct buffer *buffer)
{
    return buffer->bytes && !buffer->owner;
}

#endif
