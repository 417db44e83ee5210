#include "rpc/workers.h"

#include "base/error.h"
#include "transport/call/admission.h"
#include "transport/call/dispatch.h"

#include <errno.h>

struct slow_run {
    struct job job;
    struct task task; /* back to the loop, when the handler has returned */
    struct verve_endpoint *endpoint;
    struct verve_request *request; /* pinned */
    int64_t expected, took;        /* ns */
};

static _Thread_local struct slow_run *running;

bool is_worker_of(const struct verve_endpoint *endpoint)
{
    return running && running->endpoint == endpoint;
}

static void after_handler(struct task *task)
{
    struct slow_run *run = container_of(task, struct slow_run, task);
    run->endpoint->away--;
    admission_on_worker_done(run->request, run->expected, run->took);
    request_unpin(run->request);
    free(run);
}

static void run_handler(struct job *job)
{
    struct slow_run *run = container_of(job, struct slow_run, job);
    struct verve_request *request = run->request;
    int64_t began = clock_now();
    running = run;
    if (verve_request_cancelled(request)) {
        verve_fail(request, 0);
    } else {
        request->handler(request, request->data, request->len, request->arg);
        run->took = clock_now() - began;
    }
    running = NULL;
    task_queue_post(&run->endpoint->task_queue, &run->task);
}

void worker_start(verve_request *request)
{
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
        .expected = admission_on_worker_start(request),
    };
    request_pin(request);
    endpoint->away++;
    if (thread_pool_submit(endpoint->workers, &run->job)) {
        request_refuse(request, OUTCOME_NO_MEMORY);
        after_handler(&run->task);
    }
}

int verve_handle(verve_endpoint *endpoint, uint16_t method, verve_handler *handler, void *arg,
                 unsigned flags)
{
    BORROW(endpoint);
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    if (flags & ~VERVE_HANDLER_SLOW)
        return fail(-EINVAL, "unknown handler flags 0x%x", flags);
    bool is_slow = handler && flags & VERVE_HANDLER_SLOW;
    if (is_slow && !endpoint->workers)
        endpoint->workers = thread_pool_new("verve-worker", endpoint->settings.workers);
    if (is_slow && !endpoint->workers)
        return fail(-ENOMEM, "out of memory for a slow handler");
    return methods_set(&endpoint->engine.calls.server, method, handler, arg, is_slow);
}
