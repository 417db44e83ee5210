/* The public side of making calls. */
#include "rpc/session.h"

#include "base/error.h"
#include "rpc/workers.h"
#include "transport/call/submit.h"

#include <errno.h>
#include <semaphore.h>
#include <stdio.h>

static NOINLINE int wake_and_submit(verve_session *session, struct verve_call *call)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    return loop_take_work(endpoint) ? call_submit(&session->connection, call)
                                    : refuse_thread(endpoint);
}

int verve_submit(verve_session *session, struct verve_call *call)
{
    return is_awake_owner(session_endpoint(session)) ? call_submit(&session->connection, call)
                                                     : wake_and_submit(session, call);
}

int verve_cancel(struct verve_call *call)
{
    struct call_state *state = call_state(call);
    if (state->progress.phase != CALL_IDLE && !loop_take_work(endpoint_of(state->connection)))
        return refuse_thread(endpoint_of(state->connection));
    if (state->progress.phase == CALL_WAITING || state->progress.phase == CALL_ACTIVE) {
        call_abort(call, -ECANCELED);
    } else if (state->progress.phase == CALL_CONCLUDED && state->progress.to_retry) {
        state->progress.to_retry = false;
        call->status = -ECANCELED;
    } else {
        return fail(-EALREADY, "the call is not in flight, or already has its result");
    }
    return 0;
}

/* Stands in for the call's `done` and `arg` during a verve_invoke. */
struct invocation {
    struct verve_call *call;
    verve_done *done;
    void *arg;
    void **reply_copy; /* the calling thread's */
    bool finished;
    char reason[ERROR_TEXT_SIZE]; /* later callbacks of the same poll may set another */

    /* From a slow handler. */
    verve_session *session;
    struct task task;
    sem_t *wake;
    struct request_queue *workers;
};

static void finish(struct invocation *invocation, int status)
{
    struct verve_call *call = invocation->call;
    call->done = invocation->done;
    call->arg = invocation->arg;
    call->status = status;
    if (status)
        snprintf(invocation->reason, sizeof(invocation->reason), "%s", verve_errmsg());
    invocation->finished = true;
    if (!invocation->wake)
        return;
    invocation->workers->blocked--;
    sem_post(invocation->wake);
}

static int copy_reply(struct verve_call *call, void **copy)
{
    void *room = realloc(*copy, MAX(call->reply_len, 1));
    const void *reply = call->reply;
    call->reply = NULL;
    if (!room)
        return fail(-ENOMEM, "out of memory for a reply of %zu bytes", call->reply_len);
    call->reply = *copy = memcpy(room, reply, call->reply_len);
    return 0;
}

static void on_done(struct verve_call *call)
{
    struct invocation *invocation = call->arg;
    bool needs_copy = !call->status && !call->response;
    finish(invocation, needs_copy ? copy_reply(call, invocation->reply_copy) : call->status);
}

static void submit(struct invocation *invocation)
{
    struct verve_call *call = invocation->call;
    invocation->done = call->done;
    invocation->arg = call->arg;
    invocation->finished = false;
    call->done = on_done;
    call->arg = invocation;
    int error = call_submit(&invocation->session->connection, call);
    if (error) {
        call->may_have_run = 0;
        finish(invocation, error);
    }
}

static void submit_for_worker(struct task *task)
{
    struct invocation *invocation = container_of(task, struct invocation, task);
    invocation->workers = &session_endpoint(invocation->session)->engine.calls.server.worker_queue;
    invocation->workers->blocked++;
    submit(invocation);
}

static void invoke_from_worker(struct verve_endpoint *endpoint, struct invocation *invocation)
{
    sem_t wake;
    sem_init(&wake, 0, 0);
    invocation->wake = &wake;
    invocation->task.run = submit_for_worker;
    task_queue_post(&endpoint->task_queue, &invocation->task);
    while (sem_wait(&wake))
        continue;
    sem_destroy(&wake);
    invocation->wake = NULL;
}

int verve_invoke(verve_session *session, struct verve_call *call)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    struct invocation invocation; /* not zeroed: `reason` is large */
    invocation.call = call;
    invocation.session = session;
    invocation.wake = NULL;
    invocation.reply_copy =
        may_poll(endpoint) ? &endpoint->invoke_reply : worker_reply_copy(endpoint);
    if (!invocation.reply_copy)
        return refuse_thread(endpoint);
    if (call_state(call)->progress.phase != CALL_IDLE)
        return fail(-EBUSY, "this verve_call is still in flight, or was not zeroed before use");

    if (may_poll(endpoint)) {
        /* A program that only makes fail-fast calls would otherwise never let it reconnect. */
        connection_hold(&session->connection);
        if (session->connection.path.error)
            verve_poll(endpoint);
        submit(&invocation);
        connection_release(&session->connection);
        while (!invocation.finished)
            loop_wait(endpoint, NEVER);
    } else {
        invoke_from_worker(endpoint, &invocation);
    }
    return call->status ? fail(call->status, "%s", invocation.reason) : 0;
}
