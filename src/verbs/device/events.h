/* Asynchronous events on their way to a link, and slow verbs on their way to the event thread. */
#ifndef VERVE_VERBS_DEVICE_EVENTS_H
#define VERVE_VERBS_DEVICE_EVENTS_H

#include "verbs/device/device.h"

enum async_event {
    ASYNC_PORT = 1 << 0,          /* a port was looked at again */
    ASYNC_QP = 1 << 1,            /* a queue pair has a new qp_event */
    ASYNC_FATAL = 1 << 2,         /* the device, the CQ or the SRQ is unusable */
    ASYNC_DEFERRED_WORK = 1 << 3, /* the link has left itself work */
};

/* Set in the atomic_uint that qp_context points to. */
enum qp_event {
    QP_BROKEN = 1 << 0,
    QP_DRAINED = 1 << 1, /* it will take no more buffers from the SRQ */
};

/* One link's pending events. It is the cq_context and the srq_context. */
struct async_events {
    atomic_uint pending; /* enum async_event */
    int fd;              /* readable from async_events_raise until async_events_take */
    bool wants_retry;    /* this and `jobs` are under device->links_lock */
    unsigned jobs;       /* submitted and not finished */
    struct device *device;
    struct list node;
};

/* Verbs that wait for the kernel or the firmware, and so stay off the endpoint's thread. */
struct slow_job {
    struct list node;
    void (*run)(struct slow_job *job); /* may free `job` */
    struct async_events *events;
};

/* For good. Every link of the device dies at its next poll. */
COLD void device_fail(struct device *device);

/* The same, for a context that the kernel no longer lets this process use. */
COLD void device_fail_refused(struct device *device);

/* For a verb that failed with `cause`, a positive errno: whether the device as a whole is why. */
COLD bool device_is_cause(struct device *device, int cause);

void async_events_raise_all(struct device *device, enum async_event event);

int async_events_open(struct async_events *events, struct device *device);
void async_events_close(struct async_events *events);
void async_events_raise(struct async_events *events, enum async_event event);
unsigned async_events_take(struct async_events *events);

/* ASYNC_DEFERRED_WORK follows within some milliseconds. */
void async_events_retry_later(struct async_events *events);

/* For the event thread, when device->timer_fd is readable. */
void async_events_timer_expired(struct device *device);

/* Jobs run in order. ASYNC_DEFERRED_WORK follows the link's last one. */
void slow_job_submit(struct async_events *events, struct slow_job *job,
                     void (*run)(struct slow_job *job));
void slow_jobs_wait(struct async_events *events);

/* For the event thread. Returns false if there was none. */
bool slow_job_run_next(struct device *device);

static inline bool async_events_pending(const struct async_events *events)
{
    return atomic_load_explicit(&events->pending, memory_order_relaxed) != 0;
}

#endif
