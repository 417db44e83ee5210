#include "base/crew.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <stdatomic.h>

TestSuite(crew, .timeout = 60);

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
    struct crew *crew = crew_new("test", threads);
    for (size_t i = 0; i < count; i++) {
        jobs[i].run = run;
        cr_assert_eq(crew_submit(crew, &jobs[i]), 0);
    }
    crew_destroy(crew);
    cr_assert_eq(ran, count);
}

Test(crew, crew_destroy__finishes_every_job_in_order)
{
    run_jobs(1, COUNT_OF(jobs), record);
    for (size_t i = 0; i < COUNT_OF(jobs); i++)
        cr_assert_eq(order[i], &jobs[i]);
    crew_destroy(NULL);
}

Test(crew, crew_submit__a_blocked_job_does_not_hold_up_the_next)
{
    pthread_barrier_init(&barrier, NULL, 4);
    run_jobs(4, 8, meet);
}
