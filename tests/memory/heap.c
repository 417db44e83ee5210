#include "memory/heap.h"

#include "base/error.h"
#include "verve.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define NO_LIMIT SIZE_MAX

static struct heap *heap;
static enum hugepage_mode mode = HUGEPAGES_OFF;
static size_t memlock = NO_LIMIT;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
int __real_pages_map(struct pages *pages, size_t len, const struct page_policy *policy);

int __wrap_pages_map(struct pages *pages, size_t len, const struct page_policy *policy)
{
    return __real_pages_map(pages, policy->mode == HUGEPAGES_OFF ? len : ROUND_UP(len, 2 * MIB),
                            &(struct page_policy){.mode = HUGEPAGES_OFF, .numa_node = -1});
}

size_t __wrap_memlock_limit(void)
{
    return memlock;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static struct {
    size_t budget, bytes;
    int pins, unpins;
    struct {
        char *base;
        size_t len;
    } regions[512];
} nic;

static int pin(void *arg, void *memory, size_t len)
{
    (void)arg;
    if (len > nic.budget - nic.bytes)
        return fail(-ENOMEM, "raise the memlock limit");
    size_t i = 0;
    while (nic.regions[i].base)
        cr_assert_lt(++i, COUNT_OF(nic.regions));
    nic.regions[i].base = memory;
    nic.regions[i].len = len;
    nic.bytes += len;
    nic.pins++;
    return 0;
}

static void unpin(void *arg, void *memory)
{
    (void)arg;
    size_t i = 0;
    while (nic.regions[i].base != memory)
        cr_assert_lt(++i, COUNT_OF(nic.regions));
    nic.regions[i].base = NULL;
    nic.bytes -= nic.regions[i].len;
    nic.unpins++;
}

static bool is_pinned(const char *block, size_t len)
{
    for (size_t i = 0; i < COUNT_OF(nic.regions); i++)
        if (nic.regions[i].base && block >= nic.regions[i].base &&
            block + len <= nic.regions[i].base + nic.regions[i].len)
            return true;
    return false;
}

static void start(size_t idle_limit)
{
    nic.budget = NO_LIMIT;
    heap = heap_new(&(struct page_policy){.mode = mode, .numa_node = -1},
                    &(struct heap_pinner){.pin = pin, .unpin = unpin}, idle_limit);
    cr_assert(heap);
}

static void finish(void)
{
    heap_destroy(heap);
    cr_assert_eq(nic.bytes, 0);
}

static char *alloc(size_t len)
{
    char *block = heap_alloc(heap, len, NO_LIMIT);
    if (!block || (uintptr_t)block % CACHE_LINE || !is_pinned(block, len))
        cr_assert_fail("%zu bytes at %p: %s", len, (void *)block, verve_errmsg());
    return block;
}

TestSuite(heap, .fini = finish);

Test(heap, heap_alloc__any_size)
{
    static const size_t sizes[] = {0, 0, 1, 63, 64, 65, 4096, 2 * MIB + 1, GIB + 1};
    start(0);
    cr_assert_eq(heap_mapped(heap), 0);
    char *blocks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        blocks[i] = alloc(sizes[i]);
        blocks[i][sizes[i] ? sizes[i] - 1 : 0] = 1;
    }
    cr_assert_neq(blocks[0], blocks[1]);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        heap_free(heap, blocks[i]);
    cr_assert_eq(heap_mapped(heap), 0);
    cr_assert_null(heap_alloc(heap, SIZE_MAX, NO_LIMIT));
    cr_assert(strstr(verve_errmsg(), "32 GiB"));
}

static size_t random_size(unsigned *seed)
{
    size_t bound = (size_t)1 << rand_r(seed) % 23;
    return (size_t)rand_r(seed) % bound;
}

/* Stamps both ends, where an overlap with a neighbour would show. */
static void churn(unsigned seed, int steps)
{
    char *blocks[200] = {0};
    size_t sizes[COUNT_OF(blocks)] = {0};
    for (int step = 0; step < steps + (int)COUNT_OF(blocks); step++) {
        size_t i = step < steps ? (size_t)rand_r(&seed) % COUNT_OF(blocks) : (size_t)(step - steps);
        if (blocks[i]) {
            if (blocks[i][0] != (char)i || blocks[i][sizes[i]] != (char)i)
                cr_assert_fail("a block was overwritten at step %d", step);
            heap_free(heap, blocks[i]);
            if (heap_owns(heap, blocks[i]))
                cr_assert_fail("a freed block is still owned at step %d", step);
            blocks[i] = NULL;
        } else if (step < steps) {
            sizes[i] = random_size(&seed);
            blocks[i] = alloc(sizes[i] + 1);
            blocks[i][0] = blocks[i][sizes[i]] = (char)i;
        }
    }
}

Test(heap, heap_free__random_orders_merge_back)
{
    start(0); /* so a mapping goes back exactly when it has merged into one block */
    for (unsigned seed = 1; seed <= 10; seed++) {
        churn(seed, 5000);
        cr_assert_eq(heap_mapped(heap), 0, "seed %u", seed);
    }
}

