/* The public side of making calls, from the endpoint's thread or any other. */
#include "rpc/managed.h"

#include "base/error.h"
#include "rpc/workers.h"
#include "transport/call/submit.h"

#include <errno.h>
#include <stdio.h>

/* Bytes that a thread keeps for verve_invoke's replies, however short the last one was. */
#define REPLY_COPY_KEPT (64 * KIB)

/* ---- Cancelling ---- */

static int cancel_in_loop(struct verve_call *call)
{
    const struct outer_state *outer = outer_state(call);
    if (outer->progress.phase == CALL_CROSSING) {
        __atomic_store_n(&call->cancelling, 1, __ATOMIC_RELAXED);
        return 0;
    }
    if (outer->progress.phase != CALL_MANAGED || outer->managed->is_settled)
        return call_cancel(call) ? 0 : -EALREADY;
    managed_cancel(outer->managed);
    return 0;
}

static void cancel_if_marked(struct verve_call *call)
{
    if (call_is_cancelling(call))
        cancel_in_loop(call);
}

/* Another thread cannot name its call, which may complete and be freed before the loop looks. */
static void cancel_marked_calls(struct task *task)
{
    struct verve_endpoint *endpoint = container_of(task, struct verve_endpoint, cancel_task);
    atomic_exchange(&endpoint->cancel_is_posted, false);
    list_for_each (node, &endpoint->managed)
        cancel_if_marked(container_of(node, struct managed_call, link)->call);
    list_for_each (node, &endpoint->sessions) {
        struct connection *connection = &session_at(node)->connection;
        list_for_each (waiting, &connection->waiting)
            cancel_if_marked(call_of(call_state_of_frame(frame_of(waiting))));
        for (uint32_t i = 0; i < connection->table.call_slots; i++)
            if (slot_call(&connection->table.slots[i]))
                cancel_if_marked(connection->table.slots[i].owner);
    }
}

/* NULL unless the call is in flight. Another thread's loop may be writing these fields, with plain
 * stores for the fast path's sake. Either value will do. */
static NOINLINE __attribute__((no_sanitize("thread"))) const struct connection *
connection_in_flight(const volatile struct verve_call *call)
{
    const volatile struct outer_state *outer = (const volatile void *)call->reserved;
    if (outer->progress.phase == CALL_IDLE || outer->progress.phase == CALL_PREPARED)
        return NULL;
    atomic_thread_fence(memory_order_acquire);
    return outer->connection;
}

/* The endpoint of a call that is in flight, which is marked unless this is its owner; or NULL. The
 * process's lock keeps the connection from being freed. */
static NOINLINE __attribute__((no_sanitize("thread"))) struct verve_endpoint *
find_and_mark(volatile struct verve_call *call)
{
    const struct connection *connection = connection_in_flight(call);
    if (!connection)
        return NULL;
    struct verve_endpoint *endpoint = endpoint_of(connection);
    if (is_owner(endpoint))
        remember_owned(connection);
    else
        call->cancelling = 1;
    return endpoint;
}

static int refuse_cancel(void)
{
    return fail(-EALREADY, "the call is not in flight, or already has its result");
}

static int cancel_as_owner(struct verve_endpoint *endpoint, struct verve_call *call)
{
    return loop_take_work(endpoint) && !cancel_in_loop(call) ? 0 : refuse_cancel();
}

int verve_cancel(struct verve_call *call)
{
    const struct connection *connection = connection_in_flight(call);
    if (!connection)
        return refuse_cancel();
    if (is_remembered_as_owned(connection))
        return cancel_as_owner(endpoint_of(connection), call);

    process_lock();
    struct verve_endpoint *endpoint = find_and_mark(call);
    bool is_foreign = endpoint && !is_owner(endpoint);
    bool forked = endpoint && endpoint->forked;
    if (is_foreign && !forked && !atomic_exchange(&endpoint->cancel_is_posted, true)) {
        endpoint->cancel_task.run = cancel_marked_calls;
        task_queue_post(&endpoint->task_queue, &endpoint->cancel_task);
    }
    process_unlock();
    if (forked)
        return refuse_thread(endpoint);
    if (is_foreign)
        return 0;
    return endpoint ? cancel_as_owner(endpoint, call) : refuse_cancel();
}

/* ---- Submitting ---- */

static void arrive(struct task *task)
{
    struct outer_state *outer = container_of(task, struct outer_state, task);
    struct verve_call *call = container_of(outer, struct verve_call, reserved);
    int error = outer->connection->closed ? fail(-ECANCELED, "the session was closed here")
                                          : call_route(outer->connection, call, outer->has_origin);
    if (!error) {
        cancel_if_marked(call);
        return;
    }
    call_set_result(call, error, false);
    outer_state_end(call);
    call->done(call);
}

static int cross(verve_session *session, struct verve_call *call, void (*run)(struct task *task))
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    struct outer_state *outer = outer_state(call);
    int error = endpoint->forked ? refuse_thread(endpoint) : call_check_struct(call);
    if (error)
        return error;
    __atomic_store_n(&call->cancelling, 0, __ATOMIC_RELAXED);
    outer->has_origin = outer->progress.phase == CALL_PREPARED;
    outer->connection = &session->connection;
    outer->task.run = run;
    release_fence();
    outer->progress.phase = CALL_CROSSING;
    task_queue_post(&endpoint->task_queue, &outer->task);
    return 0;
}

static NOINLINE int submit_indirectly(verve_session *session, struct verve_call *call)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    if (!loop_take_work(endpoint))
        return cross(session, call, arrive);
    return is_awake_owner(endpoint) ? call_submit(&session->connection, call)
                                    : call_submit_slowly(&session->connection, call);
}

