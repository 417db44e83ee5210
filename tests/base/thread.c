#include "base/thread.h"

#include <criterion/criterion.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static pthread_barrier_t started;

struct seen {
    sigset_t blocked;
    cpu_set_t cpus;
    char name[16];
    int policy;
};

static void *look_around(void *arg)
{
    struct seen *seen = arg;
    pthread_barrier_wait(&started);
    pthread_sigmask(SIG_BLOCK, NULL, &seen->blocked);
    sched_getaffinity(0, sizeof(seen->cpus), &seen->cpus);
    pthread_getname_np(pthread_self(), seen->name, sizeof(seen->name));
    seen->policy = sched_getscheduler(0);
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

static void expect_ordinary_thread_from(int policy, uint32_t priority)
{
    uint64_t period = policy == SCHED_DEADLINE ? 100000000 : 0; /* ns */
    struct {
        uint32_t size, policy;
        uint64_t flags;
        uint32_t nice, priority;
        uint64_t runtime, deadline, period;
    } attributes = {sizeof(attributes), (uint32_t)policy, 0,      0,
                    priority,           period / 2,       period, period};
    if (syscall(SYS_sched_setattr, 0, &attributes, 0))
        cr_skip_test("needs CAP_SYS_NICE");
    struct seen seen = start_and_look();
    cr_assert_eq(seen.policy, SCHED_OTHER);
    cr_assert_eq(sched_getscheduler(0), policy);
    sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0}); /* LeakSanitizer has to fork */

    cpu_set_t cpuset;
    memset(&cpuset, 0xff, sizeof(cpuset));
    sched_setaffinity(0, sizeof(cpuset), &cpuset);
    sched_getaffinity(0, sizeof(cpuset), &cpuset);
    if (priority)
        cr_assert_geq(CPU_COUNT(&seen.cpus), CPU_COUNT(&cpuset) > 1 ? 2 : 1);
}

Test(thread, thread_start__escapes_the_batch_class)
{
    expect_ordinary_thread_from(SCHED_BATCH, 0);
}

/* The lab also runs this under taskset. */
Test(thread, thread_start__escapes_a_real_time_class_and_its_cpu)
{
    expect_ordinary_thread_from(SCHED_FIFO, 1);
}

Test(thread, thread_start__works_from_a_deadline_thread)
{
    expect_ordinary_thread_from(SCHED_DEADLINE, 0);
}
