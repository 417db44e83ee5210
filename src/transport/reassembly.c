#include "transport/reassembly.h"

static bool has_room(const struct engine *engine, const struct transfer *transfer)
{
    return counter_get(&engine->counters, VERVE_BUFFER_BYTES) + transfer->parts[PART_DATA].size <=
           engine->max_reassembly;
}

static void begin(struct engine *engine, struct transfer *transfer)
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
    list_append(&engine->assembling, &transfer->room);
    spans_of_buffer(&data->memory, request->held.data, data->size);
    part_receive(data);
}

void reassembly_note_room(struct engine *engine)
{
    if (list_empty(&engine->waiting_for_room))
        return;
    engine->room_changed = true;
    engine_want_chores(engine);
}

static void assemble(struct engine *engine, struct transfer *transfer)
{
    request_set_state(request_of(transfer), REQUEST_ASSEMBLING);
    if (list_empty(&engine->waiting_for_room) && has_room(engine, transfer)) {
        begin(engine, transfer);
    } else {
        list_append(&engine->waiting_for_room, &transfer->room);
        reassembly_note_room(engine);
    }
}

bool reassembly_on_head(struct session *session, const struct frame *frame)
{
    const void *inline_data;
    const struct message_sizes *sizes = transfer_read_head(frame, &inline_data);
    if (!sizes)
        return false;
    struct verve_request *request = request_admit(session, frame);
    if (!request)
        return true;

    uint64_t len = sizes->size[PART_DATA];
    if (len + sizes->size[PART_BODY] > session->max_message ||
        (!inline_data && len > session->engine->max_reassembly)) {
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
        assemble(session->engine, transfer);
    return true;
}

void reassembly_complete(struct transfer *transfer)
{
    struct verve_request *request = request_of(transfer);
    if (list_linked(&transfer->session->broken))
        return;
    list_remove(&transfer->room);
    request_set_state(request, REQUEST_HANDLING);
    request_pin(request);
    request_dispatch(request, transfer->method);
    request_unpin(request);
}

void reassembly_leave(struct transfer *transfer)
{
    if (list_linked(&transfer->room))
        reassembly_note_room(transfer->session->engine);
    list_remove(&transfer->room);
}

/* Otherwise a peer could hold all the room for ever by announcing requests and sending nothing. */
static void evict_stalled(struct engine *engine)
{
    list_for_each (node, &engine->assembling) {
        struct transfer *transfer = container_of(node, struct transfer, room);
        if (!transfer->progressed)
            request_refuse(request_of(transfer), OUTCOME_EVICTED);
        transfer->progressed = false;
    }
}

void reassembly_admit(struct engine *engine)
{
    engine->room_changed = false;
    while (!list_empty(&engine->waiting_for_room)) {
        struct transfer *oldest =
            container_of(engine->waiting_for_room.next, struct transfer, room);
        if (!has_room(engine, oldest))
            break;
        begin(engine, oldest);
    }
    if (list_empty(&engine->waiting_for_room)) {
        engine->evict_at = NEVER;
    } else if (engine->evict_at == NEVER || engine->now >= engine->evict_at) {
        if (engine->evict_at != NEVER)
            evict_stalled(engine);
        engine->evict_at = engine->now + engine->peer_timeout;
    }
}