HOT int verve_submit(verve_session *session, struct verve_call *call)
{
    return is_awake_owner(session_endpoint(session)) ? call_submit(&session->connection, call)
                                                     : submit_indirectly(session, call);
}

/* ---- Invoking ---- */

struct reply_copy {
    size_t size;
    _Alignas(16) char data[];
};

/* Stands in for the call's `done` and `arg` during a verve_invoke. */
struct invocation {
    struct reply_copy *copy; /* the calling thread's; or NULL */
    void *arg;               /* the call's own */
    bool finished;
    sem_t *wake;                   /* NULL on the loop's thread */
    struct request_queue *workers; /* if a slow handler waits */
    char reason[ERROR_TEXT_SIZE];  /* later callbacks of the same poll may set another */
};

static int copy_reply(struct verve_call *call, struct invocation *invocation)
{
    size_t len = call->reply_len + !!call->status; /* a failure's text has a terminator */
    struct reply_copy *copy = invocation->copy;
    const void *reply = call->reply;
    call->reply = NULL;
    if (!copy || copy->size < len || copy->size > MAX(2 * len, REPLY_COPY_KEPT)) {
        copy = realloc(copy, sizeof(*copy) + len);
        if (!copy)
            return fail(-ENOMEM, "out of memory for a reply of %zu bytes", len);
        copy->size = len;
        invocation->copy = copy;
    }
    call->reply = memcpy(copy->data, reply, len);
    return call->status;
}

static void on_done(struct verve_call *call)
{
    struct invocation *invocation = call->arg;
    if (call->reply && call->reply != call->response)
        call->status = copy_reply(call, invocation);
    if (call->status)
        snprintf(invocation->reason, sizeof(invocation->reason), "%s", verve_errmsg());
    invocation->finished = true;
    if (invocation->workers)
        invocation->workers->blocked--;
    if (invocation->wake)
        sem_post(invocation->wake);
}

static int invoke_as_owner(verve_session *session, struct verve_call *call)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    struct invocation *invocation = call->arg;
    /* A program that only makes fail-fast calls would otherwise never let it reconnect. */
    connection_hold(&session->connection);
    if (session->connection.path.error)
        verve_poll(endpoint);
    int error = verve_submit(session, call);
    connection_release(&session->connection);
    invocation->copy = endpoint->invoke_reply;
    while (!error && !invocation->finished)
        loop_wait(endpoint, NEVER);
    endpoint->invoke_reply = invocation->copy;
    return error;
}

static void arrive_from_worker(struct task *task)
{
    struct outer_state *outer = container_of(task, struct outer_state, task);
    struct invocation *invocation = container_of(outer, struct verve_call, reserved)->arg;
    invocation->workers = &request_server_of(outer->connection)->worker_queue;
    invocation->workers->blocked++;
    arrive(task);
}

static pthread_key_t copy_key;
static int copy_key_error;

static void make_copy_key(void)
{
    copy_key_error = pthread_key_create(&copy_key, free);
}

/* The endpoint may be closed once the call has crossed, so nothing here looks at it after that. */
static int invoke_across(verve_session *session, struct verve_call *call)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const struct verve_endpoint *endpoint = session_endpoint(session);
    struct invocation *invocation = call->arg;
    pthread_once(&once, make_copy_key);
    if (copy_key_error)
        return fail(-copy_key_error, "the process has no thread-specific key left");
    bool is_worker = is_worker_of(endpoint); /* those may outnumber the cores */
    int64_t spin_until = is_worker ? 0 : time_after(clock_now(), endpoint->settings.spin);
    sem_t wake;
    sem_init(&wake, 0, 0);
    invocation->wake = &wake;
    invocation->copy = pthread_getspecific(copy_key);
    int error = cross(session, call, is_worker ? arrive_from_worker : arrive);
    while (!error && (clock_now() < spin_until ? sem_trywait(&wake) : sem_wait(&wake)))
        continue;
    sem_destroy(&wake);
    invocation->wake = NULL;
    pthread_setspecific(copy_key, invocation->copy);
    return error;
}

int verve_invoke(verve_session *session, struct verve_call *call)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    bool polls = may_poll(endpoint);
    if (!polls && (is_owner(endpoint) || process_is_in_a_loop()))
        return refuse_wait();
    int error = call_check_idle(call);
    if (error)
        return error;

    struct invocation invocation; /* not zeroed: `reason` is large */
    invocation.finished = false;
    invocation.wake = NULL;
    invocation.workers = NULL;
    verve_done *done = call->done;
    invocation.arg = call->arg;
    call->done = on_done;
    call->arg = &invocation;
    error = polls ? invoke_as_owner(session, call) : invoke_across(session, call);
    call->done = done;
    call->arg = invocation.arg;
    if (error) {
        call_set_result(call, error, false);
        return error;
    }
    return call->status ? fail(call->status, "%s", invocation.reason) : 0;
}

/* ---- Placing replies ---- */

/* The placer sees the call as the application made it. */
static void place_reply(struct verve_call *sent, void *arg)
{
    const struct verve_endpoint *endpoint = arg;
    struct verve_call *call = managed_claim_placing(sent);
    struct invocation *invocation = call->done == on_done ? call->arg : NULL;
    if (invocation)
        call->arg = invocation->arg;
    endpoint->placer(call, endpoint->placer_arg);
    if (invocation) {
        invocation->arg = call->arg;
        call->arg = invocation;
    }
    sent->response_body = call->response_body;
    sent->response_body_count = call->response_body_count;
}

int verve_place_replies(verve_endpoint *endpoint, verve_placer *placer, void *arg)
{
    BORROW(endpoint);
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    endpoint->placer = placer;
    endpoint->placer_arg = arg;
    endpoint->engine.calls.placer = placer ? place_reply : NULL;
    endpoint->engine.calls.placer_arg = endpoint;
    return 0;
}
