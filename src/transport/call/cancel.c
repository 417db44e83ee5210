#include "transport/call/cancel.h"

#include "base/error.h"
#include "transport/call/admission.h"
#include "transport/call/dispatch.h"
#include "transport/call/pauses.h"

#include <errno.h>
#include <sched.h>

/* The application keeps the request, but not its slot. */
static void abandon(struct verve_request *request, int status)
{
    struct call_context *context = request_context(request);
    request_hold_connection(request);
    request_detach(request);
    method_slow_down(request_method(request));
    request->cancel_status = status;
    request->cancelled = true;
    if (request->children.next)
        context->server.cancel_children(request);
    if (request->transfer && request->transfer->parts[PART_BODY].state == PART_MOVING)
        request_end_body(request->transfer, status);
    if (request->callback_state == CALLBACK_SET) {
        list_append(&context->server.cancelled, &request->queued);
        scheduler_defer(context->scheduler);
    }
}

static void end_early(struct verve_request *request, enum outcome outcome)
{
    if (request_is_the_applications(request)) {
        request_send_outcome(request->connection, &request->frame.header, outcome);
        abandon(request, -ECANCELED);
    } else if (request->flow) {
        admission_drop(request, outcome);
    } else {
        request_refuse(request, outcome);
    }
}

/* The client has stopped watching the call, so whatever frees its slot must be tracked. */
void request_on_cancel(struct connection *connection, const struct frame_header *frame)
{
    const struct slot *slot = &connection->table.slots[frame->slot];
    if (frame->sequence != slot->sequence && !slot_claim(connection, frame))
        return;
    if (!slot->owner) {
        request_send_outcome(connection, frame, OUTCOME_CANCELLED);
        return;
    }
    if (frame->code && request_state(slot->owner) == REQUEST_SIMPLE_REPLY)
        pause_note_late_reply(slot->owner);
    end_early(slot->owner, OUTCOME_CANCELLED);
}

void request_expire(struct timer *timer)
{
    struct verve_request *request = container_of(timer, struct verve_request, expiry);
    struct path_state *path = &request->connection->path;
    if (request->detached.next || path_has_failed(path))
        return;
    if (!request->flow)
        counter_add(&path->scheduler->counters, VERVE_REQUESTS_EXPIRED, 1);
    end_early(request, OUTCOME_EXPIRED);
}

void requests_detach_all(struct connection *connection)
{
    for (uint32_t i = 0; i < connection->table.request_slots; i++) {
        struct verve_request *request = connection->table.slots[i].owner;
        if (request && request_is_the_applications(request))
            abandon(request, connection->path.error);
        else if (request)
            request_retire(request);
    }
}

static bool move_callback(struct verve_request *request, enum callback_state to)
{
    uint8_t set = CALLBACK_SET;
    return atomic_compare_exchange_strong(&request->callback_state, &set, to);
}

int request_set_callback(struct verve_request *request, verve_cancelled *callback, void *arg)
{
    if (request->on_cancel)
        return fail(-EALREADY, "this request already has a cancel callback");
    request_complicate(request);
    request->on_cancel = callback;
    request->cancel_arg = arg;
    request->callback_state = CALLBACK_SET;
    if (request->cancelled && move_callback(request, CALLBACK_NONE))
        return fail(-ECANCELED, "nobody waits for this request any more");
    return 0;
}

void request_clear_callback(struct verve_request *request, bool on_loop)
{
    if (!request->on_cancel || move_callback(request, CALLBACK_NONE))
        return;
    while (!on_loop && request->callback_state == CALLBACK_RUNNING)
        sched_yield();
}

void requests_run_callbacks(struct call_context *context)
{
    while (!list_empty(&context->server.cancelled)) {
        struct list *node = context->server.cancelled.next;
        struct verve_request *request = container_of(node, struct verve_request, queued);
        list_remove(node);
        if (!move_callback(request, CALLBACK_RUNNING))
            continue;
        context->scheduler->work++;
        request_pin(request);
        request->on_cancel(request, request->cancel_arg);
        request->callback_state = CALLBACK_NONE;
        request_unpin(request);
    }
}

void requests_abandon_detached(struct connection *connection)
{
    connection_hold(connection);
    list_for_each (node, &connection->detached)
        request_retire(container_of(node, struct verve_request, detached));
    connection_release(connection);
}
