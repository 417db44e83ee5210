#include "transport/call/dispatch.h"

#include "base/error.h"
#include "transport/call/reply.h"

#include <errno.h>

static void refuse_unhandled(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    request_refuse(request, OUTCOME_NO_METHOD);
}

int methods_set(struct call_context *context, uint16_t method, verve_handler *handler, void *arg)
{
    if (method >= context->method_count) {
        struct method *methods = realloc(context->methods, (method + 1u) * sizeof(*methods));
        if (!methods)
            return fail(-ENOMEM, "out of memory for the handler table");
        while (context->method_count <= method)
            methods[context->method_count++] = (struct method){refuse_unhandled, NULL};
        context->methods = methods;
        context->served_methods = context->draining ? 0 : context->method_count;
    }
    context->methods[method] = (struct method){handler ? handler : refuse_unhandled, arg};
    return 0;
}

void methods_drain(struct call_context *context)
{
    context->draining = true;
    context->served_methods = 0;
}

/* A slot's next call shows that the client has the reply to its last. */
bool slot_claim(struct connection *connection, const struct frame_header *frame)
{
    struct slot *slot = &connection->table.slots[frame->slot];
    struct verve_request *last = slot->owner;
    if (serial_diff(frame->sequence, slot->sequence) <= 0) {
        path_count_drop(&connection->path, VERVE_DROPS_DUPLICATE);
        return false;
    }
    if (frame->sequence != slot->sequence + 1 ||
        (last && (!request_has_reply(last) || !frame_was_sent(&last->frame)))) {
        path_count_drop(&connection->path, VERVE_DROPS_MALFORMED);
        return false;
    }
    if (last)
        request_retire(last);
    slot->sequence++;
    return true;
}

static ALWAYS_INLINE void begin(struct verve_request *request, const struct frame_header *frame,
                                size_t len, int64_t now)
{
    request->len = (uint32_t)len;
    request->frame.header.subject = frame->subject + FRAME_REPLY - FRAME_REQUEST;
    request->data = frame + 1;
    request->timeout = frame->value;
    request->arrived_at = now;
    request_set_state(request, REQUEST_SIMPLE);
}

struct verve_request *request_admit(struct connection *connection, const struct frame_header *frame)
{
    struct call_context *context = connection->table.context;
    if (path_has_failed(&connection->path) || !slot_claim(connection, frame))
        return NULL;
    if (frame->code >= context->served_methods ||
        context->methods[frame->code].handler == refuse_unhandled) {
        request_send_outcome(connection, frame,
                             context->draining ? OUTCOME_DRAINING : OUTCOME_NO_METHOD);
        return NULL;
    }
    struct verve_request *request = request_new(connection);
    if (!request) {
        request_send_outcome(connection, frame, OUTCOME_NO_MEMORY);
        return NULL;
    }
    connection->table.slots[frame->slot].owner = request;
    frame_reset(&request->frame);
    begin(request, frame, frame->len, context->scheduler->now);
    request->frame.header = frame_about(frame, FRAME_REPLY);
    return request;
}

void request_dispatch(struct verve_request *request, uint16_t method)
{
    const struct method *entry = &request_context(request)->methods[method];
    path_count(&request->connection->path, VERVE_REQUESTS, 1);
    entry->handler(request, request->data, request->len, entry->arg);
}

/* With no request in the slot, the answer was tracked, and needs no repeating. */
static void answer_from_slot(struct connection *connection, const struct frame_header *frame)
{
    struct verve_request *request = connection->table.slots[frame->slot].owner;
    if (request && request_has_reply(request)) {
        reply_resend(request);
    } else if (request && request_is_the_applications(request)) {
        request_complicate(request);
        request->promised = true;
        control_frame_answer(&connection->path, frame_about(frame, FRAME_WORKING));
    }
}

void request_on_query(struct connection *connection, const struct frame_header *frame)
{
    uint32_t sequence = connection->table.slots[frame->slot].sequence;
    if (frame->sequence == sequence)
        answer_from_slot(connection, frame);
    else if (frame->sequence == sequence + 1)
        control_frame_answer(&connection->path, frame_about(frame, FRAME_RESEND));
}

static NOINLINE void on_unusual_request(struct path_state *path, const struct frame_header *frame)
{
    struct connection *connection = connection_of(path);
    if (frame->sequence == connection->table.slots[frame->slot].sequence)
        answer_from_slot(connection, frame);
    struct verve_request *request = request_admit(connection, frame);
    if (request && frame->len > connection->max_message)
        request_refuse(request, OUTCOME_TOO_LARGE);
    else if (request)
        request_dispatch(request, frame->code);
}

void request_on_frame(struct path_state *path, const struct frame_header *frame)
{
    const struct call_table *table = &connection_of(path)->table;
    struct slot *slot = &table->slots[frame->slot];
    struct verve_request *request = slot->owner;
    size_t len = frame->len;
    size_t method = frame->code;
    if (unlikely(!request || request_state(request) != REQUEST_SIMPLE_REPLY ||
                 request->frame.state != FRAME_SENT || len >= path->small_below ||
                 method >= table->context->served_methods ||
                 frame->sequence != slot->sequence + 1)) {
        on_unusual_request(path, frame);
        return;
    }
    const struct method *entry = &table->context->methods[method];
    slot->sequence++;
    begin(request, frame, len, path->scheduler->now);
    path_count(path, VERVE_REQUESTS, 1);
    entry->handler(request, frame + 1, len, entry->arg);
}
