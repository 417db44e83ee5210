#include "transport/call/admission.h"

#include "transport/call/flows.h"
#include "transport/call/pauses.h"

/* Below this, timing a handler would cost more than a twentieth of it. */
#define QUICK_HANDLER (5 * MICROSECOND)
#define QUICK_RUNS    16

/* Work that each worker is given ahead, so that it need not wait for the loop. */
#define WORKER_BACKLOG (200 * MICROSECOND)

/* Of a session. Beyond this, methods that sit on such requests are refused. */
#define ABANDONED_MAX 1024

/* Only a miss proves overload. Until then there are no margins, so that a burst which just fits is
 * served. */
static void note_miss(struct request_queue *queue, const struct verve_request *request, int64_t now)
{
    int64_t span = MIN(timeout_from_wire(request->timeout), SECOND);
    queue->overloaded_until = MAX(queue->overloaded_until, now + span);
}

static void refuse(struct verve_request *request, int64_t now)
{
    note_miss(request->flow->queue, request, now);
    request_shed(request, OUTCOME_BUSY);
}

void admission_drop(struct verve_request *request, enum outcome outcome)
{
    struct scheduler *scheduler = request->connection->path.scheduler;
    /* A cancel for a timeout comes at about our own deadline, or sooner if we were slow to read. */
    if (outcome == OUTCOME_EXPIRED ||
        request_deadline(request) - scheduler->now < timeout_from_wire(request->timeout) / 2) {
        note_miss(request->flow->queue, request, scheduler->now);
        counter_add(&scheduler->counters, VERVE_REQUESTS_EXPIRED, 1);
    }
    request_refuse(request, outcome == OUTCOME_EXPIRED ? OUTCOME_BUSY : outcome);
}

void admission_refuse_all(struct request_queue *queue)
{
    while (queue->count) {
        const struct flow *flow = container_of(queue->flows.next, struct flow, turn);
        request_shed(queued_request(flow->requests.next), OUTCOME_BUSY);
    }
}

/* ---- Judging ---- */

/* With nothing else to do, even a slim chance is worth taking. */
static bool is_too_late(const struct verve_request *request, int64_t now)
{
    const struct request_queue *queue = request->flow->queue;
    int64_t limit = request_server(request)->max_queue_delay;
    int64_t time = method_time(request_method(request), queue) << queue_is_overloaded(queue, now);
    return (queue->count > 1 && request_deadline(request) - now < time) ||
           (limit >= 0 && now - request->arrived_at > limit && queue->count > 1);
}

static bool waits_too_long(const struct verve_request *last, int64_t now)
{
    const struct server *server = request_server(last);
    const struct request_queue *queue = last->flow->queue;
    int64_t left = request_deadline(last) - now;
    int64_t budget = left - (queue_is_overloaded(queue, now) ? left / 4 : 0) -
                     method_time(request_method(last), queue);
    if (server->max_queue_delay >= 0)
        budget = MIN(budget, last->arrived_at + server->max_queue_delay - now);
    return queue->count > 1 && queue->count * queue->quantum / queue->capacity > budget &&
           flow_wait(server, last->flow) > budget;
}

/* Refuses from the end of the flow, as long as the wait there is too long. */
static void shed_tail(struct flow *flow, int64_t now)
{
    for (uint32_t left = flow->count; left; left--) {
        struct verve_request *last = queued_request(flow->requests.prev);
        if (!waits_too_long(last, now))
            return;
        refuse(last, now);
    }
}

/* A peer that holds no reply may always have one, up to twice the limit. */
static bool has_reply_room(const struct server *server, const struct peer_share *share,
                           const struct method *method)
{
    uint64_t held = share->bytes[FOR_REPLIES];
    return !method->large_replies ||
           server->bytes[FOR_REPLIES] + held < (held ? 1 : 2) * server->max_bytes;
}

static bool flow_may_run(const struct server *server, const struct flow *flow)
{
    bool has_room = has_reply_room(server, flow->share, &server->methods[flow->method]);
    flow->queue->lacks_room |= !has_room;
    return has_room;
}

/* ---- Running ---- */

/* One slow run, such as a cold one, changes little. */
static void note_time(struct method *method, struct request_queue *queue, int64_t took)
{
    if (method->busy_period != queue->busy_period)
        method->samples = 0;
    method->busy_period = queue->busy_period;
    if (method->samples < 2)
        method->time = method->samples++ ? MIN(method->time, took) : took;
    else
        method->time += (MIN(took, 4 * method->time + QUICK_HANDLER) - method->time) / 8;
    queue->quantum = MAX(queue->quantum, method_time(method, queue));
}

static void note_start(struct verve_request *request)
{
    struct server *server = request_server(request);
    path_count(&request->connection->path, VERVE_REQUESTS, 1);
    if (request->promised) /* its client has heard that it waits */
        request_send_working(request);
    if (!server->observe)
        return;
    request_complicate(request);
    request->started_at = server->read_clock(server);
}

static void run(struct verve_request *request, verve_handler *handler, void *arg)
{
    note_start(request);
    if (!request->held.data) {
        handler(request, request->data, request->len, arg);
        return;
    }
    request_pin(request);
    handler(request, request->data, request->len, arg);
    request_unpin(request);
}

