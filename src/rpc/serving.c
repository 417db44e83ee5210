/* The public side of handling requests, from the endpoint's thread or any other. */
#include "rpc/session.h"

#include "base/error.h"
#include "rpc/managed.h"
#include "transport/call/cancel.h"
#include "transport/call/reply.h"
#include "verbs/device/nic.h"

#include <errno.h>

/* The arguments of a verve_receive or verve_replyv, on their way from another thread. */
struct handoff {
    verve_received *received;
    verve_released *released;
    void *arg;
    int count;
    struct iovec iov[];
};

static struct verve_endpoint *request_endpoint(const struct verve_request *request)
{
    return endpoint_of(request->connection);
}

static struct buffer_store *buffers_for_this_thread(struct verve_endpoint *endpoint)
{
    return is_owner(endpoint) ? &endpoint->engine.bulk.buffers : NULL;
}

const void *verve_keep(verve_request *request)
{
    if (!request_is_the_applications(request) || request->answered)
        return fail(NULL, "this request has already been answered");
    if (request->kept)
        return request->data;
    if (is_owner(request_endpoint(request)))
        return request_keep(request);
    refuse_thread(request_endpoint(request));
    return NULL;
}

verve_session *verve_request_session(const verve_request *request)
{
    return session_of(request->connection);
}

int64_t verve_request_time_left(const verve_request *request)
{
    const int64_t passed = VERVE_FOREVER - 1;
    if (verve_request_cancelled(request))
        return passed;
    int64_t left = request->timeout ? deadline_of(request) - clock_now() : INT64_MAX;
    return left > 0 ? left : passed;
}

int verve_request_cancelled(const verve_request *request)
{
    return atomic_load_explicit(&request->cancelled, memory_order_relaxed);
}

int verve_on_cancel(verve_request *request, verve_cancelled *cancelled, void *arg)
{
    if (request_endpoint(request)->forked)
        return refuse_thread(request_endpoint(request));
    if (!cancelled)
        return fail(-EINVAL, "verve_on_cancel needs a callback");
    if (!request_is_the_applications(request) || request->answered)
        return fail(-EALREADY, "this request has already been answered");
    return request_set_callback(request, cancelled, arg);
}

size_t verve_request_body_len(const verve_request *request)
{
    return request->body_len;
}

static struct handoff *handoff_new(const struct iovec *iov, int count, void *arg)
{
    struct handoff *handoff = calloc(1, sizeof(*handoff) + (size_t)count * sizeof(*iov));
    if (!handoff)
        return NULL;
    handoff->arg = arg;
    handoff->count = count;
    if (count)
        memcpy(handoff->iov, iov, (size_t)count * sizeof(*iov));
    return handoff;
}

static void hand_to_loop(struct verve_request *request, struct handoff *handoff,
                         void (*deliver)(struct task *task))
{
    request->handoff = handoff;
    request->task.run = deliver;
    task_queue_post(&request_endpoint(request)->task_queue, &request->task);
}

static void fetch_body_in_loop(struct task *task)
{
    struct verve_request *request = container_of(task, struct verve_request, task);
    struct handoff *handoff = request->handoff;
    int error =
        request_fetch_body(request, handoff->iov, handoff->count, handoff->received, handoff->arg);
    if (error)
        handoff->received(request, error, handoff->arg);
    free(handoff);
}

static int receive(verve_request *request, size_t offset, const struct iovec *place, int count,
                   verve_received *received, void *arg)
{
    struct verve_endpoint *endpoint = request_endpoint(request);
    if (endpoint->forked)
        return refuse_thread(endpoint);
    if (!received)
        return fail(-EINVAL, "verve_receive needs a callback");
    int error = nic_check_destination(endpoint->nics[0], place, count);
    if (!error)
        error = request_claim_body(request, offset, place, count);
    if (error)
        return error;
    if (loop_take_work(endpoint))
        return request_fetch_body(request, place, count, received, arg);

    struct handoff *handoff = handoff_new(place, count, arg);
    if (!handoff) {
        request_unclaim_body(request);
        return fail(-ENOMEM, "out of memory to receive a body");
    }
    handoff->received = received;
    hand_to_loop(request, handoff, fetch_body_in_loop);
    return 0;
}

