/* A prompt's cache is LAYERS layers of PAGES pages, each anywhere in its process's pool. */
#ifndef KV_CACHE_H
#define KV_CACHE_H

#include <verve.h>

#include <stdio.h>
#include <stdlib.h>

#define HAND_OVER 1 /* the method; its data is the prompt's number, and its body the cache */

#define LAYERS     8
#define PAGES      16
#define PAGE_WORDS 2048
#define PAGE_SIZE  (PAGE_WORDS * sizeof(uint64_t))

/* Stands in for the model. */
static inline uint64_t word_of(uint64_t prompt, size_t page, size_t word)
{
    return (prompt << 32 | (page * PAGE_WORDS + word)) * 0x9e3779b97f4a7c15;
}

static inline void check(int error)
{
    if (!error)
        return;
    fprintf(stderr, "%s\n", verve_errmsg());
    exit(1);
}

/* `count` pages of one registered pool, in no order. `count` is a power of two. */
static inline void *take_pages(verve_endpoint *endpoint, struct iovec *pages, size_t count)
{
    char *pool = verve_alloc(endpoint, count * PAGE_SIZE);
    check(!pool);
    for (size_t i = 0; i < count; i++)
        pages[i] = (struct iovec){pool + i * 37 % count * PAGE_SIZE, PAGE_SIZE};
    return pool;
}

#endif
