#include "control/plane.h"

#include "base/error.h"
#include "base/log.h"
#include "base/thread.h"

#include <errno.h>
#include <limits.h>
#include <sodium.h>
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

struct plane {
    struct list link; /* in `planes` */
    pthread_t thread;
    int epoll_fd, wake_fd, spare_fd;
    unsigned users;
    bool inherited;
    bool asleep; /* in epoll_wait, and not yet woken */
    struct list watches, queue;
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

static unsigned lookups; /* queued or running; they may outlive their plane */
static struct plane *current;
static struct list planes = {&planes, &planes}; /* also the stopping and the inherited */

void plane_lock(void)
{
    pthread_mutex_lock(&turnstile);
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&turnstile);
}

void plane_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool plane_stopping(const struct plane *plane)
{
    return !plane->users;
}

bool plane_inherited(const struct plane *plane)
{
    return plane->inherited;
}

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void wake_thread(struct plane *plane)
{
    if (plane->asleep)
        eventfd_write(plane->wake_fd, 1);
    plane->asleep = false;
}

/* ---- Watches ---- */

void watch_add(struct watch *watch, struct plane *plane, void (*run)(struct watch *, uint32_t))
{
    *watch = (struct watch){.plane = plane, .run = run, .deadline = NEVER, .fd = -1};
    list_init(&watch->queue);
    list_append(&plane->watches, &watch->link);
}

void watch_remove(struct watch *watch)
{
    list_remove(&watch->link);
    list_remove(&watch->queue);
}

void watch_wake(struct watch *watch)
{
    if (list_linked(&watch->queue))
        return;
    list_append(&watch->plane->queue, &watch->queue);
    wake_thread(watch->plane);
}

void watch_set_deadline(struct watch *watch, int64_t deadline)
{
    watch->deadline = deadline;
    watch->plane->next_scan = MIN(watch->plane->next_scan, deadline);
}

static int register_fd(struct plane *plane, int operation, int fd, uint32_t interest, void *watch)
{
    return epoll_ctl(plane->epoll_fd, operation, fd,
                     &(struct epoll_event){.events = interest, .data.ptr = watch});
}

int watch_open(struct watch *watch, int fd, uint32_t interest)
{
    if (register_fd(watch->plane, EPOLL_CTL_ADD, fd, interest, watch)) {
        int error = fail_errno("cannot watch a socket (see sysctl fs.epoll.max_user_watches)");
        close(fd);
        return error;
    }
    watch->fd = fd;
    watch->interest = interest;
    return 0;
}

void watch_set_interest(struct watch *watch, uint32_t interest)
{
    if (interest != watch->interest)
        register_fd(watch->plane, EPOLL_CTL_MOD, watch->fd, interest, watch);
    watch->interest = interest;
}

void watch_close(struct watch *watch)
{
    /* Closing alone leaves it registered while a child that is about to exec has a copy. */
    if (watch->fd >= 0)
        register_fd(watch->plane, EPOLL_CTL_DEL, watch->fd, 0, NULL);
    close_fd(&watch->fd);
}

/* ---- Services for watches ---- */

int plane_start_lookup(struct plane *plane, struct job *job)
{
    if (!plane->lookup_pool)
        plane->lookup_pool = thread_pool_new("verve-lookup", LOOKUP_THREADS);
    int error = plane->lookup_pool ? thread_pool_submit(plane->lookup_pool, job) : -ENOMEM;
    lookups += !error;
    return error;
}

void plane_lookup_done(void)
{
    lookups--;
}

bool plane_free_spare(struct plane *plane)
{
    bool had_one = plane->spare_fd >= 0;
    close_fd(&plane->spare_fd);
    return had_one;
}

void plane_restore_spare(struct plane *plane)
{
    if (plane->spare_fd < 0)
        plane->spare_fd = eventfd(0, EFD_CLOEXEC);
}

void plane_warn(struct plane *plane, const char *format, ...)
{
    int64_t now = clock_from_kernel();
    if (now < plane->next_warning) {
        plane->unlogged++;
        return;
    }
    plane->next_warning = now + WARNING_GAP;
    va_list args;
    va_start(args, format);
    vsnprintf(plane->warning, sizeof(plane->warning), format, args);
    va_end(args);
}

/* ---- The thread ---- */

static void log_pending_warning(struct plane *plane)
{
    if (!plane->warning[0])
        return;
    if (plane->unlogged)
        log_warning("%s (and %u more that were not logged)", plane->warning, plane->unlogged);
    else
        log_warning("%s", plane->warning);
    plane->warning[0] = '\0';
    plane->unlogged = 0;
}

static int sleep_ms(const struct plane *plane)
{
    if (!list_empty(&plane->queue) || plane_stopping(plane))
        return 0;
    if (plane->next_scan == NEVER)
        return -1;
    int64_t left = (plane->next_scan - clock_from_kernel()) / MILLISECOND + 1;
    return left < 0 ? 0 : (int)MIN(left, INT_MAX);
}

