#include "transport/call/dispatch.h"

#include "base/error.h"
#include "base/log.h"
#include "transport/call/admission.h"
#include "transport/call/reply.h"

#include <errno.h>

int methods_set(struct server *server, uint16_t number, verve_handler *handler, void *arg,
                bool is_slow)
{
    if (number >= server->method_count) {
        struct method *methods = realloc(server->methods, (number + 1u) * sizeof(*methods));
        if (!methods)
            return fail(-ENOMEM, "out of memory for the handler table");
        while (server->method_count <= number)
            methods[server->method_count++] = (struct method){0};
        server->methods = methods;
        server_update_gate(server);
    }
    struct method *method = &server->methods[number];
    *method = (struct method){
        .handler = handler,
        .arg = arg,
        .queue = is_slow ? &server->worker_queue : &server->inline_queue,
        .abandoned = method->abandoned,
    };
    return 0;
}

void methods_drain(struct server *server)
{
    server->draining = true;
    server_update_gate(server);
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
    request->detail = frame->detail;
    request_set_arrival(request, now);
    request_set_state(request, REQUEST_SIMPLE);
}

static void refuse_at_sight(struct connection *connection, const struct frame_header *frame,
                            enum outcome outcome)
{
    const struct server *server = request_server_of(connection);
    if (outcome == OUTCOME_NO_METHOD)
        log_debug("%s called method %u, which has no handler", connection->path.name, frame->code);
    if (server->observe)
        server->observe(connection, NULL, frame->code, outcome);
    request_send_outcome(connection, frame, outcome);
}

struct verve_request *request_admit(struct connection *connection, const struct frame_header *frame)
{
    struct call_context *context = connection->table.context;
    if (path_has_failed(&connection->path) || !slot_claim(connection, frame))
        return NULL;
    const struct server *server = &context->server;
    if (server->draining || frame->code >= server->method_count ||
        !server->methods[frame->code].handler) {
        refuse_at_sight(connection, frame, server->draining ? OUTCOME_DRAINING : OUTCOME_NO_METHOD);
        return NULL;
    }
    struct verve_request *request = request_new(connection);
    if (!request) {
        refuse_at_sight(connection, frame, OUTCOME_NO_MEMORY);
        return NULL;
    }
    connection->table.slots[frame->slot].owner = request;
    frame_reset(&request->frame);
    begin(request, frame, frame->len, context->scheduler->now);
    request->frame.header = frame_about(frame, FRAME_REPLY);
    return request;
}

/* With no request in the slot, the answer was tracked, and needs no repeating. */
static void answer_from_slot(struct connection *connection, const struct frame_header *frame)
{
    struct verve_request *request = connection->table.slots[frame->slot].owner;
    if (request && request_has_reply(request)) {
        reply_resend(request);
    } else if (request && request_state(request) != REQUEST_ASSEMBLING) {
        request_send_working(request);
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
    scheduler_refresh(path->scheduler);
    if (frame->sequence == connection->table.slots[frame->slot].sequence)
        answer_from_slot(connection, frame);
    struct verve_request *request = request_admit(connection, frame);
    if (request && frame->len > connection->max_message)
        request_refuse(request, OUTCOME_TOO_LARGE);
    else if (request)
        admission_take(request);
}

void request_on_frame(struct path_state *path, const struct frame_header *frame)
{
    const struct call_table *table = &connection_of(path)->table;
    const struct server *server = &table->context->server;
    struct slot *slot = &table->slots[frame->slot];
    struct verve_request *request = slot->owner;
    size_t len = frame->len;
    size_t method = frame->code;
    if (unlikely(!request || request_state(request) != REQUEST_SIMPLE_REPLY ||
                 request->frame.state != FRAME_SENT || len >= path->small_below ||
                 method >= server->served_methods || !server->methods[method].direct ||
                 frame->sequence != slot->sequence + 1)) {
        on_unusual_request(path, frame);
        return;
    }
    const struct method *entry = &server->methods[method];
    slot->sequence++;
    begin(request, frame, len, 0);
    path_count(path, VERVE_REQUESTS, 1);
    entry->direct(request, frame + 1, len, entry->arg);
    if (unlikely(request_state(request) != REQUEST_SIMPLE_REPLY))
        request_stamp(request, path->scheduler);
}
