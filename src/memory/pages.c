#include "memory/pages.h"

#include "base/error.h"
#include "base/log.h"
#include "memory/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <numaif.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#define SMALL_HUGEPAGE (2 * MIB)
#define NUMA_NODES_MAX 1024
#define WORD_BITS      (sizeof(long) * CHAR_BIT)

/* The kernel's fixed inode number for the initial user namespace. */
#define INITIAL_USER_NAMESPACE 0xEFFFFFFDU

static size_t default_hugepage_size(void)
{
    static const char label[] = "Hugepagesize:";
    size_t size = SMALL_HUGEPAGE;
    FILE *meminfo = fopen("/proc/meminfo", "re");
    if (!meminfo)
        return size;
    char line[128];
    while (fgets(line, sizeof(line), meminfo)) {
        if (strncmp(line, label, strlen(label)) == 0)
            size = strtoul(line + strlen(label), NULL, 10) * KIB;
    }
    fclose(meminfo);
    return size;
}

/* A preference, because a strict binding turns a shortage on the node into SIGBUS. Containers often
 * forbid the call, which costs only locality. */
static void prefer_node(const struct pages *pages, int node)
{
    if (node < 0 || node >= NUMA_NODES_MAX)
        return;
    unsigned long nodes[NUMA_NODES_MAX / WORD_BITS] = {0};
    nodes[node / WORD_BITS] = 1UL << (node % WORD_BITS);
    if (mbind(pages->base, pages->len, MPOL_PREFERRED, nodes, NUMA_NODES_MAX + 1, 0))
        log_debug("cannot place memory on NUMA node %d (errno %d)", node, errno);
}

/* A cgroup or cpuset can refuse a hugepage that mmap has reserved. When the kernel makes the first
 * write (mincore stores one byte), that is EFAULT now and not SIGBUS later. */
static bool fault_in(const struct pages *pages)
{
    for (size_t offset = 0; offset < pages->len; offset += pages->page_size) {
        unsigned char *page = (unsigned char *)pages->base + offset;
        if (mincore(page, 1, page))
            return false;
        *page = 0;
    }
    return true;
}

static int hugepage_shortage(const struct pages *pages)
{
    size_t count = pages->len / pages->page_size;
    size_t kib = pages->page_size / KIB;
    return fail(-ENOMEM,
                "%zu free hugepage%s of %zu KiB needed; reserve more with `hugeadm "
                "--pool-pages-min %zuK:+%zu` (in a container, raise its hugepage limit too)",
                count, count == 1 ? "" : "s", kib, kib, count);
}

/* `fd` is a file on hugetlbfs, or -1. */
static int map_huge(struct pages *pages, size_t len, size_t page_size, int fd, int node)
{
    int flags = MAP_PRIVATE;
    if (fd < 0)
        flags |= MAP_ANONYMOUS | MAP_HUGETLB | __builtin_ctzl(page_size) << MAP_HUGE_SHIFT;
    struct pages mapped = {.len = ROUND_UP(len, page_size), .page_size = page_size};
    mapped.base = mmap(NULL, mapped.len, PROT_READ | PROT_WRITE, flags, fd, 0);
    if (mapped.base == MAP_FAILED && errno == EINVAL)
        return fail(-EINVAL,
                    "this kernel has no hugepages of %zu KiB; /sys/kernel/mm/hugepages lists the "
                    "values for hugepage_size",
                    page_size / KIB);
    if (mapped.base == MAP_FAILED)
        return hugepage_shortage(&mapped);

    prefer_node(&mapped, node);
    int error =
        fault_in(&mapped) ? fork_copy_add(mapped.base, mapped.len) : hugepage_shortage(&mapped);
    if (error)
        munmap(mapped.base, mapped.len);
    else
        *pages = mapped;
    return error;
}

