#include "verbs/device/events.h"

#include "base/error.h"
#include "base/log.h"
#include "verbs/device/watch.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define RETRY_DELAY (10 * MILLISECOND)

static void raise_locked(struct async_events *events, enum async_event event)
{
    events->pending |= event;
    eventfd_write(events->fd, 1);
}

void async_events_raise(struct async_events *events, enum async_event event)
{
    pthread_mutex_lock(&events->device->links_lock);
    raise_locked(events, event);
    pthread_mutex_unlock(&events->device->links_lock);
}

unsigned async_events_take(struct async_events *events)
{
    pthread_mutex_lock(&events->device->links_lock);
    eventfd_t count;
    eventfd_read(events->fd, &count);
    unsigned taken = atomic_exchange(&events->pending, 0);
    pthread_mutex_unlock(&events->device->links_lock);
    return taken;
}

void async_events_retry_later(struct async_events *events)
{
    struct device *device = events->device;
    pthread_mutex_lock(&device->links_lock);
    events->wants_retry = true;
    if (!device->timer_set) {
        struct itimerspec once = {.it_value.tv_nsec = RETRY_DELAY};
        device->timer_set = timerfd_settime(device->timer_fd, 0, &once, NULL) == 0;
    }
    pthread_mutex_unlock(&device->links_lock);
}

int async_events_open(struct async_events *events, struct device *device)
{
    events->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (events->fd < 0)
        return fail_errno("cannot create an eventfd (see ulimit -n)");
    events->device = device;
    pthread_mutex_lock(&device->links_lock);
    list_append(&device->links, &events->node);
    pthread_mutex_unlock(&device->links_lock);
    return 0;
}

void async_events_close(struct async_events *events)
{
    if (!events->device)
        return;
    slow_jobs_wait(events);
    pthread_mutex_lock(&events->device->links_lock);
    list_remove(&events->node);
    pthread_mutex_unlock(&events->device->links_lock);
    close(events->fd);
}

void async_events_raise_all(struct device *device, enum async_event event)
{
    pthread_mutex_lock(&device->links_lock);
    list_for_each (node, &device->links)
        raise_locked(container_of(node, struct async_events, node), event);
    pthread_mutex_unlock(&device->links_lock);
}

void async_events_timer_expired(struct device *device)
{
    pthread_mutex_lock(&device->links_lock);
    timerfd_settime(device->timer_fd, 0, &(struct itimerspec){0}, NULL); /* clears readiness */
    device->timer_set = false;
    list_for_each (node, &device->links) {
        struct async_events *events = container_of(node, struct async_events, node);
        if (events->wants_retry)
            raise_locked(events, ASYNC_DEFERRED_WORK);
        events->wants_retry = false;
    }
    pthread_mutex_unlock(&device->links_lock);
}

void device_fail(struct device *device)
{
    if (atomic_exchange(&device->dead, true))
        return;
    watch_device_died(device);
    async_events_raise_all(device, ASYNC_FATAL);
    device_dead_error(device);
    log_error("%s", verve_errmsg());
}

void device_fail_refused(struct device *device)
{
    device->refused = true;
    device_fail(device);
}

/* Commands that go through write() need the very credentials that opened the file. */
bool device_is_cause(struct device *device, int cause)
{
    if (cause == EACCES && (geteuid() != device->user || getegid() != device->group))
        device_fail_refused(device);
    return device->dead;
}

void slow_job_submit(struct async_events *events, struct slow_job *job,
                     void (*run)(struct slow_job *job))
{
    struct device *device = events->device;
    job->run = run;
    job->events = events;
    pthread_mutex_lock(&device->links_lock);
    bool idle = list_empty(&device->jobs);
    list_append(&device->jobs, &job->node);
    events->jobs++;
    pthread_mutex_unlock(&device->links_lock);
    if (idle)
        eventfd_write(device->wake_fd, 1);
}

void slow_jobs_wait(struct async_events *events)
{
    struct device *device = events->device;
    pthread_mutex_lock(&device->links_lock);
    while (events->jobs)
        pthread_cond_wait(&device->job_done, &device->links_lock);
    pthread_mutex_unlock(&device->links_lock);
}

bool slow_job_run_next(struct device *device)
{
    struct slow_job *job = NULL;
    pthread_mutex_lock(&device->links_lock);
    if (!list_empty(&device->jobs)) {
        job = container_of(device->jobs.next, struct slow_job, node);
        list_remove(&job->node);
    }
    pthread_mutex_unlock(&device->links_lock);
    if (!job)
        return false;

    struct async_events *events = job->events;
    job->run(job);
    pthread_mutex_lock(&device->links_lock);
    if (--events->jobs == 0) {
        raise_locked(events, ASYNC_DEFERRED_WORK);
        pthread_cond_broadcast(&device->job_done);
    }
    pthread_mutex_unlock(&device->links_lock);
    return true;
}