int verve_receive(verve_request *request, const struct iovec *place, int count,
                  verve_received *received, void *arg)
{
    return receive(request, WHOLE_BODY, place, count, received, arg);
}

int verve_receive_range(verve_request *request, size_t offset, const struct iovec *place, int count,
                        verve_received *received, void *arg)
{
    return receive(request, MIN(offset, WHOLE_BODY - 1), place, count, received, arg);
}

void *verve_reply_slot(verve_request *request, size_t len)
{
    struct verve_endpoint *endpoint = request_endpoint(request);
    if (!endpoint->forked)
        return reply_slot(request, buffers_for_this_thread(endpoint), len);
    refuse_thread(endpoint);
    return NULL;
}

static void send_reply_in_loop(struct task *task)
{
    struct verve_request *request = container_of(task, struct verve_request, task);
    struct handoff *handoff = request->handoff;
    if (!handoff) {
        reply_send(request, NULL);
        return;
    }
    struct reply_body body = {handoff->iov, handoff->count, handoff->released, handoff->arg};
    if (reply_send(request, &body) && body.released)
        body.released(body.arg);
    free(handoff);
}

/* Sends the reply that has been prepared. */
static int send_reply(struct verve_request *request, const struct reply_body *body)
{
    if (loop_take_work(request_endpoint(request)))
        return reply_send(request, body);
    struct handoff *handoff = body ? handoff_new(body->iov, body->count, body->arg) : NULL;
    bool failed = body && !handoff;
    if (handoff)
        handoff->released = body->released;
    if (failed)
        reply_prepare_failure(request, OUTCOME_REPLY_NO_MEMORY, 0);
    hand_to_loop(request, handoff, send_reply_in_loop);
    return failed ? fail(-ENOMEM, "out of memory for a reply") : 0;
}

/* If this returns 0, the caller answers. */
static int begin_answer(struct verve_request *request)
{
    const struct verve_endpoint *endpoint = request_endpoint(request);
    int error = endpoint->forked ? refuse_thread(endpoint) : reply_check(request);
    if (error || !request->on_cancel)
        return error;
    request_clear_callback(request, is_owner(endpoint));
    return reply_check(request); /* the callback may have answered */
}

NOINLINE int verve_replyv(verve_request *request, const void *data, size_t len,
                          const struct iovec *body, int count, verve_released *released, void *arg)
{
    if (!iov_is_valid(body, count))
        return fail(-EINVAL, "the reply's body has a bad count or no array");
    int error = count ? bulk_check_memory(&request->connection->bulk, true, body, count) : 0;
    if (!error)
        error = begin_answer(request);
    if (error)
        return error;
    error = reply_prepare(request, buffers_for_this_thread(request_endpoint(request)), data, len,
                          iov_total(body, count));
    struct reply_body lent = {body, count, released, arg};
    int send_error = send_reply(request, !error && (count || released) ? &lent : NULL);
    return error ? error : send_error;
}

static NOINLINE int reply_beyond_store(verve_request *request, const void *data, size_t len)
{
    if (!loop_take_work(request_endpoint(request)) || !reply_is_simple(request, 0) ||
        len <= request->store_size || !reply_grow_store(request, len))
        return verve_replyv(request, data, len, NULL, 0, NULL, NULL);
    reply_simply(request, data, len);
    return 0;
}

HOT int verve_reply(verve_request *request, const void *data, size_t len)
{
    if (!is_awake_owner(request_endpoint(request)) || !reply_is_simple(request, len))
        return reply_beyond_store(request, data, len);
    reply_simply(request, data, len);
    return 0;
}

int verve_fail_with(verve_request *request, uint16_t code, const char *text)
{
    int error = begin_answer(request);
    if (error)
        return error;
    reply_prepare_failure(request, OUTCOME_FAILED, code);
    if (text)
        reply_prepare_text(request, buffers_for_this_thread(request_endpoint(request)), text);
    return send_reply(request, NULL);
}

int verve_fail(verve_request *request, uint16_t code)
{
    return verve_fail_with(request, code, NULL);
}
