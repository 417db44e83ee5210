#include "control/control_thread.h"

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define EVENT_BATCH    256
#define LOOKUP_THREADS 64
#define SCAN_GAP       (2 * MILLISECOND) /* the least time between two scans for deadlines */
#define WARNING_GAP    SECOND

struct control_thread {
    struct list link; /* in `threads` */
    pthread_t id;
    int epoll_fd, wake_fd, spare_fd;
    unsigned users;
    bool inherited;
    bool asleep; /* in epoll_wait, and not yet woken */
    struct list watchers, queue;
    int64_t next_scan;
    struct thread_pool *lookup_pool;
    int64_t next_warning;
    unsigned unlogged; /* warnings dropped since the last one */
    char warning[ERROR_TEXT_SIZE];
};

/* A mutex is unfair, and a busy thread would take `lock` again before a waiter woke. The waiter
 * holds `turnstile`, which makes it the next. */
static pthread_mutex_t turnstile = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static unsigned lookups; /* queued or running; they may outlive the control thread */
static struct control_thread *current;
static struct list threads = {&threads, &threads}; /* also the stopping and the inherited */

void control_lock(void)
{
    pthread_mutex_lock(&turnstile);
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&turnstile);
}

void control_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool control_thread_stopping(const struct control_thread *thread)
{
    return !thread->users;
}

bool control_thread_inherited(const struct control_thread *thread)
{
    return thread->inherited;
}

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void wake_thread(struct control_thread *thread)
{
    if (thread->asleep)
        eventfd_write(thread->wake_fd, 1);
    thread->asleep = false;
}

/* ---- Watchers ---- */

void watcher_add(struct io_watcher *watcher, struct control_thread *thread, watcher_callback *run)
{
    *watcher = (struct io_watcher){.thread = thread, .run = run, .deadline = NEVER, .fd = -1};
    list_init(&watcher->queue);
    list_append(&thread->watchers, &watcher->link);
}

void watcher_remove(struct io_watcher *watcher)
{
    list_remove(&watcher->link);
    list_remove(&watcher->queue);
}

void watcher_wake(struct io_watcher *watcher)
{
    if (list_linked(&watcher->queue))
        return;
    list_append(&watcher->thread->queue, &watcher->queue);
    wake_thread(watcher->thread);
}

void watcher_set_deadline(struct io_watcher *watcher, int64_t deadline)
{
    watcher->deadline = deadline;
    watcher->thread->next_scan = MIN(watcher->thread->next_scan, deadline);
}

static int register_fd(struct control_thread *thread, int operation, int fd, uint32_t interest,
                       void *watcher)
{
    return epoll_ctl(thread->epoll_fd, operation, fd,
                     &(struct epoll_event){.events = interest, .data.ptr = watcher});
}

int watcher_open(struct io_watcher *watcher, int fd, uint32_t interest)
{
    if (register_fd(watcher->thread, EPOLL_CTL_ADD, fd, interest, watcher)) {
        int error = fail_errno("cannot watch a socket (see sysctl fs.epoll.max_user_watches)");
        close(fd);
        return error;
    }
    watcher->fd = fd;
    watcher->interest = interest;
    return 0;
}

void watcher_set_interest(struct io_watcher *watcher, uint32_t interest)
{
    if (interest != watcher->interest)
        register_fd(watcher->thread, EPOLL_CTL_MOD, watcher->fd, interest, watcher);
    watcher->interest = interest;
}

void watcher_close(struct io_watcher *watcher)
{
    /* Closing alone leaves it registered while a child that is about to exec has a copy. */
    if (watcher->fd >= 0)
        register_fd(watcher->thread, EPOLL_CTL_DEL, watcher->fd, 0, NULL);
    close_fd(&watcher->fd);
}

/* ---- Services for watchers ---- */

int control_thread_start_lookup(struct control_thread *thread, struct job *job)
{
    if (!thread->lookup_pool)
        thread->lookup_pool = thread_pool_new("verve-lookup", LOOKUP_THREADS);
    int error = thread->lookup_pool ? thread_pool_submit(thread->lookup_pool, job) : -ENOMEM;
    lookups += !error;
    return error;
}

void control_thread_lookup_done(void)
{
    lookups--;
}

bool control_thread_free_spare(struct control_thread *thread)
{
    bool had_one = thread->spare_fd >= 0;
    close_fd(&thread->spare_fd);
    return had_one;
}

void control_thread_restore_spare(struct control_thread *thread)
{
    if (thread->spare_fd < 0)
        thread->spare_fd = eventfd(0, EFD_CLOEXEC);
}

void control_thread_warn(struct control_thread *thread, const char *format, ...)
{
    int64_t now = clock_from_kernel();
    if (now < thread->next_warning) {
        thread->unlogged++;
        return;
    }
    thread->next_warning = now + WARNING_GAP;
    va_list args;
    va_start(args, format);
    vsnprintf(thread->warning, sizeof(thread->warning), format, args);
    va_end(args);
}

/* ---- The thread ---- */

static void log_pending_warning(struct control_thread *thread)
{
    if (!thread->warning[0])
        return;
    if (thread->unlogged)
        log_warning("%s (and %u more that were not logged)", thread->warning, thread->unlogged);
    else
        log_warning("%s", thread->warning);
    thread->warning[0] = '\0';
    thread->unlogged = 0;
}

static int sleep_ms(const struct control_thread *thread)
{
    if (!list_empty(&thread->queue) || control_thread_stopping(thread))
        return 0;
    if (thread->next_scan == NEVER)
        return -1;
    int64_t left = (thread->next_scan - clock_from_kernel()) / MILLISECOND + 1;
    return left < 0 ? 0 : (int)MIN(left, INT_MAX);
}

