#ifndef VERVE_TESTS_LINK_MEMLOCK_H
#define VERVE_TESTS_LINK_MEMLOCK_H

#include <stddef.h>

/* Holds the calling thread to `bytes` of locked memory, even as root. */
void limit_memlock(size_t bytes);

#endif