/* Returns the time at which it ended. */
static int64_t run_timed(struct verve_request *request, verve_handler *handler, void *arg,
                         int64_t began)
{
    struct server *server = request_server(request);
    uint16_t number = request->method;
    run(request, handler, arg);
    int64_t now = server->read_clock(server);
    struct method *method = &server->methods[number]; /* the handler may have moved the table */
    note_time(method, &server->inline_queue, now - began);
    int64_t quick =
        queue_is_overloaded(&server->inline_queue, now) ? QUICK_IN_OVERLOAD : QUICK_HANDLER;
    if (now - began >= quick || method->abandoned) {
        method_slow_down(method);
    } else if (++method->quick_runs >= QUICK_RUNS && method->queue == &server->inline_queue) {
        method->direct = server->observe || method->reads_deadline ? NULL : method->handler;
        method->large_replies = false;
    }
    return now;
}

/* The next request that is worth running, out of its flow; or NULL. */
static struct verve_request *take_next(struct call_context *context, struct request_queue *queue,
                                       int64_t now)
{
    queue->lacks_room = false;
    for (struct verve_request *next; (next = flows_next(&context->server, queue, flow_may_run));) {
        struct flow *flow = next->flow;
        if (path_has_failed(&next->connection->path)) {
            request_retire(next);
        } else if (now >= request_deadline(next)) {
            flow->used = 0;
            admission_drop(next, OUTCOME_EXPIRED);
        } else if (is_too_late(next, now)) {
            flow->used = 0;
            refuse(next, now);
        } else {
            bool has_more = flow->count > 1;
            flow_remove(next);
            request_set_state(next, REQUEST_HANDLING);
            if (has_more)
                shed_tail(flow, now);
            return next;
        }
    }
    queue->runnable = false;
    if (queue->lacks_room)
        requests_watch_stalls(context);
    return NULL;
}

static void start_workers(struct call_context *context)
{
    struct request_queue *queue = &context->server.worker_queue;
    while (queue->started < queue->capacity ||
           (queue->quantum &&
            queue->started_time + queue->quantum < queue->capacity * WORKER_BACKLOG)) {
        struct verve_request *request = take_next(context, queue, context->scheduler->now);
        if (!request)
            return;
        note_start(request);
        context->server.start_worker(request);
    }
    queue->runnable = false;
    if (queue->count)
        requests_watch_stalls(context);
}

int64_t admission_on_worker_start(struct verve_request *request)
{
    struct request_queue *queue = &request_server(request)->worker_queue;
    int64_t time = method_time(request_method(request), queue);
    int64_t expected = time ? time : WORKER_BACKLOG;
    queue->started++;
    queue->started_time += expected;
    return expected;
}

void admission_on_worker_done(struct verve_request *request, int64_t expected, int64_t took)
{
    struct call_context *context = request_context(request);
    struct request_queue *queue = &context->server.worker_queue;
    queue->started--;
    queue->started_time -= expected;
    queue->stalls = 0;
    if (took)
        note_time(request_method(request), queue, took);
    request_queue_wake(context, queue);
}

/* ---- Arriving ---- */

static void enqueue(struct verve_request *request, const struct method *method)
{
    struct call_context *context = request_context(request);
    struct request_queue *queue = method->queue;
    int64_t now = context->scheduler->now;
    if (!queue->count && !queue->started && !queue_is_overloaded(queue, now)) {
        queue->busy_period++;
        queue->quantum = 0;
    }
    request_hold_connection(request);
    if (!request_hold_data(request) || !flow_append(request, queue)) {
        request_refuse(request, OUTCOME_NO_MEMORY);
        return;
    }
    request->handler = method->handler;
    request->arg = method->arg;
    request_set_state(request, REQUEST_WAITING);
    request_watch_deadline(request);
    request_queue_wake(context, queue);

    struct verve_request *first;
    while ((first = queued_request(request->flow->requests.next)) != request &&
           is_too_late(first, now))
        refuse(first, now);
    shed_tail(request->flow, now);
}

void admission_take(struct verve_request *request)
{
    struct call_context *context = request_context(request);
    struct server *server = &context->server;
    const struct method *method = request_method(request);
    struct request_queue *queue = method->queue;
    if (!method->handler) {
        request_refuse(request, OUTCOME_NO_METHOD);
    } else if (method->abandoned && request->connection->detached_count >= ABANDONED_MAX) {
        request_shed(request, OUTCOME_BUSY);
    } else if (method->direct && server->watch != WATCH_ALL) {
        run(request, method->handler, method->arg);
    } else if (server->watch && !pause_is_harmless(request, method)) {
        pause_backdate(request, queue);
        enqueue(request, method);
    } else if (queue == &server->worker_queue || queue->count ||
               !has_reply_room(server, request->connection->share, method)) {
        enqueue(request, method);
    } else {
        int64_t now = server->read_clock(server);
        if (MAX(now - context->scheduler->now, server->unqueued_time) < SLICE)
            server->unqueued_time += run_timed(request, method->handler, method->arg, now) - now;
        else
            enqueue(request, method);
    }
}

void admission_serve(struct call_context *context)
{
    struct server *server = &context->server;
    if (server->worker_queue.runnable)
        start_workers(context);
    if (!server->inline_queue.runnable)
        return;
    server->unqueued_time = 0;
    int64_t now = server->read_clock(server);
    for (int64_t end = now + SLICE; now < end;) {
        struct verve_request *request = take_next(context, &server->inline_queue, now);
        if (!request)
            return;
        context->scheduler->work++;
        const struct method *method = request_method(request); /* it may have been replaced */
        if (!method->handler)
            request_refuse(request, OUTCOME_NO_METHOD);
        else if (method->queue != &server->inline_queue)
            enqueue(request, method);
        else
            now = run_timed(request, method->handler, method->arg, now);
    }
    server->inline_queue.runnable = false;
    request_queue_wake(context, &server->inline_queue);
}
