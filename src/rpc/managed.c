#include "rpc/managed.h"

#include "base/error.h"
#include "rpc/observer.h"
#include "transport/call/submit.h"

#include <errno.h>
#include <stdio.h>

static bool has_attempts(const struct managed_call *managed)
{
    return managed->attempts[0].managed || managed->attempts[1].managed;
}

static void observe(const struct managed_call *managed)
{
    const struct verve_call *call = managed->call;
    struct verve_observation seen = {
        .method = call->method,
        .code = call->code,
        .status = call->status,
        .attempts = managed->attempt_count,
        .peer = managed->peer[0] ? managed->peer : managed->session->connection.path.name,
        .request_bytes = call->request_len + iov_total(call->body, call->body_count),
        .reply_bytes = call->status ? 0 : call->reply_len + call->reply_body_len,
        .total_ns = clock_now() - managed->began,
    };
    observer_report(session_endpoint(managed->session), &seen, &managed->trace, true);
}

/* verve_errmsg() or `reason` explains a failure. */
static void complete(struct managed_call *managed)
{
    struct verve_call *call = managed->call;
    struct verve_endpoint *endpoint = session_endpoint(managed->session);
    list_unlink(&managed->link);
    list_unlink(&managed->sibling);
    if (managed->reason)
        error_set("%s", managed->reason);
    call->may_have_run = managed->may_have_run;
    if (endpoint->engine.calls.server.observe)
        observe(managed);
    outer_state_end(call);
    call->done(call);

    free(managed->reason);
    buffer_put(&endpoint->engine.bulk.buffers, &managed->reply);
    if (managed->parent)
        request_unpin(managed->parent);
    connection_release(&managed->session->connection);
    pool_put(&endpoint->spare_managed, managed);
}

static void complete_in_task(struct task *task)
{
    complete(container_of(task, struct managed_call, task));
}

static void settle(struct managed_call *managed)
{
    managed->is_settled = true;
    list_remove(&managed->timer.link);
    managed->session->connection.table.waiting_count -= list_linked(&managed->queued);
    list_remove(&managed->queued);
    for (size_t i = 0; i < COUNT_OF(managed->attempts); i++)
        if (managed->attempts[i].managed)
            call_cancel(&managed->attempts[i].sent.call);
}

void managed_give_up(struct managed_call *managed, int status)
{
    struct verve_call *call = managed->call;
    if (managed->is_settled)
        return;
    error_set("method %u at %s: %s", call->method, managed->session->connection.path.name,
              verve_errmsg());
    managed->reason = strdup(verve_errmsg());
    call_set_result(call, status, false);
    settle(managed);
    managed->task.run = complete_in_task;
    if (!has_attempts(managed))
        task_queue_post(&session_endpoint(managed->session)->task_queue, &managed->task);
}

void managed_cancel(struct managed_call *managed)
{
    managed_give_up(managed, fail(-ECANCELED, "it was cancelled"));
}

void managed_cancel_children(struct verve_request *request)
{
    list_for_each (node, &request->children)
        managed_give_up(container_of(node, struct managed_call, sibling),
                        fail(-ECANCELED, "nobody waits for its parent any more"));
}

/* A hedged call's attempts cannot share its buffer, and the loser may outlast the ring's copy. */
static void move_reply(struct managed_call *managed)
{
    struct verve_call *call = managed->call;
    void *place = call->status ? NULL : call->response;
    size_t len = call->reply_len + !!call->status; /* a failure's text has a terminator */
    const void *reply = call->reply;
    if (place && len > call->response_size) {
        call->status = fail(-EOVERFLOW, "a reply of %zu bytes does not fit in `response`", len);
        call->reply = NULL;
        return;
    }
    if (!place && !has_attempts(managed))
        return;
    if (!place &&
        buffer_get(&session_endpoint(managed->session)->engine.bulk.buffers, &managed->reply, len))
        place = managed->reply.data;
    if (place)
        call->reply = memcpy(place, reply, len);
    else
        call_set_result(call, fail(-ENOMEM, "out of memory for a reply of %zu bytes", len), true);
}

static void take_result(struct managed_call *managed, struct verve_call *from)
{
    struct verve_call *call = managed->call;
    call->status = from->status;
    call->code = from->code;
    call->reply = from->reply;
    call->reply_len = from->reply_len;
    call->reply_body_len = from->reply_body_len;
    if (managed->is_hedged && call->reply)
        move_reply(managed);
    if (call->status && has_attempts(managed))
        managed->reason = strdup(verve_errmsg());
    settle(managed);
}

