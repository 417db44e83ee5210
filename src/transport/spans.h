/* Random access to an iovec. It is quick while each offset is near the last. */
#ifndef VERVE_TRANSPORT_SPANS_H
#define VERVE_TRANSPORT_SPANS_H

#include "link/link.h"

struct spans {
    const struct iovec *iov;
    struct iovec single; /* what `iov` points to for one span */
    struct iovec *owned; /* or a copy of the array */
    int count;
    int index;     /* the cursor: a span, */
    size_t offset; /* and where it starts */
    int keyed;     /* 1 + the span that `key` and `registered` are about */
    uint32_t key;
    bool registered;
};

/* Bytes in all; SIZE_MAX on overflow. */
size_t iov_total(const struct iovec *iov, int count);

/* Whether `iov` and `count` can describe an array. */
static inline bool iov_is_valid(const struct iovec *iov, int count)
{
    return !count || (count > 0 && iov);
}

/* These three start from a zeroed struct. */
void spans_of_buffer(struct spans *spans, const void *data, size_t len);
void spans_borrow(struct spans *spans, const struct iovec *iov, int count);
bool spans_copy(struct spans *spans, const struct iovec *iov, int count);
void spans_destroy(struct spans *spans);

/* In all of these the range lies within the spans. */
void spans_read(struct spans *spans, size_t offset, void *to, size_t len);
void spans_write(struct spans *spans, size_t offset, const void *from, size_t len);

/* Describes as much of the range as is registered and fits in *count SGEs. Returns the bytes
 * that it covers, and sets *count to the SGEs used. */
size_t spans_gather(struct spans *spans, struct link *link, size_t offset, size_t len,
                    struct sge *sges, int *count);

/* The longest range that is sure to gather whole, wherever it starts; 0 if some is unregistered. */
size_t spans_gather_limit(struct spans *spans, struct link *link);

#endif