Test(heap, heap_free__small_blocks_make_room_for_a_large_one)
{
    static char *blocks[8 * MIB / 4096];
    start(NO_LIMIT);
    heap_free(heap, alloc(8 * MIB));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = alloc(4096);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        heap_free(heap, blocks[i * 1237 % COUNT_OF(blocks)]);
    alloc(8 * MIB);
    cr_assert_eq(nic.pins, 1);
}

Test(heap, heap_alloc__round_sizes_waste_nothing)
{
    start(NO_LIMIT);
    heap_free(heap, heap_alloc(heap, 64 * MIB, 64 * MIB));
    cr_assert_eq(heap_mapped(heap), 64 * MIB);
    for (int i = 0; i < 100; i++)
        cr_assert(heap_alloc(heap, MIB, 100 * MIB), "%d: %s", i, verve_errmsg());
    cr_assert_null(heap_alloc(heap, 1, 100 * MIB));
    cr_assert(strstr(verve_errmsg(), "limit of 102400 KiB"));
}

Test(heap, heap_alloc__grows_geometrically)
{
    start(0);
    for (int i = 0; i < 8192; i++)
        alloc(64 * KIB);
    cr_assert_leq(nic.pins, 24);
    cr_assert_leq(heap_mapped(heap), 768 * MIB);
}

Test(heap, heap_alloc__a_repeated_size_is_pinned_once)
{
    static const size_t sizes[] = {3 * MIB + 5, 17 * MIB - 64, 64 * MIB};
    start(64 * MIB);
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for (int repeat = 0; repeat < 20; repeat++)
            heap_free(heap, alloc(sizes[i]));
    cr_assert_eq(nic.pins, COUNT_OF(sizes));
    cr_assert_eq(heap_mapped(heap), 64 * MIB);
}

Test(heap, heap_alloc__a_step_above_idle_limit_does_not_thrash)
{
    start(8 * MIB);
    alloc(64 * MIB);
    for (int repeat = 0; repeat < 20; repeat++)
        heap_free(heap, alloc(MIB));
    cr_assert_leq(nic.pins, 3);
}

Test(heap, heap_alloc__idle_mappings_yield_to_the_limit)
{
    start(NO_LIMIT);
    heap_free(heap, alloc(4 * MIB));
    cr_assert_null(heap_alloc(heap, 7 * MIB, 6 * MIB));
    cr_assert_eq(nic.unpins, 0, "they gave way for nothing");
    cr_assert(heap_alloc(heap, 6 * MIB, 6 * MIB));
    cr_assert_eq(heap_mapped(heap), 6 * MIB);
}

Test(heap, heap_alloc__idle_mappings_yield_to_a_failed_pin)
{
    start(NO_LIMIT);
    nic.budget = 6 * MIB;
    heap_free(heap, alloc(4 * MIB));
    alloc(5 * MIB);
    alloc(100); /* in a smaller step than it would like */
    cr_assert_null(heap_alloc(heap, 2 * MIB, NO_LIMIT));
    cr_assert_str_eq(verve_errmsg(), "raise the memlock limit");
    cr_assert_eq(heap_mapped(heap), nic.bytes);
}

Test(heap, heap_alloc__first_step_follows_the_memlock_limit)
{
    start(0);
    char *block = alloc(1);
    cr_assert_eq(heap_mapped(heap), 2 * MIB);
    heap_free(heap, block);
    memlock = 8 * MIB;
    alloc(1);
    cr_assert_eq(heap_mapped(heap), 256 * KIB);
}

Test(heap, heap_alloc__ordinary_pages_where_a_hugepage_is_too_much)
{
    mode = HUGEPAGES_AUTO;
    memlock = 8 * MIB;
    start(0);
    nic.budget = 3 * MIB;
    alloc(1);
    cr_assert_eq(heap_mapped(heap), 2 * MIB);
    alloc(2 * MIB - CACHE_LINE);
    alloc(MIB);
    nic.budget = NO_LIMIT;
    cr_assert(heap_alloc(heap, MIB, 4 * MIB));
    cr_assert_eq(heap_mapped(heap), 4 * MIB);
}

Test(heap, heap_alloc__required_hugepages_have_no_fallback)
{
    mode = HUGEPAGES_REQUIRE;
    start(0);
    cr_assert_null(heap_alloc(heap, 1, MIB));
    cr_assert_eq(nic.pins, 0);
}

Test(heap, heap_owns__only_the_start_of_a_live_block)
{
    start(NO_LIMIT);
    char *first = alloc(256);
    char *second = alloc(256);
    memset(first, 0xff, 256);
    cr_assert(heap_owns(heap, first) && heap_owns(heap, second));
    cr_assert(!heap_owns(heap, NULL) && !heap_owns(heap, &nic));
    for (size_t offset = 1; offset < 256; offset++)
        cr_assert(!heap_owns(heap, first + offset));
    heap_free(heap, second);
    heap_free(heap, first);
    heap_free(heap, first);
    cr_assert_eq(alloc(512), first);
    cr_assert(!heap_owns(heap, second));
}
