#include "transport/call/reassembly.h"

#include "transport/call/dispatch.h"

static bool has_room(const struct call_context *context, const struct transfer *transfer)
{
    return counter_get(&context->scheduler->counters, VERVE_BUFFER_BYTES) +
               transfer->parts[PART_DATA].size <=
           context->max_reassembly;
}

static void on_data_received(struct part *data)
{
    struct transfer *transfer = data->transfer;
    struct verve_request *request = request_of(transfer);
    if (path_has_failed(part_path(data)))
        return;
    list_remove(&transfer->room);
    request_set_state(request, REQUEST_HANDLING);
    request_pin(request);
    request_dispatch(request, transfer->method);
    request_unpin(request);
}

static void begin(struct call_context *context, struct transfer *transfer)
{
    struct verve_request *request = request_of(transfer);
    struct part *data = &transfer->parts[PART_DATA];
    list_remove(&transfer->room);
    if (!request_hold(request, data->size)) {
        request_refuse(request, OUTCOME_NO_MEMORY);
        return;
    }
    request->data = request->held.data;
    transfer->progressed = true;
    list_append(&context->assembling, &transfer->room);
    iov_iter_of_buffer(&data->memory, request->held.data, data->size);
    part_receive(data, on_data_received);
}

static void assemble(struct call_context *context, struct transfer *transfer)
{
    request_set_state(request_of(transfer), REQUEST_ASSEMBLING);
    if (list_empty(&context->waiting_for_room) && has_room(context, transfer)) {
        begin(context, transfer);
    } else {
        list_append(&context->waiting_for_room, &transfer->room);
        requests_note_room(context);
    }
}

bool reassembly_on_rts(struct connection *connection, const struct frame_header *frame)
{
    struct call_context *context = connection->table.context;
    const void *inline_data;
    const struct message_sizes *sizes = transfer_read_rts(frame, &inline_data);
    if (!sizes)
        return false;
    struct verve_request *request = request_admit(connection, frame);
    if (!request)
        return true;

    uint64_t len = sizes->size[PART_DATA];
    if (len + sizes->size[PART_BODY] > connection->max_message ||
        (!inline_data && len > context->max_reassembly)) {
        request_refuse(request, OUTCOME_TOO_LARGE);
        return true;
    }
    struct transfer *transfer = request_transfer(request);
    if (!transfer) {
        request_refuse(request, OUTCOME_NO_MEMORY);
        return true;
    }
    transfer_expect(transfer, PART_DATA, sizes);
    transfer->method = frame->code;
    request->data = inline_data;
    request->len = (uint32_t)len;
    request->body_len = sizes->size[PART_BODY];
    if (inline_data)
        request_dispatch(request, frame->code);
    else
        assemble(context, transfer);
    return true;
}

/* Otherwise a peer could hold all the room for ever by announcing requests and sending nothing. */
void reassembly_evict(struct timer *eviction)
{
    struct call_context *context = container_of(eviction, struct call_context, eviction);
    list_for_each (node, &context->assembling) {
        struct transfer *transfer = container_of(node, struct transfer, room);
        if (!transfer->progressed)
            request_refuse(request_of(transfer), OUTCOME_EVICTED);
        transfer->progressed = false;
    }
    requests_note_room(context);
}

void reassembly_admit(struct call_context *context)
{
    struct scheduler *scheduler = context->scheduler;
    context->room_changed = false;
    while (!list_empty(&context->waiting_for_room)) {
        struct transfer *oldest =
            container_of(context->waiting_for_room.next, struct transfer, room);
        if (!has_room(context, oldest))
            break;
        begin(context, oldest);
    }
    if (list_empty(&context->waiting_for_room))
        list_remove(&context->eviction.link);
    else if (!list_linked(&context->eviction.link))
        scheduler_start_timer(scheduler, &context->eviction,
                              scheduler->now + scheduler->peer_timeout);
}
