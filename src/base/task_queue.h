/* Hands work from any thread to one loop, which can both spin and sleep on it. */
#ifndef VERVE_BASE_TASK_QUEUE_H
#define VERVE_BASE_TASK_QUEUE_H

#include "base/list.h"

#include <pthread.h>
#include <stdatomic.h>

/* Embedded in the sender's own object, so posting cannot fail. */
struct task {
    struct list link;
    void (*run)(struct task *task); /* on the loop's thread; may free or repost `task` */
};

struct task_queue {
    atomic_uint has_tasks;
    int fd; /* an eventfd, readable exactly while `has_tasks` */
    pthread_mutex_t lock;
    struct list tasks;
};

int task_queue_init(struct task_queue *queue);
void task_queue_destroy(struct task_queue *queue);

/* Any thread. `task` must not be queued already. */
void task_queue_post(struct task_queue *queue, struct task *task);

/* Runs up to `limit` tasks, oldest first, and returns how many. */
int task_queue_run(struct task_queue *queue, int limit);

static inline bool task_queue_has_tasks(const struct task_queue *queue)
{
    return atomic_load_explicit(&queue->has_tasks, memory_order_relaxed);
}

#endif
