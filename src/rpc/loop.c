/* Sleeping and waking. */
#include "rpc/endpoint.h"

#include "base/error.h"
#include "transport/engine/transmit.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Returns the work that turned up while it was arming; only with none is it safe to sleep. */
static int arm_links(struct verve_endpoint *endpoint)
{
    for (struct link **link = endpoint->engine.scheduler.links; *link; link++)
        (*link)->ops->arm(*link);
    int work = verve_poll(endpoint);
    endpoint->engine.calls.server.slept = !work;
    endpoint->engine.scheduler.until_clock = 0;
    return work;
}

static struct timespec timespec_of(int64_t ns)
{
    return (struct timespec){.tv_sec = ns / SECOND, .tv_nsec = ns % SECOND};
}

static int sleep_until(struct verve_endpoint *endpoint, int64_t until)
{
    struct pollfd fds[LINKS_MAX + 1];
    nfds_t count = 0;
    fds[count++] = (struct pollfd){.fd = endpoint->task_queue.fd, .events = POLLIN};
    for (struct link **link = endpoint->engine.scheduler.links; *link; link++)
        fds[count++] = (struct pollfd){.fd = (*link)->fd, .events = POLLIN};
    int64_t now = clock_now();
    if (until <= now || !task_queue_arm(&endpoint->task_queue))
        return 0;
    struct timespec span = timespec_of(until - now);
    int error = ppoll(fds, count, &span, NULL) < 0 ? fail_errno("the wait ended early") : 0;
    task_queue_disarm(&endpoint->task_queue);
    return error;
}

int loop_wait(struct verve_endpoint *endpoint, int64_t deadline)
{
    struct engine *engine = &endpoint->engine;
    int work = verve_poll(endpoint);
    int64_t spin_until = time_after(engine->scheduler.now, endpoint->settings.spin);
    while (!work && engine->scheduler.now < deadline) {
        if (engine->scheduler.now >= spin_until) {
            work = arm_links(endpoint);
            if (!work) {
                int64_t next = engine_next_deadline(engine);
                work = sleep_until(endpoint, MIN(deadline, next));
            }
        }
        if (!work)
            work = verve_poll(endpoint);
    }
    return work;
}

int verve_wait(verve_endpoint *endpoint, int64_t timeout_ns)
{
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    return loop_wait(endpoint, deadline_after(clock_now(), timeout_ns));
}

int verve_flush(verve_endpoint *endpoint)
{
    BORROW(endpoint);
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    engine_set_time(&endpoint->engine, clock_now());
    engine_flush(&endpoint->engine, INT_MAX);
    return 0;
}

static int watch(struct verve_endpoint *endpoint, int fd)
{
    struct epoll_event event = {.events = EPOLLIN};
    if (epoll_ctl(endpoint->epoll_fd, EPOLL_CTL_ADD, fd, &event) && errno != EEXIST)
        return fail_errno("cannot add to the endpoint's epoll set");
    return 0;
}

void loop_unwatch(struct verve_endpoint *endpoint, const struct link *link)
{
    if (endpoint->epoll_fd >= 0)
        epoll_ctl(endpoint->epoll_fd, EPOLL_CTL_DEL, link->fd, NULL);
}

void loop_close(struct verve_endpoint *endpoint)
{
    if (endpoint->epoll_fd >= 0)
        close(endpoint->epoll_fd);
    if (endpoint->timer_fd >= 0)
        close(endpoint->timer_fd);
    endpoint->epoll_fd = endpoint->timer_fd = -1;
}

int verve_fd(verve_endpoint *endpoint)
{
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    if (endpoint->epoll_fd >= 0)
        return endpoint->epoll_fd;
    endpoint->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    endpoint->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    endpoint->timer_at = NEVER;
    int error = endpoint->epoll_fd < 0 || endpoint->timer_fd < 0
                    ? fail_errno("cannot create the endpoint's descriptor (see ulimit -n)")
                    : watch(endpoint, endpoint->timer_fd);
    if (!error)
        error = watch(endpoint, endpoint->task_queue.fd);
    if (error)
        loop_close(endpoint);
    return error ? error : endpoint->epoll_fd;
}

/* Setting the timer also clears it. One that is well ahead and unchanged cannot have fired. */
static void set_timer(struct verve_endpoint *endpoint, int64_t at)
{
    int64_t span = at - clock_now();
    if (at == endpoint->timer_at && span > 10 * MILLISECOND)
        return;
    struct itimerspec timer = {.it_value = timespec_of(at == NEVER ? 0 : MAX(span, 1))};
    timerfd_settime(endpoint->timer_fd, 0, &timer, NULL);
    endpoint->timer_at = at;
}

int verve_arm(verve_endpoint *endpoint)
{
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    int fd = verve_fd(endpoint);
    int error = MIN(fd, 0);
    for (struct link **link = endpoint->engine.scheduler.links;
         endpoint->has_new_links && *link && !error; link++)
        error = watch(endpoint, (*link)->fd);
    if (error)
        return error;
    endpoint->has_new_links = false;
    if (arm_links(endpoint) || !task_queue_arm(&endpoint->task_queue))
        return -EAGAIN;
    set_timer(endpoint, engine_next_deadline(&endpoint->engine));
    atomic_store_explicit(&endpoint->owner, this_thread() + ARMED, memory_order_relaxed);
    atomic_store_explicit(&endpoint->poller, this_thread() + ARMED, memory_order_relaxed);
    return 0;
}

bool loop_take_work(struct verve_endpoint *endpoint)
{
    if (disarm(endpoint))
        set_timer(endpoint, 0);
    return is_owner(endpoint);
}

struct posted_task {
    struct task task;
    verve_task *function;
    void *arg;
};

static void run_task(struct task *task)
{
    struct posted_task posted = *container_of(task, struct posted_task, task);
    free(task);
    posted.function(posted.arg);
}

int verve_post(verve_endpoint *endpoint, verve_task *task, void *arg)
{
    if (endpoint->forked)
        return refuse_thread(endpoint);
    if (endpoint->closing)
        return fail(-ESHUTDOWN, "the endpoint is closing");
    struct posted_task *posted = malloc(sizeof(*posted));
    if (!posted)
        return fail(-ENOMEM, "out of memory for a task");
    *posted = (struct posted_task){.task.run = run_task, .function = task, .arg = arg};
    task_queue_post(&endpoint->task_queue, &posted->task);
    return 0;
}
