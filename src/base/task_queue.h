/* Hands work from any thread to one loop, which can both spin and sleep on it. Posting takes no
 * lock, and makes a system call only if the loop has said that it sleeps. */
#ifndef VERVE_BASE_TASK_QUEUE_H
#define VERVE_BASE_TASK_QUEUE_H

#include "base/list.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

/* Embedded in the sender's own object, so posting cannot fail. */
struct task {
    struct task *next;
    void (*run)(struct task *task); /* on the loop's thread; may free or repost `task` */
};

struct task_queue {
    _Atomic uintptr_t news; /* the newest task, with flags in its low bits; 0: nothing to do */
    int fd;                 /* an eventfd, for the first post after task_queue_arm */

    /* The loop's own. */
    bool armed;
    uint64_t wakes_owed; /* writes to `fd` that are made or on their way, and not yet read */
    struct task *taken;  /* oldest first */
};

int task_queue_init(struct task_queue *queue);
void task_queue_destroy(struct task_queue *queue);

/* Any thread. `task` must not be queued already. */
void task_queue_post(struct task_queue *queue, struct task *task);

/* Runs up to `limit` tasks, oldest first, and returns how many. Disarms the queue. */
int task_queue_run(struct task_queue *queue, int limit);

/* Before sleeping on `fd`. False if there are tasks: then do not sleep. */
bool task_queue_arm(struct task_queue *queue);
void task_queue_disarm(struct task_queue *queue);

/* Not 0 if task_queue_run is due. */
static inline uintptr_t task_queue_news(const struct task_queue *queue)
{
    return atomic_load_explicit(&queue->news, memory_order_relaxed);
}

/* Also true while it is armed. */
static inline bool task_queue_has_tasks(const struct task_queue *queue)
{
    return task_queue_news(queue);
}

#endif