static void on_attempt_done(struct verve_call *sent)
{
    struct attempt *attempt = sent->arg;
    struct managed_call *managed = attempt->managed;
    const struct router *router = managed->session->router;
    managed->may_have_run |= sent->may_have_run;
    if (!managed->is_settled && request_server_of(call_state(sent)->connection)->observe)
        memcpy(managed->peer, session_of(call_state(sent)->connection)->peer,
               sizeof(managed->peer));
    bool has_other = managed->attempts[attempt == managed->attempts].managed;
    bool is_answer = !sent->status || sent->status == -EREMOTEIO || sent->status == -EOVERFLOW;
    bool is_wanted = !managed->is_settled && (is_answer || !has_other);
    bool retries = router && router->attempt_ended(attempt, is_wanted);
    attempt->managed = NULL;
    if (retries) {
        router->route(managed);
        return;
    }
    if (is_wanted)
        take_result(managed, sent);
    if (!has_other)
        complete(managed);
}

struct attempt *managed_attempt(struct managed_call *managed, struct verve_session *session,
                                int *error)
{
    struct attempt *attempt = &managed->attempts[managed->attempts[0].managed != NULL];
    struct verve_call *sent = &attempt->sent.call;
    const struct verve_call *call = managed->call;
    attempt->began =
        managed->attempt_count || managed->session->router ? clock_now() : managed->began;
    int64_t left = managed->deadline - attempt->began;
    *sent = (struct verve_call){
        .method = call->method,
        .flags = (session == managed->session ? call->flags : VERVE_CALL_FAIL_FAST) |
                 (managed->trace.is_set ? CALL_TRACED : 0),
        .request = call->request,
        .request_len = call->request_len,
        .body = call->body,
        .body_count = call->body_count,
        .response = managed->is_hedged ? NULL : call->response,
        .response_size = call->response_size,
        .response_body = call->response_body,
        .response_body_count = call->response_body_count,
        .timeout_ns = managed->deadline == NEVER ? VERVE_FOREVER
                      : left > 0                 ? left
                                                 : VERVE_FOREVER - 1,
        .done = on_attempt_done,
        .arg = attempt,
    };
    attempt->sent.trace = managed->trace;
    *error = call_queue(&session->connection, sent);
    if (*error)
        return NULL;
    attempt->managed = managed;
    managed->attempt_count++;
    return attempt;
}

static void adopt(struct managed_call *managed, const struct call_origin *origin)
{
    struct verve_request *parent = origin->parent;
    if (origin->parent_endpoint != session_endpoint(managed->session) ||
        parent->family != origin->family)
        return;
    managed->parent = parent;
    request_pin(parent);
    if (!parent->children.next)
        list_init(&parent->children);
    list_append(&parent->children, &managed->sibling);
    if (parent->cancelled)
        managed_cancel_children(parent);
}

static int start(struct connection *connection, struct verve_call *call, bool has_origin)
{
    struct verve_session *session = session_of(connection);
    struct verve_endpoint *endpoint = session_endpoint(session);
    struct outer_state *outer = outer_state(call);
    int error = call_check(connection->forward ? connection->forward : connection, call);
    if (!error && session->router)
        error = session->router->check_room(session->pool);
    if (error)
        return error;
    struct managed_call *managed = pool_get(&endpoint->spare_managed, sizeof(*managed));
    if (!managed)
        return fail(-ENOMEM, "out of memory for a call");

    int64_t timeout = call_timeout(connection, call);
    memset(managed, 0, offsetof(struct managed_call, attempts));
    managed->call = call;
    managed->session = session;
    managed->began = clock_now();
    managed->deadline = deadline_after(managed->began, timeout);
    managed->is_hedged = session->router && call->flags & VERVE_CALL_HEDGE &&
                         call->flags & VERVE_CALL_IDEMPOTENT && !call->response_body_count;
    list_init(&managed->sibling);
    list_init(&managed->timer.link);
    list_init(&managed->queued);
    if (has_origin) {
        managed->trace = outer->origin.trace;
        managed->deadline = MIN(managed->deadline, outer->origin.deadline);
    }
    if (session->router) {
        session->router->route(managed);
    } else if (!managed_attempt(managed, session, &error)) {
        pool_put(&endpoint->spare_managed, managed);
        return error;
    }
    connection_hold(connection);
    list_append(&endpoint->managed, &managed->link);
    outer->managed = managed;
    outer->connection = connection;
    release_fence();
    outer->progress.phase = CALL_MANAGED;
    if (has_origin)
        adopt(managed, &outer->origin);
    return 0;
}

int managed_submit(struct connection *connection, struct verve_call *call, bool has_origin)
{
    int error = start(connection, call, has_origin);
    if (error)
        outer_state_end(call);
    return error;
}

struct verve_call *managed_claim_placing(struct verve_call *sent)
{
    if (sent->done != on_attempt_done)
        return sent;
    struct attempt *attempt = sent->arg;
    struct managed_call *managed = attempt->managed;
    struct attempt *other = &managed->attempts[attempt == managed->attempts];
    list_remove(&managed->timer.link); /* two attempts cannot share a place */
    if (other->managed)
        call_cancel(&other->sent.call);
    managed->call->reply = sent->reply;
    managed->call->reply_len = sent->reply_len;
    managed->call->reply_body_len = sent->reply_body_len;
    return managed->call;
}
