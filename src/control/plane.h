/*
 * The control thread, and the one lock that guards everything in this layer. Nothing that can
 * block runs under the lock. Descriptors are opened and closed only under it, so that a forked
 * child knows all of them.
 */
#ifndef VERVE_CONTROL_PLANE_H
#define VERVE_CONTROL_PLANE_H

#include "base/clock.h"
#include "base/thread_pool.h"

#include <stdint.h>

struct plane;

/* Something that the thread runs: when its descriptor is ready, at its deadline, or when woken. */
struct watch {
    struct list link;  /* among all of the plane's */
    struct list queue; /* among those about to run */
    struct plane *plane;
    void (*run)(struct watch *watch, uint32_t events); /* the only place that may free `watch` */
    int64_t deadline;                                  /* as clock_from_kernel gives it, or NEVER */
    int fd;                                            /* -1: none */
    uint32_t interest;                                 /* epoll events */
    uint32_t events;                                   /* those seen since the last run */
};

void plane_lock(void);
void plane_unlock(void);

/* These two take the lock themselves. The first user starts the thread, and the last joins it,
 * after it has run every watch until all are removed. */
int plane_acquire(struct plane **plane);
void plane_release(struct plane *plane);

/* The rest need the lock. */

bool plane_stopping(const struct plane *plane);

/* Whether this is a forked child's copy, which has no thread and no descriptors. */
bool plane_inherited(const struct plane *plane);

/* Runs `job` on a lookup thread, without the lock. It ends with plane_lookup_done. */
int plane_start_lookup(struct plane *plane, struct job *job);
void plane_lookup_done(void);

/* One descriptor is held in reserve, for telling a client that there are no others. */
bool plane_free_spare(struct plane *plane);
void plane_restore_spare(struct plane *plane);

/* From the thread only. Logs a warning, at most one a second, once the lock is let go. */
PRINTF_LIKE(2, 3) void plane_warn(struct plane *plane, const char *format, ...);

void watch_add(struct watch *watch, struct plane *plane, void (*run)(struct watch *, uint32_t));
void watch_remove(struct watch *watch);
void watch_wake(struct watch *watch);

/* From the thread only. A deadline that has passed is forgotten. */
void watch_set_deadline(struct watch *watch, int64_t deadline);

/* Takes `fd`, and closes it on failure. */
int watch_open(struct watch *watch, int fd, uint32_t interest);
void watch_set_interest(struct watch *watch, uint32_t interest);
void watch_close(struct watch *watch);

#endif
