#include "verbs/device/events.h"

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define REMINDER_DELAY (10 * MILLISECOND)

static void tell_locked(struct watcher *watcher, enum news news)
{
    watcher->news |= news;
    eventfd_write(watcher->fd, 1);
}

void watcher_tell(struct watcher *watcher, enum news news)
{
    pthread_mutex_lock(&watcher->device->watchers_lock);
    tell_locked(watcher, news);
    pthread_mutex_unlock(&watcher->device->watchers_lock);
}

unsigned watcher_take(struct watcher *watcher)
{
    pthread_mutex_lock(&watcher->device->watchers_lock);
    eventfd_t count;
    eventfd_read(watcher->fd, &count);
    unsigned news = atomic_exchange(&watcher->news, 0);
    pthread_mutex_unlock(&watcher->device->watchers_lock);
    return news;
}

void watcher_remind(struct watcher *watcher)
{
    struct device *device = watcher->device;
    pthread_mutex_lock(&device->watchers_lock);
    watcher->wants_reminder = true;
    if (!device->timer_set) {
        struct itimerspec once = {.it_value.tv_nsec = REMINDER_DELAY};
        device->timer_set = timerfd_settime(device->timer_fd, 0, &once, NULL) == 0;
    }
    pthread_mutex_unlock(&device->watchers_lock);
}

int watcher_open(struct watcher *watcher, struct device *device)
{
    watcher->fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    if (watcher->fd < 0)
        return fail_errno("cannot create an eventfd (see ulimit -n)");
    watcher->device = device;
    pthread_mutex_lock(&device->watchers_lock);
    list_append(&device->watchers, &watcher->node);
    pthread_mutex_unlock(&device->watchers_lock);
    return 0;
}

void watcher_close(struct watcher *watcher)
{
    if (!watcher->device)
        return;
    pthread_mutex_lock(&watcher->device->watchers_lock);
    list_remove(&watcher->node);
    pthread_mutex_unlock(&watcher->device->watchers_lock);
    close(watcher->fd);
}

void events_tell_all(struct device *device, enum news news)
{
    pthread_mutex_lock(&device->watchers_lock);
    list_for_each (node, &device->watchers)
        tell_locked(container_of(node, struct watcher, node), news);
    pthread_mutex_unlock(&device->watchers_lock);
}

static void send_reminders(struct device *device)
{
    pthread_mutex_lock(&device->watchers_lock);
    timerfd_settime(device->timer_fd, 0, &(struct itimerspec){0}, NULL); /* clears readiness */
    device->timer_set = false;
    list_for_each (node, &device->watchers) {
        struct watcher *watcher = container_of(node, struct watcher, node);
        if (watcher->wants_reminder)
            tell_locked(watcher, NEWS_CHORES);
        watcher->wants_reminder = false;
    }
    pthread_mutex_unlock(&device->watchers_lock);
}

static void declare_dead(struct device *device)
{
    if (atomic_exchange(&device->dead, true))
        return;
    events_tell_all(device, NEWS_FATAL);
    device_dead_error(device);
    log_error("%s", verve_errmsg());
}

static void tell_queue_pair(struct ibv_qp *qp, enum qp_event event)
{
    atomic_fetch_or((atomic_uint *)qp->qp_context, event);
    watcher_tell(qp->send_cq->cq_context, NEWS_QUEUE_PAIR);
}

/* The object that an event names cannot be destroyed until the event is acknowledged. Returns
 * whether a port has changed. */
static bool dispatch(struct device *device, const struct ibv_async_event *event)
{
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        tell_queue_pair(event->element.qp, QP_BROKEN);
        return false;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        device->reports_last_wqe = true;
        tell_queue_pair(event->element.qp, QP_DRAINED);
        return false;
    case IBV_EVENT_CQ_ERR:
        watcher_tell(event->element.cq->cq_context, NEWS_FATAL);
        return false;
    case IBV_EVENT_SRQ_ERR:
        watcher_tell(event->element.srq->srq_context, NEWS_FATAL);
        return false;
    case IBV_EVENT_DEVICE_FATAL:
        declare_dead(device);
        return false;
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_LID_CHANGE:
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_SM_CHANGE:
    case IBV_EVENT_CLIENT_REREGISTER:
        return true;
    default:
        return false;
    }
}

/* Returns false once the descriptor is of no more use, which is how removal shows. */
static bool read_events(struct device *device, short readiness)
{
    bool port_changed = false;
    struct ibv_async_event event;
    while (ibv_get_async_event(device->context, &event) == 0) {
        port_changed |= dispatch(device, &event);
        ibv_ack_async_event(&event);
    }
    if ((errno != EAGAIN && errno != EINTR) || (readiness & ~POLLIN)) {
        declare_dead(device);
        return false;
    }
    if (port_changed && !device->dead) {
        pthread_mutex_lock(&device->nics_lock);
        list_for_each (node, &device->nics)
            nic_refresh(container_of(node, struct nic, node));
        pthread_mutex_unlock(&device->nics_lock);
    }
    return true;
}

static void *watch(void *arg)
{
    struct device *device = arg;
    enum {
        STOP,
        TIMER,
        EVENTS
    };
    struct pollfd fds[] = {
        [STOP] = {.fd = device->stop_fd, .events = POLLIN},
        [TIMER] = {.fd = device->timer_fd, .events = POLLIN},
        [EVENTS] = {.fd = device->context->async_fd, .events = POLLIN},
    };
    while (!fds[STOP].revents) {
        if (poll(fds, COUNT_OF(fds), -1) <= 0)
            continue;
        if (fds[TIMER].revents)
            send_reminders(device);
        if (fds[EVENTS].revents && !read_events(device, fds[EVENTS].revents))
            fds[EVENTS].fd = -1;
    }
    return NULL;
}

static void close_descriptors(struct device *device)
{
    if (device->stop_fd >= 0)
        close(device->stop_fd);
    if (device->timer_fd >= 0)
        close(device->timer_fd);
}

int events_start(struct device *device)
{
    device->stop_fd = eventfd(0, EFD_CLOEXEC);
    device->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    int error;
    if (device->stop_fd < 0 || device->timer_fd < 0 ||
        fcntl(device->context->async_fd, F_SETFL, O_NONBLOCK))
        error = fail_errno("cannot watch the events of %s (see ulimit -n)", device->name);
    else
        error = thread_start(&device->thread, "verve-nic", watch, device);
    if (error)
        close_descriptors(device);
    return error;
}

void events_stop(struct device *device)
{
    eventfd_write(device->stop_fd, 1);
    pthread_join(device->thread, NULL);
    close_descriptors(device);
}