static int map_from_mount(struct pages *pages, size_t len, size_t page_size,
                          const struct page_policy *policy)
{
    int fd = open(policy->directory, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (fd < 0)
        return fail_errno("cannot create a file in hugepage_dir %s", policy->directory);
    int error = map_huge(pages, len, page_size, fd, policy->numa_node);
    close(fd);
    return error;
}

static int choose_page_size(const struct page_policy *policy, size_t *size)
{
    *size = policy->hugepage_size;
    if (*size & (*size - 1))
        return fail(-EINVAL, "hugepage_size is %zu bytes, which is not a power of two", *size);
    if (!policy->directory[0]) {
        if (!*size)
            *size = default_hugepage_size();
        return 0;
    }

    struct statfs mount;
    if (statfs(policy->directory, &mount))
        return fail_errno("cannot use hugepage_dir %s", policy->directory);
    if ((uint32_t)mount.f_type != HUGETLBFS_MAGIC)
        return fail(-EINVAL, "hugepage_dir %s is not a hugetlbfs mount; see `hugeadm %s`",
                    policy->directory, "--list-all-mounts");
    if (*size && *size != (size_t)mount.f_bsize)
        return fail(-EINVAL, "hugepage_size is %zu KiB, but hugepage_dir %s has pages of %zu KiB",
                    *size / KIB, policy->directory, (size_t)mount.f_bsize / KIB);
    *size = (size_t)mount.f_bsize;
    return 0;
}

static int map_hugepages(struct pages *pages, size_t len, const struct page_policy *policy)
{
    size_t page_size;
    int error = choose_page_size(policy, &page_size);
    if (error)
        return error;
    bool wasteful = page_size > SMALL_HUGEPAGE && len < page_size / 2;
    if (wasteful && policy->mode == HUGEPAGES_AUTO)
        return map_huge(pages, len, SMALL_HUGEPAGE, -1, policy->numa_node);
    if (policy->directory[0])
        return map_from_mount(pages, len, page_size, policy);
    return map_huge(pages, len, page_size, -1, policy->numa_node);
}

static int map_ordinary(struct pages *pages, size_t len, const struct page_policy *policy)
{
    size_t page_size = (size_t)sysconf(_SC_PAGESIZE);
    len = ROUND_UP(len, page_size);
    bool transparent = policy->mode != HUGEPAGES_OFF && len >= SMALL_HUGEPAGE;
    size_t spare = transparent ? SMALL_HUGEPAGE : 0;
    char *area =
        mmap(NULL, len + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (area == MAP_FAILED)
        return fail_errno("cannot map %zu KiB of memory", len / KIB);

    /* Transparent hugepages back only aligned ranges. */
    size_t lead = transparent ? -(uintptr_t)area % SMALL_HUGEPAGE : 0;
    *pages = (struct pages){.base = area + lead, .len = len, .page_size = page_size};
    if (transparent) {
        if (lead)
            munmap(area, lead);
        munmap(area + lead + len, spare - lead);
        madvise(pages->base, len, MADV_HUGEPAGE);
    }
    prefer_node(pages, policy->numa_node);
    int error = policy->pinned ? fork_copy_add(pages->base, len) : 0;
    if (error)
        pages_unmap(pages);
    return error;
}

int pages_map(struct pages *pages, size_t len, const struct page_policy *policy)
{
    static atomic_flag logged = ATOMIC_FLAG_INIT;

    *pages = (struct pages){0};
    if (len == 0 || len > SIZE_MAX / 4)
        return fail(len ? -ENOMEM : -EINVAL, "cannot map %zu bytes of memory", len);
    if (policy->mode == HUGEPAGES_OFF)
        return map_ordinary(pages, len, policy);

    int error = map_hugepages(pages, len, policy);
    if (!error)
        return 0;
    if (policy->mode == HUGEPAGES_REQUIRE)
        return fail(error, "hugepages = require: %s", verve_errmsg());
    if (!atomic_flag_test_and_set(&logged))
        log_info("using ordinary pages: %s", verve_errmsg());
    return map_ordinary(pages, len, policy);
}

void pages_unmap(struct pages *pages)
{
    if (pages->base) {
        fork_copy_remove(pages->base);
        munmap(pages->base, pages->len);
    }
    *pages = (struct pages){0};
}

/* The capability counts only in the initial user namespace, so not in a rootless container. */
static bool may_lock_any_amount(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    if (syscall(SYS_capget, &header, sets) ||
        !(sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
        return false;
    struct stat users;
    return stat("/proc/self/ns/user", &users) || users.st_ino == INITIAL_USER_NAMESPACE;
}

size_t memlock_limit(void)
{
    struct rlimit limit;
    if (may_lock_any_amount() || getrlimit(RLIMIT_MEMLOCK, &limit) ||
        limit.rlim_cur == RLIM_INFINITY)
        return SIZE_MAX;
    return limit.rlim_cur;
}
