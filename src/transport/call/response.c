#include "transport/call/response.h"

#include "transport/call/goaway.h"
#include "transport/call/submit.h"
#include "transport/packet/acks.h"

#include <errno.h>

/* The live call that a reply or its RTS answers, with its own frame withdrawn; or NULL. */
static struct call_state *answered_call(struct connection *connection,
                                        const struct frame_header *frame)
{
    const struct slot *slot = &connection->table.slots[frame->slot];
    struct call_state *state = slot_call(slot);
    if (frame->sequence != slot->sequence || !state || !frame_was_sent(&state->frame)) {
        path_count_drop(&connection->path, VERVE_DROPS_DUPLICATE);
        return NULL;
    }
    frame_withdraw(&connection->path, &state->frame);
    return state;
}

static struct transfer *call_transfer(struct call_state *state)
{
    if (!state->transfer)
        state->transfer = transfer_new(&state->connection->bulk, &state->frame);
    return state->transfer;
}

/* Sets call->reply to where `len` bytes of the reply's data go, and the call's status. */
static void *place_reply(struct call_state *state, size_t len, size_t body_len)
{
    struct verve_call *call = call_of(state);
    void *place = call->response;
    call_set_result(call, 0, true);
    call->reply_len = len;
    call->reply_body_len = body_len;
    if ((place && len > call->response_size) ||
        body_len > iov_total(call->response_body, call->response_body_count)) {
        call->status = -EOVERFLOW;
        return NULL;
    }
    if (!place) {
        struct transfer *transfer = call_transfer(state);
        if (transfer && !transfer->has_reply &&
            buffer_get(state->connection->table.context->buffers, &transfer->reply, len))
            place = transfer->reply.data;
        else
            call->status = -ENOMEM;
    }
    call->reply = place;
    return place;
}

/* Without memory for it, the failure has only its code. */
static void keep_failure_text(struct call_state *state, const struct frame_header *frame)
{
    struct transfer *transfer = call_transfer(state);
    if (!transfer || transfer->has_reply ||
        !buffer_get(state->connection->table.context->buffers, &transfer->reply, frame->len + 1u))
        return;
    *(char *)mempcpy(transfer->reply.data, frame + 1, frame->len) = 0;
    call_of(state)->reply = transfer->reply.data;
    call_of(state)->reply_len = frame->len;
}

static void conclude_answered(struct call_state *state)
{
    struct connection *connection = state->connection;
    uint32_t index = state->frame.header.slot;
    slot_free(&connection->table, &connection->table.slots[index], index);
    call_conclude(state);
    calls_start(connection);
}

static NOINLINE void on_unusual_reply(struct path_state *path, const struct frame_header *frame)
{
    struct connection *connection = connection_of(path);
    struct slot *slot = &connection->table.slots[frame->slot];
    scheduler_refresh(path->scheduler);
    if (frame->sequence == slot->sequence && slot->owner == SLOT_ABANDONED) {
        slot_free(&connection->table, slot, frame->slot);
        calls_start(connection);
        return;
    }
    struct call_state *state = answered_call(connection, frame);
    if (!state)
        return;
    if (frame->value == OUTCOME_DRAINING) {
        call_on_goaway(connection, frame->slot, frame->sequence - 1);
        return;
    }
    if (frame->value == OUTCOME_OK) {
        void *place = place_reply(state, frame->len, 0);
        if (place)
            memcpy(place, frame + 1, frame->len);
    } else {
        bool never_ran = frame->value >= OUTCOME_NO_METHOD && frame->value < OUTCOME_COUNT;
        call_set_result(call_of(state), outcome_status(frame->value), !never_ran);
        call_of(state)->code = frame->code;
        if (frame->value == OUTCOME_FAILED && frame->len)
            keep_failure_text(state, frame);
    }
    conclude_answered(state);
}

static NOINLINE void start_waiting_calls(struct path_state *path)
{
    calls_start(connection_of(path));
}

