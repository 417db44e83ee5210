#include "verbs/device/event_thread.h"

#include "base/error.h"
#include "base/thread.h"
#include "verbs/device/events.h"
#include "verbs/device/local_gid.h"
#include "verbs/device/watch.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define REMOVAL_CHECK_MS 1000

static void raise_on_qp(struct ibv_qp *qp, enum qp_event event)
{
    atomic_fetch_or((atomic_uint *)qp->qp_context, event);
    async_events_raise(qp->send_cq->cq_context, ASYNC_QP);
}

/* The object that an event names cannot be destroyed until the event is acknowledged. Returns
 * whether a port has changed. */
static bool dispatch(struct device *device, const struct ibv_async_event *event)
{
    if (device->dead) /* then destroying fails, and the objects outlive what they point to */
        return false;
    switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
        raise_on_qp(event->element.qp, QP_BROKEN);
        return false;
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        device->reports_last_wqe = true;
        raise_on_qp(event->element.qp, QP_DRAINED);
        return false;
    case IBV_EVENT_CQ_ERR:
        async_events_raise(event->element.cq->cq_context, ASYNC_FATAL);
        return false;
    case IBV_EVENT_SRQ_ERR:
        async_events_raise(event->element.srq->srq_context, ASYNC_FATAL);
        return false;
    case IBV_EVENT_DEVICE_FATAL:
        device_fail(device);
        return false;
    case IBV_EVENT_PORT_ERR:
        watch_port_down(device, event->element.port_num);
        return true;
    case IBV_EVENT_PORT_ACTIVE:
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
        watch_tell(device);
    }
    if ((errno != EAGAIN && errno != EINTR) || (readiness & ~POLLIN)) {
        device_fail(device);
        return false;
    }
    device->port_events += port_changed;
    return true;
}

/* Returns false if every nic has been looked at since the last port event. */
static bool refresh_next(struct device *device)
{
    struct nic *stale = NULL;
    pthread_mutex_lock(&device->nics_lock);
    list_for_each (node, &device->nics)
        if (!stale && container_of(node, struct nic, node)->port_events_seen != device->port_events)
            stale = container_of(node, struct nic, node);
    if (stale)
        nic_refresh(stale);
    pthread_mutex_unlock(&device->nics_lock);
    return stale;
}

/* Of the context's folder in sysfs, which is the first thing that a removal takes; 0: none. */
static ino_t inode_of(const struct device *device)
{
    struct stat status;
    return stat(device->context->device->dev_path, &status) ? 0 : status.st_ino;
}

static void check_removal(struct device *device)
{
    ino_t inode = inode_of(device);
    if (inode ? inode != device->inode : errno == ENOENT)
        device_fail(device);
}

static void *run(void *arg)
{
    struct device *device = arg;
    enum {
        WAKE,
        TIMER,
        EVENTS
    };
    struct pollfd fds[] = {
        [WAKE] = {.fd = device->wake_fd, .events = POLLIN},
        [TIMER] = {.fd = device->timer_fd, .events = POLLIN},
        [EVENTS] = {.fd = device->context->async_fd, .events = POLLIN},
    };
    unsigned settled = 0; /* port events that every nic has followed */
    while (!device->stopping) {
        /* One slow thing at a time, so that events never wait for a long queue of them. */
        bool busy = settled != device->port_events && !device->dead && refresh_next(device);
        if (!busy) {
            settled = device->port_events;
            busy = slow_job_run_next(device);
        }
        int timeout = device->inode && !device->dead ? REMOVAL_CHECK_MS : -1;
        int ready = poll(fds, COUNT_OF(fds), busy ? 0 : timeout);
        if (ready == 0 && !busy)
            check_removal(device);
        if (ready <= 0)
            continue;
        eventfd_t count;
        if (fds[WAKE].revents)
            eventfd_read(device->wake_fd, &count);
        if (fds[TIMER].revents)
            async_events_timer_expired(device);
        if (fds[EVENTS].revents && !read_events(device, fds[EVENTS].revents))
            fds[EVENTS].fd = -1;
        watch_tell(device);
    }
    return NULL;
}

static void close_descriptors(struct device *device)
{
    if (device->wake_fd >= 0)
        close(device->wake_fd);
    if (device->timer_fd >= 0)
        close(device->timer_fd);
}

int event_thread_start(struct device *device)
{
    device->wake_fd = eventfd(0, EFD_CLOEXEC);
    device->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    device->inode = device->quirks->announces_removal ? 0 : inode_of(device);
    int error;
    if (device->wake_fd < 0 || device->timer_fd < 0 ||
        fcntl(device->context->async_fd, F_SETFL, O_NONBLOCK))
        error = fail_errno("cannot watch the events of %s (see ulimit -n)", device->name);
    else
        error = thread_start(&device->thread, "verve-nic", run, device);
    if (error)
        close_descriptors(device);
    return error;
}

void event_thread_stop(struct device *device)
{
    device->stopping = true;
    eventfd_write(device->wake_fd, 1);
    pthread_join(device->thread, NULL);
    close_descriptors(device);
}
