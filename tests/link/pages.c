#include "link/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct page_policy automatic = {.mode = HUGEPAGES_AUTO, .numa_node = 0};
static const struct page_policy required = {.mode = HUGEPAGES_REQUIRE, .hugepage_size = 2 * MIB};

static int notices;

static void count_notice(enum verve_log_level level, const char *message, void *arg)
{
    (void)level, (void)arg;
    notices += strstr(message, "using ordinary pages") != NULL;
}

static size_t hugepage_count(const char *which)
{
    char text[96];
    snprintf(text, sizeof(text), "/sys/kernel/mm/hugepages/hugepages-2048kB/%s", which);
    FILE *file = fopen(text, "re");
    if (!file)
        cr_skip_test("this kernel has no 2 MiB hugepages");
    cr_assert_not_null(fgets(text, sizeof(text), file));
    fclose(file);
    return strtoul(text, NULL, 10);
}

static void expect_hugepages(struct page_policy policy)
{
    if (hugepage_count("free_hugepages") < 2)
        cr_skip_test("no hugepages are free");
    struct pages pages;
    assert_ok(pages_map(&pages, 3 * MIB, &policy));
    cr_assert(pages.page_size == 2 * MIB && pages.len == 4 * MIB);
    for (size_t offset = 0; offset < pages.len; offset += MIB)
        cr_assert_eq(((char *)pages.base)[offset]++, 0);
    pages_unmap(&pages);
}

Test(pages, pages_map__takes_hugepages)
{
    expect_hugepages(required);
}

Test(pages, pages_map__takes_them_from_a_mount)
{
    if (access("/dev/hugepages", W_OK))
        cr_skip_test("cannot write to /dev/hugepages");
    expect_hugepages((struct page_policy){HUGEPAGES_REQUIRE, 0, "/dev/hugepages", 0, false});
}

Test(pages, pages_map__auto_spends_no_giant_page_on_a_ring)
{
    expect_hugepages((struct page_policy){HUGEPAGES_AUTO, GIB, "", -1, false});
}

Test(pages, pages_map__short_of_hugepages)
{
    if (hugepage_count("nr_overcommit_hugepages"))
        cr_skip_test("the pool grows on demand");
    size_t count = hugepage_count("nr_hugepages") + 3;
    struct pages pages;
    cr_assert_eq(pages_map(&pages, count * 2 * MIB - 1, &required), -ENOMEM);
    char need[64];
    snprintf(need, sizeof(need), "%zu free hugepages of 2048 KiB", count);
    assert_contains(verve_errmsg(), need);
    assert_contains(verve_errmsg(), "hugeadm");

    verve_set_logger(VERVE_LOG_INFO, count_notice, NULL);
    for (int i = 0; i < 2; i++) {
        assert_ok(pages_map(&pages, count * 2 * MIB - 1, &automatic));
        cr_assert_eq(pages.page_size, (size_t)getpagesize());
        cr_assert_eq((uintptr_t)pages.base % (2 * MIB), 0);
        cr_assert_eq(((char *)pages.base)[pages.len - 1], 0);
        pages_unmap(&pages);
    }
    cr_assert_eq(notices, 1);
}

Test(pages, pages_map__names_a_bad_setting)
{
    struct pages pages;
    cr_assert_eq(pages_map(&pages, 1, &(struct page_policy){HUGEPAGES_REQUIRE, 0, "/", -1, false}),
                 -EINVAL);
    assert_contains(verve_errmsg(), "not a hugetlbfs mount");
    cr_assert_eq(
        pages_map(&pages, 1, &(struct page_policy){HUGEPAGES_REQUIRE, 8 * KIB, "", -1, false}),
        -EINVAL);
    assert_contains(verve_errmsg(), "no hugepages of 8 KiB");
    cr_assert_eq(pages_map(&pages, SIZE_MAX, &automatic), -ENOMEM);
}

/* The parent overwrites it before the child looks, and then the child does. */
static void expect_a_copy_in_a_child(struct page_policy policy)
{
    struct pages pages;
    assert_ok(pages_map(&pages, 2 * MIB, &policy));
    volatile char *last = (char *)pages.base + pages.len - 1;
    *last = 'A';
    int go[2];
    cr_assert_eq(pipe(go), 0);
    pid_t child = fork();
    if (child == 0) {
        bool same = read(go[0], &(char){0}, 1) == 1 && *last == 'A' && *(char *)pages.base == 0;
        *last = 'C';
        pages_unmap(&pages);
        _exit(!same);
    }
    *last = 'B';
    cr_assert_eq(write(go[1], "", 1), 1);
    int status = -1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    cr_assert_eq(*last, 'B');
    pages_unmap(&pages);
}

Test(pages, pages_map__a_child_gets_a_copy)
{
    expect_a_copy_in_a_child((struct page_policy){.mode = HUGEPAGES_OFF});
    expect_a_copy_in_a_child((struct page_policy){.mode = HUGEPAGES_OFF, .pinned = true});
}

Test(pages, pages_map__a_child_gets_a_copy_though_no_hugepage_is_left)
{
    size_t spare = hugepage_count("free_hugepages");
    if (spare < 2 || spare > 64)
        cr_skip_test("needs a small pool of hugepages");
    struct pages rest;
    assert_ok(pages_map(&rest, (spare - 1) * 2 * MIB, &required));
    expect_a_copy_in_a_child(required);
    pages_unmap(&rest);
}
