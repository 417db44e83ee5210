/* Each device has a sleeping thread that reads its asynchronous events and wakes its links. */
#ifndef VERVE_VERBS_DEVICE_EVENTS_H
#define VERVE_VERBS_DEVICE_EVENTS_H

#include "verbs/device/device.h"

enum news {
    NEWS_PORT = 1 << 0,       /* a port was looked at again */
    NEWS_QUEUE_PAIR = 1 << 1, /* a queue pair has a new qp_event */
    NEWS_FATAL = 1 << 2,      /* the device, the CQ or the SRQ is unusable */
    NEWS_CHORES = 1 << 3,     /* the link has left itself work */
};

/* Set in the atomic_uint that qp_context points to. */
enum qp_event {
    QP_BROKEN = 1 << 0,
    QP_DRAINED = 1 << 1, /* it will take no more buffers from the SRQ */
};

/* One link's inbox. It is the cq_context and the srq_context. */
struct watcher {
    atomic_uint news; /* enum news */
    int fd;           /* readable from watcher_tell until watcher_take */
    bool wants_reminder;
    struct device *device;
    struct list node;
};

int events_start(struct device *device);
void events_stop(struct device *device);
void events_tell_all(struct device *device, enum news news);

int watcher_open(struct watcher *watcher, struct device *device);
void watcher_close(struct watcher *watcher);
void watcher_tell(struct watcher *watcher, enum news news);
unsigned watcher_take(struct watcher *watcher);

/* NEWS_CHORES follows within some milliseconds. */
void watcher_remind(struct watcher *watcher);

static inline bool watcher_has_news(const struct watcher *watcher)
{
    return atomic_load_explicit(&watcher->news, memory_order_relaxed) != 0;
}

#endif
