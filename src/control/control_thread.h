/*
 * The control thread, and the one lock that guards everything in this layer. Nothing that can
 * block runs under the lock. Descriptors are opened and closed only under it, so that a forked
 * child knows all of them.
 */
#ifndef VERVE_CONTROL_CONTROL_THREAD_H
#define VERVE_CONTROL_CONTROL_THREAD_H

#include "base/clock.h"
#include "base/thread_pool.h"

#include <stdint.h>

struct control_thread;
struct io_watcher;

/* `events` are those of epoll. The only place that may free `watcher`. */
typedef void watcher_callback(struct io_watcher *watcher, uint32_t events);

/* Something that the thread runs: when its descriptor is ready, at its deadline, or when woken. */
struct io_watcher {
    struct list link;  /* among all of the thread's */
    struct list queue; /* among those about to run */
    struct control_thread *thread;
    watcher_callback *run;
    int64_t deadline;  /* as clock_from_kernel gives it, or NEVER */
    int fd;            /* -1: none */
    uint32_t interest; /* epoll events */
    uint32_t events;   /* those seen since the last run */
};

void control_lock(void);
void control_unlock(void);

/* These two take the lock themselves. The first user starts the thread, and the last joins it,
 * after it has run every watcher until all are removed. */
int control_thread_acquire(struct control_thread **thread);
void control_thread_release(struct control_thread *thread);

/* The rest need the lock. */

bool control_thread_stopping(const struct control_thread *thread);

/* Whether this is a forked child's copy, which has no thread and no descriptors. */
bool control_thread_inherited(const struct control_thread *thread);

/* Runs `job` on a lookup thread, without the lock. It ends with control_thread_lookup_done. */
int control_thread_start_lookup(struct control_thread *thread, struct job *job);
void control_thread_lookup_done(void);

/* One descriptor is held in reserve, for telling a client that there are no others. */
bool control_thread_free_spare(struct control_thread *thread);
void control_thread_restore_spare(struct control_thread *thread);

/* From the thread only. Logs a warning, at most one a second, once the lock is let go. */
PRINTF_LIKE(2, 3) void control_thread_warn(struct control_thread *thread, const char *format, ...);

void watcher_add(struct io_watcher *watcher, struct control_thread *thread, watcher_callback *run);
void watcher_remove(struct io_watcher *watcher);
void watcher_wake(struct io_watcher *watcher);

/* From the thread only. A deadline that has passed is forgotten. */
void watcher_set_deadline(struct io_watcher *watcher, int64_t deadline);

/* Takes `fd`, and closes it on failure. */
int watcher_open(struct io_watcher *watcher, int fd, uint32_t interest);
void watcher_set_interest(struct io_watcher *watcher, uint32_t interest);
void watcher_close(struct io_watcher *watcher);

#endif
