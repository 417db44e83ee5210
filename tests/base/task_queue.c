#include "base/task_queue.h"

#include <criterion/criterion.h>
#include <poll.h>

#define SENDERS 3
#define EACH    2000

static struct task_queue task_queue;
static struct task tasks[SENDERS * EACH];
static size_t delivered[SENDERS];
static bool disordered;

static void start(void)
{
    cr_assert_eq(task_queue_init(&task_queue), 0);
}

static void stop(void)
{
    task_queue_destroy(&task_queue);
}

TestSuite(task_queue, .init = start, .fini = stop, .timeout = 120);

static bool is_readable(int timeout_ms)
{
    return poll(&(struct pollfd){.fd = task_queue.fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static void count(struct task *task)
{
    size_t index = (size_t)(task - tasks);
    disordered |= delivered[index / EACH]++ != index % EACH;
}

static void *post_all(void *first)
{
    for (struct task *task = first; task < (struct task *)first + EACH; task++) {
        task->run = count;
        task_queue_post(&task_queue, task);
    }
    return NULL;
}

Test(task_queue, task_queue_post__wakes_only_a_loop_that_is_armed)
{
    cr_assert(!task_queue_has_tasks(&task_queue));
    post_all(tasks);
    cr_assert_eq(task_queue_run(&task_queue, EACH - 1), EACH - 1);
    cr_assert(!is_readable(0) && task_queue_has_tasks(&task_queue));
    cr_assert(!task_queue_arm(&task_queue));
    cr_assert_eq(task_queue_run(&task_queue, EACH), 1);
    cr_assert(task_queue_arm(&task_queue) && !is_readable(0));
    post_all(&tasks[EACH]);
    cr_assert(is_readable(0));
    cr_assert_eq(task_queue_run(&task_queue, EACH), EACH);
    cr_assert(!is_readable(0) && !task_queue_has_tasks(&task_queue));
}

static void repost(struct task *task)
{
    task_queue_post(&task_queue, task);
}

Test(task_queue, task_queue_run__reposting_cannot_exceed_the_limit)
{
    tasks[0].run = repost;
    repost(&tasks[0]);
    cr_assert_eq(task_queue_run(&task_queue, 5), 5);
    cr_assert(task_queue_has_tasks(&task_queue));
}

Test(task_queue, task_queue_post__from_many_threads_loses_no_wake_up)
{
    pthread_t threads[SENDERS];
    for (size_t i = 0; i < SENDERS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, post_all, &tasks[i * EACH]), 0);
    int total = 0;
    while (total < SENDERS * EACH && (!task_queue_arm(&task_queue) || is_readable(60000)))
        total += task_queue_run(&task_queue, 7);
    for (size_t i = 0; i < SENDERS; i++)
        pthread_join(threads[i], NULL);
    cr_assert_eq(total, SENDERS * EACH);
    cr_assert(!disordered);
}
