#include "transport/spans.h"

#include "base/compiler.h"

#include <stdlib.h>
#include <string.h>

size_t iov_total(const struct iovec *iov, int count)
{
    size_t total = 0;
    for (int i = 0; i < count; i++)
        if (__builtin_add_overflow(total, iov[i].iov_len, &total))
            return SIZE_MAX;
    return total;
}

void spans_borrow(struct spans *spans, const struct iovec *iov, int count)
{
    spans->iov = iov;
    spans->count = count;
}

void spans_of_buffer(struct spans *spans, const void *data, size_t len)
{
    spans->single = (struct iovec){(void *)data, len};
    spans_borrow(spans, &spans->single, 1);
}

bool spans_copy(struct spans *spans, const struct iovec *iov, int count)
{
    if (count <= 1) {
        spans_of_buffer(spans, count ? iov->iov_base : NULL, count ? iov->iov_len : 0);
        return true;
    }
    spans->owned = malloc((size_t)count * sizeof(*iov));
    if (spans->owned)
        spans_borrow(spans, memcpy(spans->owned, iov, (size_t)count * sizeof(*iov)), count);
    return spans->owned;
}

void spans_destroy(struct spans *spans)
{
    free(spans->owned);
}

/* The bytes at `offset`, up to `len` of them or the end of their span. */
static struct iovec seek(struct spans *spans, size_t offset, size_t len)
{
    while (offset < spans->offset)
        spans->offset -= spans->iov[--spans->index].iov_len;
    while (offset - spans->offset >= spans->iov[spans->index].iov_len)
        spans->offset += spans->iov[spans->index++].iov_len;
    const struct iovec *span = &spans->iov[spans->index];
    size_t within = offset - spans->offset;
    return (struct iovec){(char *)span->iov_base + within, MIN(len, span->iov_len - within)};
}

void spans_read(struct spans *spans, size_t offset, void *to, size_t len)
{
    for (size_t done = 0; done < len;) {
        struct iovec run = seek(spans, offset + done, len - done);
        memcpy((char *)to + done, run.iov_base, run.iov_len);
        done += run.iov_len;
    }
}

void spans_write(struct spans *spans, size_t offset, const void *from, size_t len)
{
    for (size_t done = 0; done < len;) {
        struct iovec run = seek(spans, offset + done, len - done);
        memcpy(run.iov_base, (const char *)from + done, run.iov_len);
        done += run.iov_len;
    }
}

static bool is_registered(struct spans *spans, struct link *link, int index)
{
    if (spans->keyed != index + 1) {
        const struct iovec *span = &spans->iov[index];
        spans->registered = link->ops->find_key(link, span->iov_base, span->iov_len, &spans->key);
        spans->keyed = index + 1;
    }
    return spans->registered;
}

size_t spans_gather(struct spans *spans, struct link *link, size_t offset, size_t len,
                    struct sge *sges, int *count)
{
    size_t done = 0;
    int used = 0;
    while (done < len && used < *count) {
        struct iovec run = seek(spans, offset + done, len - done);
        if (!is_registered(spans, link, spans->index))
            break;
        sges[used++] = (struct sge){run.iov_base, (uint32_t)run.iov_len, spans->key};
        done += run.iov_len;
    }
    *count = used;
    return done;
}

size_t spans_gather_limit(struct spans *spans, struct link *link)
{
    size_t shortest_inner = BULK_QP_CHUNK_MAX;
    for (int i = 0; i < spans->count; i++) {
        size_t len = spans->iov[i].iov_len;
        if (len && !is_registered(spans, link, i))
            return 0;
        if (len && i > 0 && i < spans->count - 1)
            shortest_inner = MIN(shortest_inner, len);
    }
    if ((uint32_t)spans->count <= link->bulk_qp_sges)
        return BULK_QP_CHUNK_MAX;
    return MIN((link->bulk_qp_sges - 1) * shortest_inner, BULK_QP_CHUNK_MAX);
}
