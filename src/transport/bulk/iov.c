#include "transport/bulk/iov.h"

#include "base/compiler.h"
#include "base/error.h"
#include "memory/device_memory.h"

#include <errno.h>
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

size_t iov_shortest(const struct iovec *iov, int count)
{
    size_t shortest = BULK_QP_CHUNK_MAX;
    for (int i = 0; i < count; i++)
        shortest = iov[i].iov_len ? MIN(shortest, iov[i].iov_len) : shortest;
    return shortest;
}

const void *iov_start(const struct iovec *iov, int count)
{
    for (int i = 0; i < count; i++)
        if (iov[i].iov_len)
            return iov[i].iov_base;
    return NULL;
}

bool iov_is_on_device(const struct iovec *iov, int count)
{
    const void *start = device_memory_any() ? iov_start(iov, count) : NULL;
    return start && device_memory_holds(start, 1);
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

static int copy(const struct iov_iter *iter, void *to, const void *from, size_t len)
{
    const struct copier *copier = iter->copier;
    if (likely(!copier)) {
        memcpy(to, from, len);
        return 0;
    }
    int result = copier->copy ? copier->copy(to, from, len, copier->arg) : -EOPNOTSUPP;
    if (!result)
        return 0;
    return fail(-EIO, "the copier for device memory gave %d for %zu bytes from %p to %p", result,
                len, from, to);
}

int iov_iter_read(struct iov_iter *iter, size_t offset, void *to, size_t len)
{
    int error = 0;
    for (size_t done = 0; done < len && !error;) {
        struct iovec run = seek(iter, offset + done, len - done);
        error = copy(iter, (char *)to + done, run.iov_base, run.iov_len);
        done += run.iov_len;
    }
    return error;
}

int iov_iter_write(struct iov_iter *iter, size_t offset, const void *from, size_t len)
{
    int error = 0;
    for (size_t done = 0; done < len && !error;) {
        struct iovec run = seek(iter, offset + done, len - done);
        error = copy(iter, run.iov_base, (const char *)from + done, run.iov_len);
        done += run.iov_len;
    }
    return error;
}

void *iov_iter_contiguous(struct iov_iter *iter, size_t offset, size_t len)
{
    struct iovec run = seek(iter, offset, len);
    return run.iov_len == len && !iter->copier ? run.iov_base : NULL;
}

size_t iov_iter_gather(struct iov_iter *iter, struct link *link, size_t offset, size_t len,
                       struct sge *sges, int *count)
{
    size_t done = 0;
    int used = 0;
    while (done < len && used < *count) {
        struct iovec run = seek(iter, offset + done, len - done);
        uint32_t key;
        if (!link->ops->find_key(link, run.iov_base, run.iov_len, &key))
            break;
        sges[used++] = (struct sge){run.iov_base, (uint32_t)run.iov_len, key};
        done += run.iov_len;
    }
    *count = used;
    return done;
}

size_t iov_iter_gather_limit(const struct iov_iter *iter, struct link *link)
{
    for (const struct iovec *entry = iter->iov; entry < iter->iov + iter->count; entry++) {
        uint32_t key;
        if (entry->iov_len && !link->ops->find_key(link, entry->iov_base, entry->iov_len, &key))
            return 0;
    }
    if ((uint32_t)iter->count <= link->bulk_qp_sges)
        return BULK_QP_CHUNK_MAX;
    size_t shortest_inner = iov_shortest(iter->iov + 1, iter->count - 2);
    return MIN((link->bulk_qp_sges - 1) * shortest_inner, BULK_QP_CHUNK_MAX);
}
