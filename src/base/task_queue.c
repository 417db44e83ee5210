#include "base/task_queue.h"

#include "base/error.h"

#include <sys/eventfd.h>
#include <unistd.h>

int task_queue_init(struct task_queue *task_queue)
{
    task_queue->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (task_queue->fd < 0)
        return fail_errno("cannot create an eventfd (see ulimit -n)");
    atomic_init(&task_queue->has_tasks, false);
    pthread_mutex_init(&task_queue->lock, NULL);
    list_init(&task_queue->queue);
    return 0;
}

void task_queue_destroy(struct task_queue *task_queue)
{
    /* The last sender may still be inside task_queue_post. */
    pthread_mutex_lock(&task_queue->lock);
    pthread_mutex_unlock(&task_queue->lock);
    pthread_mutex_destroy(&task_queue->lock);
    close(task_queue->fd);
}

void task_queue_post(struct task_queue *task_queue, struct task *task)
{
    pthread_mutex_lock(&task_queue->lock);
    if (list_empty(&task_queue->queue)) {
        eventfd_write(task_queue->fd, 1);
        atomic_store_explicit(&task_queue->has_tasks, true, memory_order_relaxed);
    }
    list_append(&task_queue->queue, &task->link);
    pthread_mutex_unlock(&task_queue->lock);
}

static struct task *take_oldest(struct task_queue *task_queue)
{
    struct task *task = NULL;
    pthread_mutex_lock(&task_queue->lock);
    if (!list_empty(&task_queue->queue)) {
        task = container_of(task_queue->queue.next, struct task, link);
        list_remove(&task->link);
        if (list_empty(&task_queue->queue)) {
            eventfd_t count;
            eventfd_read(task_queue->fd, &count);
            atomic_store_explicit(&task_queue->has_tasks, false, memory_order_relaxed);
        }
    }
    pthread_mutex_unlock(&task_queue->lock);
    return task;
}

int task_queue_run(struct task_queue *task_queue, int limit)
{
    int delivered = 0;
    for (; delivered < limit; delivered++) {
        struct task *task = take_oldest(task_queue);
        if (!task)
            break;
        task->run(task);
    }
    return delivered;
}
