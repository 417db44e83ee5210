#include "transport/bulk/iov.h"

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

void iov_iter_borrow(struct iov_iter *iter, const struct iovec *iov, int count)
{
    iter->iov = iov;
    iter->count = count;
}

void iov_iter_of_buffer(struct iov_iter *iter, const void *data, size_t len)
{
    iter->single = (struct iovec){(void *)data, len};
    iov_iter_borrow(iter, &iter->single, 1);
}

bool iov_iter_copy(struct iov_iter *iter, const struct iovec *iov, int count)
{
    if (count <= 1) {
        iov_iter_of_buffer(iter, count ? iov->iov_base : NULL, count ? iov->iov_len : 0);
        return true;
    }
    iter->owned = malloc((size_t)count * sizeof(*iov));
    if (iter->owned)
        iov_iter_borrow(iter, memcpy(iter->owned, iov, (size_t)count * sizeof(*iov)), count);
    return iter->owned;
}

void iov_iter_destroy(struct iov_iter *iter)
{
    free(iter->owned);
}

/* The bytes at `offset`, up to `len` of them or the end of their entry. */
static struct iovec seek(struct iov_iter *iter, size_t offset, size_t len)
{
    while (offset < iter->offset)
        iter->offset -= iter->iov[--iter->index].iov_len;
    while (offset - iter->offset >= iter->iov[iter->index].iov_len)
        iter->offset += iter->iov[iter->index++].iov_len;
    const struct iovec *entry = &iter->iov[iter->index];
    size_t within = offset - iter->offset;
    return (struct iovec){(char *)entry->iov_base + within, MIN(len, entry->iov_len - within)};
}

void iov_iter_read(struct iov_iter *iter, size_t offset, void *to, size_t len)
{
    for (size_t done = 0; done < len;) {
        struct iovec run = seek(iter, offset + done, len - done);
        memcpy((char *)to + done, run.iov_base, run.iov_len);
        done += run.iov_len;
    }
}

void iov_iter_write(struct iov_iter *iter, size_t offset, const void *from, size_t len)
{
    for (size_t done = 0; done < len;) {
        struct iovec run = seek(iter, offset + done, len - done);
        memcpy(run.iov_base, (const char *)from + done, run.iov_len);
        done += run.iov_len;
    }
}

void *iov_iter_contiguous(struct iov_iter *iter, size_t offset, size_t len)
{
    struct iovec run = seek(iter, offset, len);
    return run.iov_len == len ? run.iov_base : NULL;
}

static bool is_registered(struct iov_iter *iter, struct link *link, int index)
{
    if (iter->keyed != index + 1) {
        const struct iovec *entry = &iter->iov[index];
        iter->registered = link->ops->find_key(link, entry->iov_base, entry->iov_len, &iter->key);
        iter->keyed = index + 1;
    }
    return iter->registered;
}

size_t iov_iter_gather(struct iov_iter *iter, struct link *link, size_t offset, size_t len,
                       struct sge *sges, int *count)
{
    size_t done = 0;
    int used = 0;
    while (done < len && used < *count) {
        struct iovec run = seek(iter, offset + done, len - done);
        if (!is_registered(iter, link, iter->index))
            break;
        sges[used++] = (struct sge){run.iov_base, (uint32_t)run.iov_len, iter->key};
        done += run.iov_len;
    }
    *count = used;
    return done;
}

size_t iov_iter_gather_limit(struct iov_iter *iter, struct link *link)
{
    size_t shortest_inner = BULK_QP_CHUNK_MAX;
    for (int i = 0; i < iter->count; i++) {
        size_t len = iter->iov[i].iov_len;
        if (len && !is_registered(iter, link, i))
            return 0;
        if (len && i > 0 && i < iter->count - 1)
            shortest_inner = MIN(shortest_inner, len);
    }
    if ((uint32_t)iter->count <= link->bulk_qp_sges)
        return BULK_QP_CHUNK_MAX;
    return MIN((link->bulk_qp_sges - 1) * shortest_inner, BULK_QP_CHUNK_MAX);
}
