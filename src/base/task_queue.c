#include "base/task_queue.h"

#include "base/error.h"

#include <sys/eventfd.h>
#include <unistd.h>

int task_queue_init(struct task_queue *queue)
{
    queue->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (queue->fd < 0)
        return fail_errno("cannot create an eventfd (see ulimit -n)");
    atomic_init(&queue->has_tasks, false);
    pthread_mutex_init(&queue->lock, NULL);
    list_init(&queue->tasks);
    return 0;
}

void task_queue_destroy(struct task_queue *queue)
{
    /* The last sender may still be inside task_queue_post. */
    pthread_mutex_lock(&queue->lock);
    pthread_mutex_unlock(&queue->lock);
    pthread_mutex_destroy(&queue->lock);
    close(queue->fd);
}

void task_queue_post(struct task_queue *queue, struct task *task)
{
    pthread_mutex_lock(&queue->lock);
    if (list_empty(&queue->tasks)) {
        eventfd_write(queue->fd, 1);
        atomic_store_explicit(&queue->has_tasks, true, memory_order_relaxed);
    }
    list_append(&queue->tasks, &task->link);
    pthread_mutex_unlock(&queue->lock);
}

static struct task *take_oldest(struct task_queue *queue)
{
    struct task *task = NULL;
    pthread_mutex_lock(&queue->lock);
    if (!list_empty(&queue->tasks)) {
        task = container_of(queue->tasks.next, struct task, link);
        list_remove(&task->link);
        if (list_empty(&queue->tasks)) {
            eventfd_t count;
            eventfd_read(queue->fd, &count);
            atomic_store_explicit(&queue->has_tasks, false, memory_order_relaxed);
        }
    }
    pthread_mutex_unlock(&queue->lock);
    return task;
}

int task_queue_run(struct task_queue *queue, int limit)
{
    int count = 0;
    for (; count < limit; count++) {
        struct task *task = take_oldest(queue);
        if (!task)
            break;
        task->run(task);
    }
    return count;
}
