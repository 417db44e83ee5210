#include "rpc/workers.h"

#include "base/error.h"
#include "transport/call/dispatch.h"

#include <errno.h>

struct slow_method {
    struct list link; /* in endpoint->slow_methods */
    uint16_t method;
    verve_handler *handler;
    void *arg;
};

struct slow_run {
    struct job job;
    struct task task; /* back to the loop, when the handler has returned */
    struct verve_endpoint *endpoint;
    struct verve_request *request; /* pinned */
    verve_handler *handler;
    void *arg;
    void *reply_copy;
};

static _Thread_local struct slow_run *running;

void **worker_reply_copy(const struct verve_endpoint *endpoint)
{
    return running && running->endpoint == endpoint && !endpoint->forked ? &running->reply_copy
                                                                         : NULL;
}

static void after_handler(struct task *task)
{
    struct slow_run *run = container_of(task, struct slow_run, task);
    run->endpoint->away--;
    request_unpin(run->request);
    free(run->reply_copy);
    free(run);
}

static void run_handler(struct job *job)
{
    struct slow_run *run = container_of(job, struct slow_run, job);
    struct verve_request *request = run->request;
    running = run;
    if (verve_request_cancelled(request))
        verve_fail(request, 0); /* nobody waits for it, so it need not hold up the queue */
    else
        run->handler(request, request->data, request->len, run->arg);
    running = NULL;
    task_queue_post(&run->endpoint->task_queue, &run->task);
}

static void hand_to_worker(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len;
    const struct slow_method *slow = arg;
    struct verve_endpoint *endpoint = endpoint_of(request->connection);
    struct slow_run *run = request_keep(request) ? malloc(sizeof(*run)) : NULL;
    if (!run) {
        request_refuse(request, OUTCOME_NO_MEMORY);
        return;
    }
    *run = (struct slow_run){
        .job.run = run_handler,
        .task.run = after_handler,
        .endpoint = endpoint,
        .request = request,
        .handler = slow->handler,
        .arg = slow->arg,
    };
    request_pin(request);
    endpoint->away++;
    if (thread_pool_submit(endpoint->workers, &run->job)) {
        request_refuse(request, OUTCOME_NO_MEMORY);
        after_handler(&run->task);
    }
}

static struct slow_method *slow_method(struct verve_endpoint *endpoint, uint16_t method)
{
    list_for_each (node, &endpoint->slow_methods)
        if (container_of(node, struct slow_method, link)->method == method)
            return container_of(node, struct slow_method, link);
    struct slow_method *slow = calloc(1, sizeof(*slow));
    if (slow) {
        slow->method = method;
        list_append(&endpoint->slow_methods, &slow->link);
    }
    return slow;
}

static int set_slow_method(struct verve_endpoint *endpoint, uint16_t method, verve_handler *handler,
                           void *arg)
{
    if (!endpoint->workers)
        endpoint->workers = thread_pool_new("verve-worker", endpoint->settings.workers);
    struct slow_method *slow = endpoint->workers ? slow_method(endpoint, method) : NULL;
    if (!slow)
        return fail(-ENOMEM, "out of memory for a slow handler");
    slow->handler = handler;
    slow->arg = arg;
    return methods_set(&endpoint->engine.calls, method, hand_to_worker, slow);
}

int verve_handle(verve_endpoint *endpoint, uint16_t method, verve_handler *handler, void *arg,
                 unsigned flags)
{
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    if (flags & ~VERVE_HANDLER_SLOW)
        return fail(-EINVAL, "unknown handler flags 0x%x", flags);
    if (handler && flags & VERVE_HANDLER_SLOW)
        return set_slow_method(endpoint, method, handler, arg);
    return methods_set(&endpoint->engine.calls, method, handler, arg);
}

void workers_destroy(struct verve_endpoint *endpoint)
{
    thread_pool_destroy(endpoint->workers);
    list_for_each (node, &endpoint->slow_methods)
        free(container_of(node, struct slow_method, link));
}