static void queue_ready(struct control_thread *thread)
{
    struct epoll_event events[EVENT_BATCH];
    int timeout = sleep_ms(thread);
    thread->asleep = timeout != 0;
    control_unlock();
    int count = epoll_wait(thread->epoll_fd, events, EVENT_BATCH, timeout);
    control_lock();
    thread->asleep = false;
    for (int i = 0; i < count; i++) {
        struct io_watcher *watcher = events[i].data.ptr;
        if (watcher) {
            watcher->events |= events[i].events;
            watcher_wake(watcher);
        } else {
            eventfd_read(thread->wake_fd, &(eventfd_t){0});
        }
    }
}

static void queue_due(struct control_thread *thread)
{
    int64_t now = clock_from_kernel();
    if (now < thread->next_scan && !control_thread_stopping(thread))
        return;
    int64_t earliest = NEVER;
    list_for_each (node, &thread->watchers) {
        struct io_watcher *watcher = container_of(node, struct io_watcher, link);
        if (watcher->deadline <= now || control_thread_stopping(thread)) {
            watcher->deadline = NEVER;
            watcher_wake(watcher);
        }
        earliest = MIN(earliest, watcher->deadline);
    }
    thread->next_scan = MAX(earliest, now + SCAN_GAP);
}

/* Each watcher runs once a pass, and other threads get the lock between any two. */
static void run_queued(struct control_thread *thread)
{
    struct list batch;
    list_init(&batch);
    list_splice(&batch, &thread->queue);
    while (!list_empty(&batch)) {
        struct io_watcher *watcher = container_of(batch.next, struct io_watcher, queue);
        uint32_t events = watcher->events;
        watcher->events = 0;
        list_remove(&watcher->queue);
        watcher->run(watcher, events);
        control_unlock();
        log_pending_warning(thread);
        control_lock();
    }
}

static void *serve(void *arg)
{
    struct control_thread *thread = arg;
    control_lock();
    while (!control_thread_stopping(thread) || !list_empty(&thread->watchers)) {
        queue_ready(thread);
        queue_due(thread);
        run_queued(thread);
    }
    control_unlock();
    return NULL;
}

/* ---- Start, stop and fork ---- */

static void close_own_fds(struct control_thread *thread)
{
    close_fd(&thread->epoll_fd);
    close_fd(&thread->wake_fd);
    close_fd(&thread->spare_fd);
}

static void before_fork(void)
{
    pthread_mutex_lock(&turnstile);
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&turnstile);
}

/* Only close: shutdown or epoll_ctl would act on the parent's sockets too. */
static void after_fork_in_child(void)
{
    list_for_each (node, &threads) {
        struct control_thread *thread = container_of(node, struct control_thread, link);
        list_for_each (entry, &thread->watchers)
            close_fd(&container_of(entry, struct io_watcher, link)->fd);
        close_own_fds(thread);
        thread->inherited = true;
    }
    current = NULL;
    lookups = 0;
    after_fork();
}

static int fork_guard_error;

static void guard_against_fork(void)
{
    fork_guard_error = pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

static int open_own_fds(struct control_thread *thread)
{
    thread->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    thread->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    thread->spare_fd = eventfd(0, EFD_CLOEXEC);
    if (thread->epoll_fd < 0 || thread->wake_fd < 0 || thread->spare_fd < 0 ||
        register_fd(thread, EPOLL_CTL_ADD, thread->wake_fd, EPOLLIN, NULL))
        return fail_errno("cannot open the control thread's descriptors (see ulimit -n)");
    return 0;
}

static int start(void)
{
    struct control_thread *thread = calloc(1, sizeof(*thread));
    if (!thread)
        return fail(-ENOMEM, "out of memory for the control thread");
    list_init(&thread->watchers);
    list_init(&thread->queue);
    thread->next_scan = NEVER;
    int error = open_own_fds(thread);
    if (!error)
        error = thread_start(&thread->id, "verve-control", serve, thread);
    if (error) {
        close_own_fds(thread);
        free(thread);
        return error;
    }
    list_append(&threads, &thread->link);
    current = thread;
    return 0;
}

int control_thread_acquire(struct control_thread **thread)
{
    static pthread_once_t fork_guard = PTHREAD_ONCE_INIT;
    pthread_once(&fork_guard, guard_against_fork);
    if (fork_guard_error)
        return fail(-ENOMEM, "out of memory for the control thread's fork handlers");
    thread_keep_code_loaded(); /* see release_lookup_pool */
    control_lock();
    int error = current ? 0 : start();
    if (current)
        current->users++;
    *thread = current;
    control_unlock();
    return error;
}

static void *destroy_pool(void *pool)
{
    thread_pool_destroy(pool);
    return NULL;
}

/* A lookup cannot be interrupted, so one that may still run is waited for by another thread. */
static void release_lookup_pool(struct control_thread *thread)
{
    pthread_t waiter;
    control_lock();
    bool busy = thread->lookup_pool && lookups;
    control_unlock();
    if (busy && !thread_start(&waiter, "verve-lookup", destroy_pool, thread->lookup_pool))
        pthread_detach(waiter);
    else
        thread_pool_destroy(thread->lookup_pool);
}

void control_thread_release(struct control_thread *thread)
{
    control_lock();
    bool last = --thread->users == 0;
    if (last) {
        current = NULL;
        wake_thread(thread);
    }
    control_unlock();
    if (!last)
        return;

    pthread_join(thread->id, NULL);
    release_lookup_pool(thread);
    control_lock();
    close_own_fds(thread);
    list_remove(&thread->link);
    control_unlock();
    free(thread);
}
