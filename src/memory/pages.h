/* Large mappings for the NIC: hugepages on its NUMA node where there are any. */
#ifndef VERVE_MEMORY_PAGES_H
#define VERVE_MEMORY_PAGES_H

#include <stdbool.h>
#include <stddef.h>

enum hugepage_mode {
    HUGEPAGES_AUTO,
    HUGEPAGES_REQUIRE,
    HUGEPAGES_OFF,
};

struct page_policy {
    enum hugepage_mode mode;
    size_t hugepage_size; /* bytes; 0: the system's default, or that of `directory` */
    char directory[256];  /* a hugetlbfs mount; empty: MAP_HUGETLB */
    int numa_node;        /* -1: no preference */
    bool pinned;          /* a NIC is going to pin it */
};

struct pages {
    void *base;
    size_t len;       /* bytes, whole pages */
    size_t page_size; /* bytes */
};

/* Zeroed memory of which a forked child gets a copy. HUGEPAGES_AUTO falls back to ordinary pages
 * and says so once; HUGEPAGES_REQUIRE fails with the pages needed and how to reserve them. */
int pages_map(struct pages *pages, size_t len, const struct page_policy *policy);
void pages_unmap(struct pages *pages);

/* Bytes that this process may pin in all: RLIMIT_MEMLOCK, or SIZE_MAX with CAP_IPC_LOCK. */
size_t memlock_limit(void);

#endif
