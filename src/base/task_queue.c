#include "base/task_queue.h"

#include "base/error.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define ASLEEP  ((uintptr_t)1) /* whoever clears it with a post owes the loop a wake-up */
#define BACKLOG ((uintptr_t)2) /* `taken` is not empty */

static struct task *newest_of(uintptr_t news)
{
    return (struct task *)(news & ~(ASLEEP | BACKLOG)); /* NOLINT(performance-no-int-to-ptr) */
}

int task_queue_init(struct task_queue *queue)
{
    *queue = (struct task_queue){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    return queue->fd < 0 ? fail_errno("cannot create an eventfd (see ulimit -n)") : 0;
}

void task_queue_destroy(struct task_queue *queue)
{
    /* The last sender may have yet to write. */
    for (task_queue_disarm(queue); queue->wakes_owed; task_queue_disarm(queue))
        poll(&(struct pollfd){.fd = queue->fd, .events = POLLIN}, 1, -1);
    close(queue->fd);
}

void task_queue_post(struct task_queue *queue, struct task *task)
{
    uintptr_t news = task_queue_news(queue);
    do
        task->next = newest_of(news);
    while (!atomic_compare_exchange_weak(&queue->news, &news, (uintptr_t)task));
    if (news & ASLEEP) { /* otherwise the queue may be gone by now */
        const uint64_t one = 1;
        (void)!write(queue->fd, &one, sizeof(one));
    }
}

void task_queue_disarm(struct task_queue *queue)
{
    uint64_t count;
    if (queue->armed)
        queue->wakes_owed += !(atomic_fetch_and(&queue->news, ~ASLEEP) & ASLEEP);
    queue->armed = false;
    if (queue->wakes_owed && read(queue->fd, &count, sizeof(count)) > 0)
        queue->wakes_owed -= count;
}

bool task_queue_arm(struct task_queue *queue)
{
    uintptr_t none = 0;
    task_queue_disarm(queue);
    queue->armed = atomic_compare_exchange_strong(&queue->news, &none, ASLEEP);
    return queue->armed;
}

static void take_posted(struct task_queue *queue)
{
    for (struct task *task = newest_of(atomic_exchange(&queue->news, 0)), *older; task;
         task = older) {
        older = task->next;
        task->next = queue->taken;
        queue->taken = task;
    }
}

int task_queue_run(struct task_queue *queue, int limit)
{
    int count = 0;
    task_queue_disarm(queue);
    for (; count < limit; count++) {
        if (!queue->taken && task_queue_news(queue))
            take_posted(queue);
        struct task *task = queue->taken;
        if (!task)
            break;
        queue->taken = task->next;
        task->run(task);
    }
    if (queue->taken)
        atomic_fetch_or(&queue->news, BACKLOG);
    else if (task_queue_news(queue) & BACKLOG)
        atomic_fetch_and(&queue->news, ~BACKLOG);
    return count;
}
