/*
 * Gives a forked child its own copy of memory that it cannot share copy-on-write: before Linux 5.12
 * the parent's next write would part it from the pages that the NIC has pinned, and a hugepage
 * needs a second one that may not exist.
 */
#ifndef VERVE_MEMORY_FORK_H
#define VERVE_MEMORY_FORK_H

#include <stddef.h>

/* For a whole mapping. Each fork() then copies it to ordinary pages; posix_spawn() does not. */
int fork_copy_add(void *base, size_t len);

/* Before it is unmapped. Harmless on any other address. */
void fork_copy_remove(const void *base);

#endif
