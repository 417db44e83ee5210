#include "transport/call/reassembly.h"

#include "transport/call/admission.h"
#include "transport/call/dispatch.h"

/* A request that is this many times smaller than one that waits may pass it. */
#define OVERTAKE_RATIO 16

static struct peer_share *share_of(const struct transfer *transfer)
{
    return transfer_connection(transfer)->share;
}

/* A peer may hold as much as it leaves free. With none being assembled, a peer that holds nothing
 * may take the rest, so that the largest request fits. */
static bool has_room(const struct server *server, const struct transfer *transfer)
{
    uint64_t size = transfer->parts[PART_DATA].size;
    uint64_t held = share_of(transfer)->bytes[FOR_REQUESTS];
    uint64_t needed = held || !list_empty(&server->assembling) ? held + 2 * size : size;
    return server->bytes[FOR_REQUESTS] + needed <= server->max_bytes;
}

static void on_data_received(struct part *data)
{
    struct verve_request *request = request_of(data->transfer);
    if (path_has_failed(part_path(data)))
        return;
    list_remove(&data->transfer->room);
    requests_note_room(request_context(request));
    request_set_state(request, REQUEST_HANDLING);
    admission_take(request);
}

static void begin(struct server *server, struct transfer *transfer)
{
    struct verve_request *request = request_of(transfer);
    struct part *data = &transfer->parts[PART_DATA];
    list_remove(&transfer->room);
    if (!request_hold(request, data->size)) {
        request_refuse(request, OUTCOME_NO_MEMORY);
        return;
    }
    request->data = request->held.data;
    transfer->stalls = 0;
    list_append(&server->assembling, &transfer->room);
    iov_iter_of_buffer(&data->memory, request->held.data, data->size);
    part_receive(data, on_data_received);
}

/* The transfer is the last of those that wait, or of those looked at so far. */
static void offer_room(struct call_context *context, struct transfer *transfer)
{
    struct server *server = &context->server;
    uint64_t size = transfer->parts[PART_DATA].size;
    if (size < server->overtake_below && has_room(server, transfer)) {
        begin(server, transfer);
        return;
    }
    if (!share_of(transfer)->bytes[FOR_REQUESTS]) /* else it waits for its own peer's */
        server->overtake_below = MIN(server->overtake_below, size / OVERTAKE_RATIO);
    requests_watch_stalls(context);
}

static void assemble(struct call_context *context, struct transfer *transfer)
{
    request_set_state(request_of(transfer), REQUEST_ASSEMBLING);
    list_append(&context->server.waiting_for_room, &transfer->room);
    if (!context->server.room_changed)
        offer_room(context, transfer);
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

    if (frame->part == RTS_TRACED)
        memcpy(&request->trace, sizes + 1, sizeof(request->trace));
    uint64_t len = sizes->size[PART_DATA];
    if (len + sizes->size[PART_BODY] > connection->max_message ||
        (!inline_data && len > context->server.max_bytes)) {
        request_refuse(request, OUTCOME_TOO_LARGE);
        return true;
    }
    struct transfer *transfer = request_transfer(request);
    if (!transfer) {
        request_refuse(request, OUTCOME_NO_MEMORY);
        return true;
    }
    transfer_expect(transfer, PART_DATA, sizes);
    request->data = inline_data;
    request->len = (uint32_t)len;
    request->body_len = sizes->size[PART_BODY];
    if (inline_data)
        admission_take(request);
    else
        assemble(context, transfer);
    return true;
}

void reassembly_admit(struct call_context *context)
{
    struct server *server = &context->server;
    server->room_changed = false;
    server->overtake_below = UINT64_MAX;
    list_for_each (node, &server->waiting_for_room)
        offer_room(context, container_of(node, struct transfer, room));
}
