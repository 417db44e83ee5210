/* Copies in vectors, for functions that are compiled for a CPU with such registers. */
#ifndef VERVE_BASE_COPY_H
#define VERVE_BASE_COPY_H

#include "base/compiler.h"

#include <stdbool.h>

#define VECTOR_SIZE ((size_t)32)

/* Bytes beyond which memcpy's aligned stores repay its call. */
#define COPY_WIDE_MAX 1024

typedef char unaligned_vector __attribute__((vector_size(32), aligned(1), may_alias));

/* `count` is a constant, up to 4. */
static ALWAYS_INLINE void copy_vectors(char *to, const char *from, size_t count)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++)
        ((unaligned_vector *)to)[i] = ((const unaligned_vector *)from)[i];
}

/* The first and the last `count` vectors. */
static ALWAYS_INLINE void copy_vector_ends(char *to, const char *from, size_t len, size_t count)
{
    copy_vectors(to, from, count);
    copy_vectors(to + len - count * VECTOR_SIZE, from + len - count * VECTOR_SIZE, count);
}

/* Returns false, having done nothing, for a length that other means copy better. The two do not
 * overlap. */
static ALWAYS_INLINE bool copy_wide(char *to, const char *from, size_t len)
{
    const size_t step = 4 * VECTOR_SIZE;
    if (len - step <= COPY_WIDE_MAX - step) {
        OPAQUE(from); /* or the loads of all branches would be started here */
        copy_vector_ends(to, from, len, 4);
        for (size_t at = step; at < len - step; at += step)
            copy_vectors(to + at, from + at, 4);
    } else if (len - 2 * VECTOR_SIZE < 2 * VECTOR_SIZE) {
        copy_vector_ends(to, from, len, 2);
    } else if (len - VECTOR_SIZE < VECTOR_SIZE) {
        copy_vector_ends(to, from, len, 1);
    } else {
        return false;
    }
    return true;
}

#endif
