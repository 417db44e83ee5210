/* Planted faults. Each case passes its assertion, so only a sanitizer can fail it. */
#include <criterion/criterion.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>

static char *volatile block;
static volatile int number = INT_MAX;

Test(fault, leak)
{
    /* Several, since a stale register may still point at the last. */
    for (int i = 0; i < 8; i++)
        block = malloc(64);
    cr_assert_not_null(block);
}

Test(fault, use_after_free)
{
    block = malloc(64);
    cr_assert_not_null(block);
    free(block);
    number = (unsigned char)block[32]; /* NOLINT(clang-analyzer-unix.Malloc) */
}

Test(fault, overflow)
{
    number = number + 1;
    cr_assert_neq(number, 0);
}

static void *clear_number(void *arg)
{
    number = 0;
    return arg;
}

Test(fault, race)
{
    pthread_t threads[8];

    for (int i = 0; i < 8; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, clear_number, NULL), 0);
    for (int i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
}
