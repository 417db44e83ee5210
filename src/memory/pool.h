/* A free list of equal objects, so that a warm endpoint calls no malloc. */
#ifndef VERVE_MEMORY_POOL_H
#define VERVE_MEMORY_POOL_H

#include "base/compiler.h"

#include <stdlib.h>

struct pool {
    void *free; /* linked through each object's first word */
};

/* NULL if there is none to reuse. All but the first word is as it was put back. */
static inline void *pool_reuse(struct pool *pool)
{
    void *object = pool->free;
    if (likely(object))
        __builtin_memcpy(&pool->free, object, sizeof(void *));
    return object;
}

/* A new object is zeroed. `size` is the same in every call. */
static inline void *pool_get(struct pool *pool, size_t size)
{
    void *object = pool_reuse(pool);
    return likely(object) ? object : calloc(1, size);
}

static inline void pool_put(struct pool *pool, void *object)
{
    __builtin_memcpy(object, &pool->free, sizeof(void *));
    pool->free = object;
}

static inline void pool_empty(struct pool *pool)
{
    while (pool->free)
        free(pool_reuse(pool));
}

#endif