static void queue_ready(struct plane *plane)
{
    struct epoll_event events[EVENT_BATCH];
    int timeout = sleep_ms(plane);
    plane->asleep = timeout != 0;
    plane_unlock();
    int count = epoll_wait(plane->epoll_fd, events, EVENT_BATCH, timeout);
    plane_lock();
    plane->asleep = false;
    for (int i = 0; i < count; i++) {
        struct watch *watch = events[i].data.ptr;
        if (watch) {
            watch->events |= events[i].events;
            watch_wake(watch);
        } else {
            eventfd_read(plane->wake_fd, &(eventfd_t){0});
        }
    }
}

static void queue_due(struct plane *plane)
{
    int64_t now = clock_from_kernel();
    if (now < plane->next_scan && !plane_stopping(plane))
        return;
    int64_t earliest = NEVER;
    list_for_each (node, &plane->watches) {
        struct watch *watch = container_of(node, struct watch, link);
        if (watch->deadline <= now || plane_stopping(plane)) {
            watch->deadline = NEVER;
            watch_wake(watch);
        }
        earliest = MIN(earliest, watch->deadline);
    }
    plane->next_scan = MAX(earliest, now + SCAN_GAP);
}

/* Each watch runs once a turn, and other threads get the lock between any two. */
static void run_queued(struct plane *plane)
{
    struct list turn;
    list_init(&turn);
    list_splice(&turn, &plane->queue);
    while (!list_empty(&turn)) {
        struct watch *watch = container_of(turn.next, struct watch, queue);
        uint32_t events = watch->events;
        watch->events = 0;
        list_remove(&watch->queue);
        watch->run(watch, events);
        plane_unlock();
        log_pending_warning(plane);
        plane_lock();
    }
}

static void *serve(void *arg)
{
    struct plane *plane = arg;
    plane_lock();
    while (!plane_stopping(plane) || !list_empty(&plane->watches)) {
        queue_ready(plane);
        queue_due(plane);
        run_queued(plane);
    }
    plane_unlock();
    return NULL;
}

/* ---- Start, stop and fork ---- */

static void close_own_fds(struct plane *plane)
{
    close_fd(&plane->epoll_fd);
    close_fd(&plane->wake_fd);
    close_fd(&plane->spare_fd);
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
    list_for_each (node, &planes) {
        struct plane *plane = container_of(node, struct plane, link);
        list_for_each (entry, &plane->watches)
            close_fd(&container_of(entry, struct watch, link)->fd);
        close_own_fds(plane);
        plane->inherited = true;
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

static int open_own_fds(struct plane *plane)
{
    plane->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    plane->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    plane->spare_fd = eventfd(0, EFD_CLOEXEC);
    if (plane->epoll_fd < 0 || plane->wake_fd < 0 || plane->spare_fd < 0 ||
        register_fd(plane, EPOLL_CTL_ADD, plane->wake_fd, EPOLLIN, NULL))
        return fail_errno("cannot open the control thread's descriptors (see ulimit -n)");
    return 0;
}

static int start(void)
{
    if (sodium_init() < 0)
        return fail(-EIO, "libsodium cannot start");
    struct plane *plane = calloc(1, sizeof(*plane));
    if (!plane)
        return fail(-ENOMEM, "out of memory for the control thread");
    list_init(&plane->watches);
    list_init(&plane->queue);
    plane->next_scan = NEVER;
    int error = open_own_fds(plane);
    if (!error)
        error = thread_start(&plane->thread, "verve-control", serve, plane);
    if (error) {
        close_own_fds(plane);
        free(plane);
        return error;
    }
    list_append(&planes, &plane->link);
    current = plane;
    return 0;
}

int plane_acquire(struct plane **plane)
{
    static pthread_once_t fork_guard = PTHREAD_ONCE_INIT;
    pthread_once(&fork_guard, guard_against_fork);
    if (fork_guard_error)
        return fail(-ENOMEM, "out of memory for the control thread's fork handlers");
    plane_lock();
    int error = current ? 0 : start();
    if (current)
        current->users++;
    *plane = current;
    plane_unlock();
    return error;
}

static void *destroy_pool(void *thread_pool)
{
    thread_pool_destroy(thread_pool);
    return NULL;
}

/* A lookup cannot be interrupted, so one that may still run is waited for by another thread. */
static void dismiss_lookup_pool(struct plane *plane)
{
    pthread_t waiter;
    plane_lock();
    bool busy = plane->lookup_pool && lookups;
    plane_unlock();
    if (busy && !thread_start(&waiter, "verve-lookup", destroy_pool, plane->lookup_pool))
        pthread_detach(waiter);
    else
        thread_pool_destroy(plane->lookup_pool);
}

void plane_release(struct plane *plane)
{
    plane_lock();
    bool last = --plane->users == 0;
    if (last) {
        current = NULL;
        wake_thread(plane);
    }
    plane_unlock();
    if (!last)
        return;

    pthread_join(plane->thread, NULL);
    dismiss_lookup_pool(plane);
    plane_lock();
    close_own_fds(plane);
    list_remove(&plane->link);
    plane_unlock();
    free(plane);
}
