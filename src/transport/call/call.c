#include "transport/call/call.h"

#include <errno.h>

uint32_t call_timeout_to_wire(struct call_state *state)
{
    if (!state->progress.has_deadline || state->deadline == NEVER)
        return timeout_to_wire(call_timeout(state->connection, call_of(state)));
    return timeout_to_wire(MAX(state->deadline - state->connection->path.scheduler->now, 0));
}

void call_fix_deadline(struct call_state *state)
{
    if (!state->progress.has_deadline)
        state->deadline = time_after(state->timer.at + LOOP_PAUSE,
                                     call_timeout(state->connection, call_of(state)));
    state->progress.has_deadline = true;
}

static void complete(struct call_state *state)
{
    struct connection *connection = state->connection;
    struct transfer *transfer = state->transfer;
    struct verve_call *call = call_of(state);
    state->transfer = NULL;
    if (state->progress.to_retry && connection->table.context->retry(call)) {
        transfer_free(transfer);
        connection_release(connection);
        return;
    }
    path_count(&connection->path, VERVE_CALLS, 1);
    if (call->status) {
        path_count(&connection->path, VERVE_CALLS_FAILED, 1);
        call_explain(call);
    }
    state->progress.phase = CALL_IDLE;
    call->done(call);
    transfer_free(transfer);
    connection_release(connection);
}

static void complete_settled(struct transfer *transfer)
{
    complete(call_state_of_frame(transfer->rts));
}

void call_conclude(struct call_state *state)
{
    struct connection *connection = state->connection;
    state->progress.phase = CALL_CONCLUDED;
    list_unlink(&state->timer.link);
    connection_hold(connection);
    if (state->transfer) {
        transfer_settle(state->transfer, complete_settled);
    } else {
        list_append(&connection->table.context->finished, &state->frame.link);
        scheduler_defer(connection->path.scheduler);
    }
}

void calls_complete_finished(struct call_context *context)
{
    struct list due;
    list_init(&due);
    list_splice(&due, &context->finished);
    while (!list_empty(&due)) {
        struct frame *frame = frame_of(due.next);
        list_unlink(&frame->link);
        context->scheduler->work++;
        complete(call_state_of_frame(frame));
    }
}

void call_leave_slot(struct call_state *state, bool timed_out)
{
    struct connection *connection = state->connection;
    const struct frame_header *header = &state->frame.header;
    struct slot *slot = &connection->table.slots[header->slot];
    frame_withdraw(&connection->path, &state->frame);
    if (!frame_was_sent(&state->frame)) {
        slot->sequence--;
        slot_free(&connection->table, slot, header->slot);
        return;
    }
    slot->owner = SLOT_ABANDONED;
    struct frame_header cancel = frame_about(header, FRAME_CANCEL);
    cancel.code = timed_out;
    if (!state->progress.connection_failed)
        control_frame_send(&connection->path, cancel, NULL);
}

void call_end(struct call_state *state, int status)
{
    const struct transfer *transfer = state->transfer;
    bool may_have_run = false;
    if (state->progress.phase == CALL_WAITING) {
        list_unlink(&state->frame.link);
        state->connection->table.waiting_count--;
    } else {
        may_have_run = frame_was_sent(&state->frame) &&
                       (!transfer || transfer->has_reply || transfer->parts[PART_DATA].all_sent);
        call_leave_slot(state, status == -ETIMEDOUT);
    }
    call_set_result(call_of(state), status, may_have_run);
    call_conclude(state);
}

static void fail_with_connection(struct call_state *state, int status)
{
    state->progress.connection_failed = true;
    call_end(state, status);
}

void calls_fail_all(struct connection *connection)
{
    for (uint32_t i = 0; i < connection->table.call_slots; i++) {
        struct call_state *state = slot_call(&connection->table.slots[i]);
        if (state)
            fail_with_connection(state, connection->path.error);
    }
    bool has_next = path_is_up(&connection->path) && !connection->closed;
    list_for_each (node, &connection->waiting) {
        struct call_state *state = call_state_of_frame(frame_of(node));
        if (!has_next || !(connection->draining || state->progress.outlasts_path))
            fail_with_connection(state, connection->path.error);
    }
}

void calls_fail_impatient(struct connection *connection)
{
    list_for_each (node, &connection->waiting) {
        struct call_state *state = call_state_of_frame(frame_of(node));
        if (call_of(state)->flags & VERVE_CALL_FAIL_FAST)
            fail_with_connection(state, -ENOTCONN);
    }
}
