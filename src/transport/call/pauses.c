#include "transport/call/pauses.h"

/* Direct handlers take no notice of a shorter pause. But after one in so many they are timed: they
 * may have become its cause. */
#define LONG_PAUSE   MILLISECOND
#define SHORT_PAUSES 16

/* A pause below this part of its timeout is no reason to queue a request for a brief handler. */
#define HARMLESS_PART 16
#define BRIEF_HANDLER (SLICE / 4)

/* The longest that emptying the ring holds up the queue. */
#define LONGEST_WATCH MILLISECOND

/* It came at some time in the pause. If that was long, the client's cancel tells the rest. */
void pause_backdate(struct verve_request *request, const struct request_queue *queue)
{
    const struct server *server = request_server(request);
    int64_t gap = request->arrived_at - server->paused_at;
    int64_t timeout = timeout_from_wire(request->timeout);
    if (request->arrived_at < server->resumed_at)
        return;
    request_watch_deadline(request); /* first, so that it never ends a call before its caller */
    request->arrived_at -=
        MIN(gap, timeout / (queue_is_overloaded(queue, request->arrived_at) ? 2 : 8));
}

/* Queueing would slow such a handler enough to keep it from ever becoming direct again. */
bool pause_is_harmless(const struct verve_request *request, const struct method *method)
{
    const struct server *server = request_server(request);
    const struct request_queue *queue = &server->inline_queue;
    int64_t now = request_context(request)->scheduler->now;
    bool is_brief = method->queue == queue && method->samples && method->time < BRIEF_HANDLER;
    bool is_harmless = !request->timeout || now - server->paused_at <
                                                timeout_from_wire(request->timeout) / HARMLESS_PART;
    return is_brief && is_harmless && !method->reads_deadline && server->max_queue_delay < 0 &&
           !queue->count && !queue_is_overloaded(queue, now);
}

/* None is prolonged, or a loop that pauses at every poll would never serve its queues. */
static void start_watch(struct call_context *context, enum watch watch, int64_t paused_at,
                        int64_t now, int64_t longest)
{
    struct server *server = &context->server;
    if (watch <= server->watch)
        return;
    server->watch = watch;
    server_update_gate(server);
    server->paused_at = paused_at;
    server->resumed_at = now;
    server->watch_until = now + longest;
    scheduler_defer(context->scheduler);
}

void pause_note(struct call_context *context, int64_t paused_at, int64_t now)
{
    struct server *server = &context->server;
    bool slept = server->slept;
    server->slept = false;
    if (slept || now - paused_at < SLICE || !server->method_count)
        return;
    bool sees_all = now - paused_at >= LONG_PAUSE || server->max_queue_delay >= 0 ||
                    ++server->short_pauses % SHORT_PAUSES == 0;
    start_watch(context, sees_all ? WATCH_ALL : WATCH_TIMED, paused_at, now,
                MIN(now - paused_at, LONGEST_WATCH));
}

void pause_note_late_reply(struct verve_request *request)
{
    struct call_context *context = request_context(request);
    struct method *method = request_method(request);
    int64_t now = context->scheduler->now;
    if (method->time >= QUICK_IN_OVERLOAD) /* with no pause: the reply may only have been lost */
        start_watch(context, WATCH_ALL, now, now, LONGEST_WATCH);
    else if (!++context->server.late_replies) /* its time may be out of date */
        method_slow_down(method);
}

bool pause_is_over(struct call_context *context, int64_t polled_at, bool emptied_ring)
{
    struct server *server = &context->server;
    if (server->watch && polled_at >= server->resumed_at &&
        (emptied_ring || context->scheduler->now >= server->watch_until)) {
        server->watch = WATCH_NONE;
        server_update_gate(server);
    }
    if (server->watch)
        scheduler_defer(context->scheduler);
    return !server->watch;
}
