/* What the endpoints of a process share: the threads for blocking work, and the guard against fork.
 */
#include "rpc/endpoint.h"

#include "base/error.h"

#include <errno.h>

/* Enough that a few peers whose addresses take a second to resolve do not hold up the rest. */
#define BLOCKING_THREADS 8

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list endpoints = {&endpoints, &endpoints};
static struct thread_pool *blocking_pool; /* while there is an endpoint */

static _Thread_local bool may_own; /* an endpoint; spares other threads the lock */

/* Only its endpoint's owner frees a connection, so these are safe to look at without the lock. */
#define OWNED_BITS 6
static _Thread_local const struct connection *owned[1 << OWNED_BITS];

static const struct connection **owned_entry(const struct connection *connection)
{
    return &owned[(uintptr_t)connection * UINT64_C(0x9e3779b97f4a7c15) >> (64 - OWNED_BITS)];
}

void remember_owned(const struct connection *connection)
{
    *owned_entry(connection) = connection;
}

bool is_remembered_as_owned(const struct connection *connection)
{
    return *owned_entry(connection) == connection;
}

void forget_owned(void)
{
    memset(owned, 0, sizeof(owned));
}

const char *verve_version(void)
{
    return VERVE_VERSION;
}

void process_lock(void)
{
    pthread_mutex_lock(&lock);
}

void process_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

void process_retire_connection(const struct connection *connection)
{
    *owned_entry(connection) = NULL;
    pthread_mutex_lock(&lock); /* another thread's verve_cancel may be looking at it */
    pthread_mutex_unlock(&lock);
}

void process_note_owner(void)
{
    may_own = true;
}

bool process_is_in_a_loop(void)
{
    if (!may_own)
        return false;
    bool inside = may_own = false;
    pthread_mutex_lock(&lock);
    list_for_each (node, &endpoints) {
        const struct verve_endpoint *endpoint = container_of(node, struct verve_endpoint, link);
        may_own |= is_owner(endpoint);
        inside |= is_owner(endpoint) && (endpoint->poller & ~(uintptr_t)ARMED) != this_thread();
    }
    pthread_mutex_unlock(&lock);
    return inside;
}

/* The child has neither the threads nor the pinned memory that these endpoints need. */
static void after_fork_in_child(void)
{
    list_for_each (node, &endpoints) {
        struct verve_endpoint *endpoint = container_of(node, struct verve_endpoint, link);
        endpoint->forked = true;
        endpoint->owner = 0;
        endpoint->poller = 0;
    }
    list_init(&endpoints);
    forget_owned();
    blocking_pool = NULL;
    pthread_mutex_unlock(&lock);
}

static void guard_against_fork(void)
{
    pthread_atfork(process_lock, process_unlock, after_fork_in_child);
}

int process_add_endpoint(struct verve_endpoint *endpoint)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, guard_against_fork);
    pthread_mutex_lock(&lock);
    if (!blocking_pool)
        blocking_pool = thread_pool_new("verve-blocking", BLOCKING_THREADS);
    int error = blocking_pool ? 0 : -ENOMEM;
    if (!error)
        list_append(&endpoints, &endpoint->link);
    pthread_mutex_unlock(&lock);
    return error;
}

void process_remove_endpoint(struct verve_endpoint *endpoint)
{
    struct thread_pool *unused = NULL;
    pthread_mutex_lock(&lock);
    list_remove(&endpoint->link);
    if (list_empty(&endpoints)) {
        unused = blocking_pool;
        blocking_pool = NULL;
    }
    pthread_mutex_unlock(&lock);
    thread_pool_destroy(unused);
}

static void finish_work(struct task *task)
{
    struct blocking_work *work = container_of(task, struct blocking_work, task);
    struct verve_endpoint *endpoint = work->runner;
    endpoint->away--;
    work->done(work);
}

static void run_work(struct job *job)
{
    struct blocking_work *work = container_of(job, struct blocking_work, job);
    struct verve_endpoint *endpoint = work->runner;
    work->run(work);
    task_queue_post(&endpoint->task_queue, &work->task);
}

int blocking_work_start(struct verve_endpoint *endpoint, struct blocking_work *work)
{
    work->runner = endpoint;
    work->job.run = run_work;
    work->task.run = finish_work;
    int error = thread_pool_submit(blocking_pool, &work->job);
    endpoint->away += !error;
    return error;
}
