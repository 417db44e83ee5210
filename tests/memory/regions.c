#include "memory/regions.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

#define SPACE 96 /* bytes */

static struct regions regions;
static atomic_int pins;
static char memory[1 << 16];

static void unpin(void *handle)
{
    cr_assert_eq(handle, &pins);
    pins--;
}

static void start(void)
{
    regions_init(&regions, unpin);
}

static void finish(void)
{
    regions_destroy(&regions);
    cr_assert_eq(pins, 0);
}

TestSuite(regions, .init = start, .fini = finish);

/* Odd keys are read-only. */
static void add(size_t offset, size_t len, uint32_t key)
{
    pins++;
    cr_assert_eq(regions_add(&regions, memory + offset, len,
                             (struct registration){&pins, key, key % 2, key % 3}),
                 0);
}

/* -1 if there is none. */
static int64_t key_of(size_t offset, size_t len)
{
    uint32_t key;
    return regions_find(&regions, memory + offset, len, &key) ? (int64_t)key : -1;
}

static struct modelled {
    size_t start, len;
    uint32_t key;
} model[16]; /* the oldest first */
static size_t model_count;

static int64_t modelled_key_of(size_t start, size_t len)
{
    for (size_t i = model_count; i--;) {
        size_t end = model[i].start + model[i].len;
        if (start < end && model[i].start < start + len)
            return start >= model[i].start && start + len <= end ? (int64_t)model[i].key : -1;
    }
    return -1;
}

static bool is_modelled_read_only(size_t start, size_t len)
{
    for (size_t at = start; at < start + len; at++)
        if (modelled_key_of(at, 1) % 2 == 1)
            return true;
    return false;
}

static void remove_from_both(size_t start)
{
    size_t at = 0;
    while (at < model_count && model[at].start != start)
        at++;
    cr_assert_eq(regions_remove(&regions, memory + start, at < model_count ? model[at].len : 1),
                 at < model_count);
    if (at < model_count)
        memmove(&model[at], &model[at + 1], (--model_count - at) * sizeof(*model));
}

Test(regions, regions_find__the_newest_answers_however_they_overlap)
{
    unsigned seed = 1;
    for (uint32_t step = 0; step < 600; step++) {
        size_t start = (size_t)rand_r(&seed) % SPACE;
        size_t len = 1 + (size_t)rand_r(&seed) % (step % 3 ? 8 : SPACE);
        if (model_count < COUNT_OF(model) && rand_r(&seed) % 2) {
            add(start, len, step);
            model[model_count++] = (struct modelled){start, len, step};
        } else {
            remove_from_both(model_count && step % 8 ? model[len % model_count].start : start);
        }
        int wrong = 0;
        for (start = 0; start < 2 * (size_t)SPACE; start++)
            for (len = 1; len < SPACE; len += 1 + len / 2)
                wrong += key_of(start, len) != modelled_key_of(start, len) ||
                         regions_any_read_only(&regions, memory + start, len) !=
                             is_modelled_read_only(start, len);
        cr_assert_eq(wrong, 0, "at step %u", step);
    }
    cr_assert_eq(key_of(0, SIZE_MAX), -1);
}

Test(regions, regions_make_way__unpins_only_what_nobody_has_used)
{
    add(0, 100, 1);
    regions_make_way(&regions, memory, 99);
    cr_assert_eq(pins, 1);
    regions_make_way(&regions, memory, 100);
    cr_assert(pins == 0 && key_of(0, 1) == -1);
    add(0, 100, 2);
    add(0, 100, 3);
    cr_assert(pins == 1 && key_of(0, 100) == 3);
    regions_make_way(&regions, memory, 100);
    add(0, 100, 4);
    cr_assert(pins == 2 && key_of(0, 100) == 4);
}

Test(regions, regions_supply__gives_a_key_to_the_newest_of_that_range_once)
{
    for (int i = 0; i < 2; i++)
        cr_assert_eq(regions_add(&regions, memory, 100, (struct registration){0}), 0);
    add(40, 10, 2);
    cr_assert(regions_any(&regions, memory + 99, 9) && !regions_any(&regions, memory + 100, 9));
    cr_assert(key_of(0, 1) == -1 && regions_lacks_key(&regions, memory, 100));
    for (uint32_t key = 7; key <= 8; key++) {
        pins++;
        regions_supply(&regions, memory, 100, (struct registration){&pins, key, true, 1});
    }
    cr_assert(pins == 2 && !regions_lacks_key(&regions, memory, 100));
    cr_assert(key_of(0, 40) == 7 && key_of(40, 10) == 2 && key_of(50, 50) == 7);
    cr_assert(regions_any_read_only(&regions, memory + 99, 1));
    cr_assert_eq(regions_distance(&regions, memory, 9), 1);
    cr_assert_eq(regions_distance(&regions, memory + 45, 9), 2);
    cr_assert_eq(regions_distance(&regions, memory + 100, 9), 9);
}

Test(regions, regions_find__takes_no_lock_after_the_first_use, .timeout = 120)
{
    for (uint32_t i = 0; i < 1000; i++) {
        add(8 * (size_t)i, 4, i);
        cr_assert_eq(key_of(8 * (size_t)i, 1), i);
    }
    pthread_mutex_lock(&regions.lock);
    for (uint32_t i = 0; i < 1000; i++)
        cr_assert(key_of(8 * (size_t)i, 4) == i && key_of(8 * (size_t)i, 5) == -1);
    pthread_mutex_unlock(&regions.lock);
}

/* Each change moves every extent above it, and the array grows on the way. */
static void *churn(void *done)
{
    for (int round = 0; round < 20; round++) {
        for (size_t i = 500; i--;)
            add(2 * i, 1, 0);
        for (size_t i = 0; i < 500; i++)
            regions_remove(&regions, memory + 2 * i, 1);
    }
    *(atomic_bool *)done = true;
    return NULL;
}

Test(regions, regions_find__is_right_while_other_regions_come_and_go)
{
    for (uint32_t key = 1; key <= 16; key++)
        add(key * KIB, KIB, key);
    atomic_bool done = false;
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, churn, &done), 0);
    size_t wrong = 0;
    do {
        for (uint32_t key = 1; key <= 16; key++)
            wrong += key_of(key * KIB, KIB) != key ||
                     regions_any_read_only(&regions, memory + key * KIB, KIB) != key % 2;
    } while (!done);
    pthread_join(thread, NULL);
    cr_assert_eq(wrong, 0);
}
