/* Random access to an iovec. It is quick while each offset is near the last. */
#ifndef VERVE_TRANSPORT_BULK_IOV_H
#define VERVE_TRANSPORT_BULK_IOV_H

#include "link/link.h"

/* The application's way to reach device memory. */
struct copier {
    verve_copier *copy; /* or NULL */
    void *arg;
};

struct iov_iter {
    const struct iovec *iov;
    struct iovec single; /* what `iov` points to for one entry */
    struct iovec *owned; /* or a copy of the array */
    int count;
    int index;                   /* the cursor: an entry, */
    size_t offset;               /* and where it starts */
    const struct copier *copier; /* NULL unless it is device memory */
};

/* Bytes in all; SIZE_MAX on overflow. */
size_t iov_total(const struct iovec *iov, int count);

/* Whether `iov` and `count` can describe an array. */
static inline bool iov_is_valid(const struct iovec *iov, int count)
{
    return !count || (count > 0 && iov);
}

/* Bytes in its shortest entry that is not empty, up to BULK_QP_CHUNK_MAX. */
size_t iov_shortest(const struct iovec *iov, int count);

/* The address of its first byte, or NULL. */
const void *iov_start(const struct iovec *iov, int count);

/* These three start from a zeroed struct. */
void iov_iter_of_buffer(struct iov_iter *iter, const void *data, size_t len);
void iov_iter_borrow(struct iov_iter *iter, const struct iovec *iov, int count);
bool iov_iter_copy(struct iov_iter *iter, const struct iovec *iov, int count);
void iov_iter_destroy(struct iov_iter *iter);

/* Whether it is device memory, going by its first byte. */
bool iov_is_on_device(const struct iovec *iov, int count);

static inline bool iov_iter_is_out_of_reach(const struct iov_iter *iter)
{
    return iter->copier && !iter->copier->copy;
}

/* In all of these the range lies within the iovec. These two can fail only for device memory. */
int iov_iter_read(struct iov_iter *iter, size_t offset, void *to, size_t len);
int iov_iter_write(struct iov_iter *iter, size_t offset, const void *from, size_t len);

/* The range's address, or NULL if it spans entries or is on a device. It is not empty. */
void *iov_iter_contiguous(struct iov_iter *iter, size_t offset, size_t len);

/* Describes as much of the range as is registered and fits in *count SGEs. Returns the bytes
 * that it covers, and sets *count to the SGEs used. */
size_t iov_iter_gather(struct iov_iter *iter, struct link *link, size_t offset, size_t len,
                       struct sge *sges, int *count);

/* The longest range that is sure to gather whole, wherever it starts; 0 if some is unregistered. */
size_t iov_iter_gather_limit(const struct iov_iter *iter, struct link *link);

#endif
