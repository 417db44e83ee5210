#include "transport/call/call_recovery.h"

#include "transport/call/submit.h"
#include "transport/packet/recovery.h"

/* NULL unless the slot has an untracked call whose frame has gone. */
static struct call_state *unanswered_call(const struct connection *connection, uint32_t index)
{
    struct call_state *state = slot_call(&connection->table.slots[index]);
    bool has_gone = state && (state->frame.state == FRAME_SENT || state->frame.state == FRAME_IDLE);
    return has_gone && call_is_untracked(state) ? state : NULL;
}

static void query(struct call_state *state)
{
    state->frame.header = frame_about(&state->frame.header, FRAME_QUERY);
    frame_queue_with(&state->connection->path, &state->frame, NULL);
}

static void retransmit(struct call_state *state)
{
    path_count(&state->connection->path, VERVE_RETRANSMITS, 1);
    call_resend(state);
}

/* A short request costs no more than a query, and saves a round trip if it was lost. */
static bool is_its_own_probe(const struct call_state *state)
{
    const struct frame *frame = &state->frame;
    return frame->header.type == FRAME_REQUEST && frame->header.len <= SHORT_PAYLOAD &&
           serial_diff(frame->number, state->connection->path.peer_ack) > 0;
}

bool calls_probe(struct connection *connection)
{
    bool any = false;
    for (uint32_t i = 0; i < connection->table.call_slots; i++) {
        struct call_state *state = unanswered_call(connection, i);
        if (!state || !state->progress.late)
            continue;
        state->progress.late = false;
        any = true;
        if (is_its_own_probe(state))
            call_resend(state);
        else
            query(state);
    }
    return any;
}

void calls_on_move(struct connection *connection)
{
    for (uint32_t i = 0; i < connection->table.call_slots; i++) {
        struct call_state *state = unanswered_call(connection, i);
        if (state) {
            state->progress.late = true;
            state->progress.backoff = 0;
        }
    }
    calls_probe(connection);
}

void calls_recover(struct connection *connection, const struct packet_header *header,
                   bool ours_lost, bool gap)
{
    for (uint32_t i = 0; i < connection->table.call_slots; i++) {
        struct call_state *state = unanswered_call(connection, i);
        if (!state || serial_diff(state->frame.number, header->ack) > 0)
            continue;
        bool is_missing = recovery_is_missing(header, state->frame.number);
        if (is_missing && ours_lost && state->frame.header.type == FRAME_REQUEST)
            retransmit(state);
        else if (is_missing ? ours_lost : gap)
            query(state);
    }
}

void call_on_query_answer(struct connection *connection, const struct frame_header *frame)
{
    const struct slot *slot = &connection->table.slots[frame->slot];
    if (frame->sequence != slot->sequence || !slot_call(slot))
        return;
    struct call_state *state = slot_call(slot);
    if (frame->type == FRAME_WORKING) {
        state->progress.promised = true;
        state->progress.whereabouts = WHERE_AT_SERVER + MIN(frame->code, PLACE_WORKER_QUEUE);
    } else if (unanswered_call(connection, frame->slot) &&
               state->frame.header.type == FRAME_QUERY) {
        retransmit(state);
    }
}