void call_on_reply(struct path_state *path, const struct frame_header *frame)
{
    struct connection *connection = connection_of(path);
    size_t index = frame->slot;
    OPAQUE(index); /* or it is widened twice */
    struct slot *slot = &connection->table.slots[index];
    struct verve_call *call = slot->owner;
    size_t len = frame->len;
    if (unlikely(frame->sequence != slot->sequence || !slot_call(slot) ||
                 frame->value != OUTCOME_OK || call_state(call)->frame.state != FRAME_SENT)) {
        on_unusual_reply(path, frame);
        return;
    }
    const void *reply = frame + 1;
    if (unlikely(call->response)) {
        if (unlikely(len > call->response_size)) {
            on_unusual_reply(path, frame);
            return;
        }
        copy_message(call->response, reply, len);
        reply = call->response;
    }
    call_set_result(call, 0, true);
    call->reply = reply;
    call->reply_len = len;
    call_state(call)->progress.phase = CALL_IDLE;
    list_unlink(&call_state(call)->timer.link);
    slot_free(&connection->table, slot, (uint32_t)index);
    path_count(&connection->path, VERVE_CALLS, 1);
    if (unlikely(connection->table.waiting_count))
        start_waiting_calls(path);
    call->done(call);
}

static void conclude_if_whole(struct part *part)
{
    struct transfer *transfer = part->transfer;
    const struct part *data = &transfer->parts[PART_OF_REPLY];
    const struct part *body = &transfer->parts[PART_OF_REPLY + PART_BODY];
    if (data->state != PART_DONE || body->state != PART_DONE)
        return;
    if (data->used_bulk_qp || (body->size && part_stays_on_offer(body)))
        control_frame_send(part_path(part), part_frame(data, FRAME_FINISHED), NULL);
    conclude_answered(call_state_of_frame(transfer->rts));
}

static void receive_reply(struct call_state *state, void *place, const struct message_sizes *sizes,
                          const void *inline_data)
{
    const struct verve_call *call = call_of(state);
    struct transfer *transfer = state->transfer;
    struct part *data = &transfer->parts[PART_OF_REPLY];
    struct part *body = &transfer->parts[PART_OF_REPLY + PART_BODY];
    transfer->has_reply = state->progress.promised = true;
    part_stop(&transfer->parts[PART_DATA]);
    part_stop(&transfer->parts[PART_BODY]);
    transfer_expect(transfer, PART_OF_REPLY, sizes);
    iov_iter_of_buffer(&data->memory, place, data->size);
    iov_iter_borrow(&body->memory, call->response_body, call->response_body_count);
    data->state = body->state = PART_DONE;
    if (inline_data)
        memcpy(place, inline_data, data->size);
    else
        part_receive(data, conclude_if_whole);
    if (body->size)
        part_receive(body, conclude_if_whole);
    conclude_if_whole(data);
}

/* Lets the application choose a place for a body that has none. Returns whether the call goes on.
 */
static bool ask_for_place(struct call_state *state, const struct message_sizes *sizes,
                          const void *data)
{
    struct verve_call *call = call_of(state);
    const struct call_context *context = state->connection->table.context;
    if (!context->placer ||
        sizes->size[PART_BODY] <= iov_total(call->response_body, call->response_body_count))
        return true;
    call->reply = data;
    call->reply_len = sizes->size[PART_DATA];
    call->reply_body_len = sizes->size[PART_BODY];
    context->placer(call, context->placer_arg);
    if (!iov_is_valid(call->response_body, call->response_body_count) ||
        bulk_check_memory(&state->connection->bulk, true, call->response_body,
                          call->response_body_count) ||
        (context->check_destination && context->check_destination(state->connection, call)))
        call->response_body_count = 0;
    return state->progress.phase == CALL_ACTIVE;
}

bool call_on_reply_rts(struct connection *connection, const struct frame_header *frame)
{
    const void *inline_data;
    const struct message_sizes *sizes = transfer_read_rts(frame, &inline_data);
    if (!sizes ||
        (uint64_t)sizes->size[PART_DATA] + sizes->size[PART_BODY] > connection->max_message)
        return false;
    bulk_expect(&connection->bulk); /* the server takes our acknowledgement for that */
    if (!connection->path.local)
        acks_hasten(&connection->path);
    struct call_state *state = answered_call(connection, frame);
    if (!state || (state->transfer && state->transfer->has_reply) ||
        !ask_for_place(state, sizes, inline_data))
        return true;

    void *place = NULL;
    if (call_transfer(state))
        place = place_reply(state, sizes->size[PART_DATA], sizes->size[PART_BODY]);
    else
        call_set_result(call_of(state), -ENOMEM, true);
    if (place) {
        receive_reply(state, place, sizes, inline_data);
    } else {
        call_leave_slot(state, false);
        call_conclude(state);
    }
    return true;
}
