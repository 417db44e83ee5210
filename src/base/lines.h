#ifndef VERVE_BASE_LINES_H
#define VERVE_BASE_LINES_H

#include "base/compiler.h"

#include <stdlib.h>
#include <string.h>

/* calloc, for what must start a cache line. */
static inline void *calloc_lines(size_t size)
{
    void *memory = aligned_alloc(CACHE_LINE, ROUND_UP(size, CACHE_LINE));
    return memory ? memset(memory, 0, size) : NULL;
}

#endif
