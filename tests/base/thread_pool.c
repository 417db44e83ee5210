#include "base/thread_pool.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <stdatomic.h>

TestSuite(thread_pool, .timeout = 60);

static struct job jobs[100];
static struct job *order[COUNT_OF(jobs)];
static atomic_size_t ran;
static pthread_barrier_t barrier;

static void record(struct job *job)
{
    order[ran++] = job;
}

static void meet(struct job *job)
{
    pthread_barrier_wait(&barrier);
    record(job);
}

static void run_jobs(unsigned threads, size_t count, void (*run)(struct job *))
{
    struct thread_pool *thread_pool = thread_pool_new("test", threads);
    for (size_t i = 0; i < count; i++) {
        jobs[i].run = run;
        cr_assert_eq(thread_pool_submit(thread_pool, &jobs[i]), 0);
    }
    thread_pool_destroy(thread_pool);
    cr_assert_eq(ran, count);
}

Test(thread_pool, thread_pool_destroy__finishes_every_job_in_order)
{
    run_jobs(1, COUNT_OF(jobs), record);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        cr_assert_eq(order[i], &jobs[i]);
    thread_pool_destroy(NULL);
}

Test(thread_pool, thread_pool_submit__a_blocked_job_does_not_hold_up_the_next)
{
    pthread_barrier_init(&barrier, NULL, 4);
    run_jobs(4, 8, meet);
}
