#include "transport/call/request.h"

#include "base/error.h"

struct verve_request *request_new(struct connection *connection)
{
    struct verve_request *request =
        pool_get(&connection->table.context->requests, sizeof(*request));
    if (!request)
        return NULL;
    request->connection = connection;
    request->frame.payload = request->inline_store;
    request->store_size =
        MIN(INLINE_STORE_SIZE, MIN(connection->path.max_payload, connection->max_message));
    return request;
}

void request_send_outcome(struct connection *connection, const struct frame_header *about,
                          enum outcome outcome)
{
    struct frame_header reply = frame_about(about, FRAME_REPLY);
    reply.value = outcome;
    control_frame_send(&connection->path, reply, NULL);
}

void request_hold_connection(struct verve_request *request)
{
    request_complicate(request);
    if (!request->holds_connection)
        connection_hold(request->connection);
    request->holds_connection = true;
}

struct transfer *request_transfer(struct verve_request *request)
{
    request_hold_connection(request);
    if (!request->transfer)
        request->transfer = transfer_new(&request->connection->bulk, &request->frame);
    return request->transfer;
}

bool request_hold(struct verve_request *request, size_t len)
{
    struct call_context *context = request_context(request);
    request_complicate(request);
    if (!buffer_get(context->buffers, &request->held, len))
        return false;
    counter_add(&context->scheduler->counters, VERVE_BUFFER_BYTES, len);
    return true;
}

void requests_note_room(struct call_context *context)
{
    if (list_empty(&context->waiting_for_room))
        return;
    context->room_changed = true;
    scheduler_defer(context->scheduler);
}

void request_trim(struct verve_request *request)
{
    struct call_context *context = request_context(request);
    enum request_state state = request_state(request);
    if (!request->held.data || request->pins || (state == REQUEST_HANDLING && request->kept) ||
        (state != REQUEST_HANDLING && state != REQUEST_RETIRED && request->reply_is_held))
        return;
    counter_add(&context->scheduler->counters, VERVE_BUFFER_BYTES, -(uint64_t)request->held.len);
    buffer_put(context->buffers, &request->held);
    requests_note_room(context);
}

const void *request_keep(struct verve_request *request)
{
    if (!request->held.data) {
        if (!request_hold(request, request->len))
            return fail(NULL, "out of memory to keep a request of %u bytes", request->len);
        request->data = memcpy(request->held.data, request->data, request->len);
    }
    request->kept = true;
    return request->data;
}

void request_shrink_store(struct verve_request *request)
{
    struct call_context *context = request_context(request);
    context->stored_bytes -= request->grown_store.len;
    buffer_put(context->buffers, &request->grown_store);
}

static void free_if_unused(struct verve_request *request)
{
    struct connection *connection = request->connection;
    struct call_context *context = request_context(request);
    request_trim(request);
    if (request->pins || request_state(request) != REQUEST_RETIRED)
        return;
    bool holds_connection = request->holds_connection;
    request_shrink_store(request);
    buffer_put(context->buffers, &request->reply);
    buffer_put(context->buffers, &request->unused_slot);
    memset(&request->transfer, 0, sizeof(*request) - offsetof(struct verve_request, transfer));
    pool_put(&context->requests, request);
    if (holds_connection)
        connection_release(connection);
}

void request_pin(struct verve_request *request)
{
    request_hold_connection(request);
    request->pins++;
}

void request_unpin(struct verve_request *request)
{
    request->pins--;
    free_if_unused(request);
}

static void finish_retiring(struct transfer *transfer)
{
    struct verve_request *request = request_of(transfer);
    if (transfer->released)
        transfer->released(transfer->arg);
    transfer_free(transfer);
    request->transfer = NULL;
    request_set_state(request, REQUEST_RETIRED);
    free_if_unused(request);
}

void request_retire(struct verve_request *request)
{
    struct connection *connection = request->connection;
    struct transfer *transfer = request->transfer;
    if (request->detached.next)
        list_unlink(&request->detached);
    else
        connection->table.slots[request->frame.header.slot].owner = NULL;
    frame_withdraw(&connection->path, &request->frame);
    request_set_state(request, transfer ? REQUEST_RETIRING : REQUEST_RETIRED);
    if (!transfer) {
        free_if_unused(request);
        return;
    }
    if (list_linked(&transfer->room))
        requests_note_room(request_context(request));
    list_remove(&transfer->room);
    transfer_settle(transfer, finish_retiring);
}

void request_refuse(struct verve_request *request, enum outcome outcome)
{
    if (!request->detached.next)
        request_send_outcome(request->connection, &request->frame.header, outcome);
    request_retire(request);
}
