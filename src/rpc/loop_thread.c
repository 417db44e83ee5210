/* An endpoint whose loop has a thread of its own. */
#include "rpc/endpoint.h"

#include "base/error.h"
#include "base/thread.h"
#include "rpc/workers.h"

#include <errno.h>

static void take(struct verve_endpoint *endpoint)
{
    set_owner(endpoint, this_thread());
    endpoint->poller = this_thread();
}

static void *run_loop(void *arg)
{
    struct verve_endpoint *endpoint = arg;
    take(endpoint);
    while (!endpoint->stopping)
        loop_wait(endpoint, NEVER);
    give_up_ownership(endpoint, LENT);
    return NULL;
}

int verve_start(verve_endpoint *endpoint)
{
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    endpoint->stopping = false;
    endpoint->started = true;
    give_up_ownership(endpoint, LENT);
    int error = thread_start(&endpoint->thread, "verve-loop", run_loop, endpoint);
    if (error) {
        endpoint->started = false;
        take(endpoint);
    }
    endpoint->has_thread = !error;
    return error;
}

static void stop(struct task *task)
{
    container_of(task, struct verve_endpoint, stop_task)->stopping = true;
}

bool loop_thread_stop(struct verve_endpoint *endpoint)
{
    if (endpoint->forked || is_owner(endpoint) || is_worker_of(endpoint) ||
        !atomic_exchange(&endpoint->has_thread, false))
        return false;
    endpoint->stop_task.run = stop;
    task_queue_post(&endpoint->task_queue, &endpoint->stop_task);
    pthread_join(endpoint->thread, NULL);
    take(endpoint);
    return true;
}

int verve_attach(verve_endpoint *endpoint)
{
    uintptr_t nobody = 0;
    if (endpoint->forked)
        return refuse_thread(endpoint);
    if (loop_thread_stop(endpoint)) {
        endpoint->started = false;
        return 0;
    }
    if (!atomic_compare_exchange_strong(&endpoint->owner, &nobody, this_thread()))
        return fail(-EBUSY, "the endpoint has an owner, which must call verve_detach first");
    take(endpoint);
    return 0;
}
