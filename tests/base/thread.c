#include "base/thread.h"

#include <criterion/criterion.h>
#include <sched.h>
#include <signal.h>

static pthread_barrier_t started;

struct seen {
    sigset_t blocked;
    cpu_set_t cpus;
    char name[16];
};

static void *look_around(void *arg)
{
    struct seen *seen = arg;
    pthread_barrier_wait(&started);
    pthread_sigmask(SIG_BLOCK, NULL, &seen->blocked);
    sched_getaffinity(0, sizeof(seen->cpus), &seen->cpus);
    pthread_getname_np(pthread_self(), seen->name, sizeof(seen->name));
    return NULL;
}

static struct seen start_and_look(void)
{
    struct seen seen;
    pthread_t thread;
    pthread_barrier_init(&started, NULL, 2);
    cr_assert_eq(thread_start(&thread, "looker", look_around, &seen), 0);
    pthread_barrier_wait(&started);
    pthread_join(thread, NULL);
    return seen;
}

Test(thread, thread_start__named_and_deaf_to_signals)
{
    struct seen seen = start_and_look();
    cr_assert_str_eq(seen.name, "looker");
    cr_assert(sigismember(&seen.blocked, SIGINT) && sigismember(&seen.blocked, SIGTERM));
    sigset_t own;
    pthread_sigmask(SIG_BLOCK, NULL, &own);
    cr_assert(!sigismember(&own, SIGTERM));
}

Test(thread, thread_start__escapes_its_creators_pinning)
{
    cpu_set_t all;
    sched_getaffinity(0, sizeof(all), &all);
    if (CPU_COUNT(&all) < 2)
        cr_skip_test("needs two CPUs");
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    cr_assert_eq(sched_setaffinity(0, sizeof(one), &one), 0);
    struct seen seen = start_and_look();
    cr_assert(CPU_EQUAL(&seen.cpus, &all));
}
