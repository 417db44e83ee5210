#include "transport/call.h"

#include "base/error.h"
#include "transport/deadlines.h"

#include <errno.h>

static ALWAYS_INLINE void take_slot(struct session *session, struct verve_call *call,
                                    uint32_t timeout)
{
    struct call_state *state = call_state(call);
    uint32_t index = session->free_slot;
    struct slot *slot = &session->slots[index];
    session->free_slot = slot->next_free;
    slot->owner = call;
    state->phase = CALL_ACTIVE;
    struct frame *frame = &state->item.frame;
    frame->type = FRAME_REQUEST;
    frame->part = 0;
    frame->slot = (uint16_t)index;
    frame->sequence = ++slot->sequence;
    frame->len = (uint16_t)call->request_len;
    frame->code = call->method;
    frame->value = timeout;
    state->item.payload = call->request;
    item_queue(session, &state->item, ITEM_CALL);
}

static ALWAYS_INLINE void free_slot(struct session *session, struct slot *slot, uint32_t index)
{
    slot->owner = NULL;
    slot->next_free = session->free_slot;
    session->free_slot = index;
}

static void set_result(struct verve_call *call, int status, bool may_have_run)
{
    call->status = status;
    call->code = 0;
    call->may_have_run = may_have_run;
    call->reply = NULL;
    call->reply_len = call->reply_body_len = 0;
}

static void complete(struct call_state *state)
{
    struct session *session = state->session;
    struct transfer *transfer = state->transfer;
    struct verve_call *call = call_of(state);
    session_count(session, VERVE_CALLS, 1);
    if (call->status) {
        session_count(session, VERVE_CALLS_FAILED, 1);
        call_explain(session, call);
    }
    state->transfer = NULL;
    state->session_failed = false;
    state->phase = CALL_IDLE;
    call->done(call);
    transfer_free(transfer);
    session_release(session);
}

static struct call_state *state_of(struct transfer *transfer)
{
    return container_of(transfer->head, struct call_state, item);
}

static void complete_settled(struct transfer *transfer)
{
    complete(state_of(transfer));
}

/* The call has its result and no slot. */
static void conclude(struct call_state *state)
{
    struct engine *engine = state->session->engine;
    state->phase = CALL_CONCLUDED;
    session_hold(state->session);
    if (state->transfer) {
        transfer_settle(state->transfer, complete_settled);
    } else {
        list_append(&engine->finished, &state->item.link);
        engine_want_chores(engine);
    }
}

void calls_complete_finished(struct engine *engine)
{
    struct list turn;
    list_init(&turn);
    list_splice(&turn, &engine->finished);
    while (!list_empty(&turn)) {
        struct call_state *state = container_of(turn.next, struct call_state, item.link);
        list_unlink(&state->item.link);
        engine->work++;
        complete(state);
    }
}

/* Leaves the slot free if the server has never heard of the call. */
static void leave_slot(struct session *session, struct call_state *state)
{
    const struct frame *frame = &state->item.frame;
    struct slot *slot = &session->slots[frame->slot];
    item_withdraw(session, &state->item);
    if (!state->item.sent_at) {
        slot->sequence--;
        free_slot(session, slot, frame->slot);
        return;
    }
    slot->owner = SLOT_ABANDONED;
    if (!state->session_failed)
        notice_send(
            session,
            (struct frame){.type = FRAME_CANCEL, .slot = frame->slot, .sequence = frame->sequence},
            NULL);
}

static void abort_quietly(struct verve_call *call, int status)
{
    struct call_state *state = call_state(call);
    struct session *session = state->session;
    bool may_have_run = false;
    if (state->phase == CALL_WAITING) {
        list_unlink(&state->item.link);
        session->waiting_count--;
    } else {
        may_have_run = state->item.sent_at && (!state->transfer || state->transfer->has_reply ||
                                               state->transfer->parts[PART_DATA].all_sent);
        leave_slot(session, state);
    }
    set_result(call, status, may_have_run);
    conclude(state);
}

void call_abort(struct verve_call *call, int status)
{
    abort_quietly(call, status);
    calls_start(call_state(call)->session);
}

static void fail_with_session(struct session *session, struct verve_call *call)
{
    call_state(call)->session_failed = true;
    abort_quietly(call, session->error);
}

void calls_fail_all(struct session *session)
{
    for (uint32_t i = 0; i < session->slot_count; i++) {
        void *owner = session->slots[i].owner;
        if (owner && owner != SLOT_ABANDONED)
            fail_with_session(session, owner);
    }
    list_for_each (node, &session->waiting)
        fail_with_session(session, call_of(container_of(node, struct call_state, item.link)));
}

void calls_fail_impatient(struct session *session)
{
    list_for_each (node, &session->waiting) {
        struct verve_call *call = call_of(container_of(node, struct call_state, item.link));
        if (call->flags & VERVE_CALL_FAIL_FAST) {
            call_state(call)->session_failed = true;
            abort_quietly(call, -ENOTCONN);
        }
    }
}

static bool is_too_large(const struct session *session, const struct verve_call *call)
{
    return call->request_len > session->max_message ||
           iov_total(call->body, call->body_count) > session->max_message - call->request_len;
}

static bool send_in_parts(struct session *session, struct verve_call *call)
{
    struct call_state *state = call_state(call);
    state->transfer = transfer_new(session, &state->item);
    if (!state->transfer)
        return false;
    spans_of_buffer(&state->transfer->parts[PART_DATA].memory, call->request, call->request_len);
    spans_borrow(&state->transfer->parts[PART_BODY].memory, call->body, call->body_count);
    return transfer_send(state->transfer, PART_DATA);
}

static void start(struct session *session, struct verve_call *call)
{
    take_slot(session, call, deadline_to_wire(session, call_state(call)));
    if ((call->body_count || call->request_len > session->max_payload) &&
        !send_in_parts(session, call))
        abort_quietly(call, -ENOMEM);
}

NOINLINE void calls_start(struct session *session)
{
    while (session->free_slot != NO_SLOT && !list_empty(&session->waiting)) {
        struct call_state *state =
            container_of(session->waiting.next, struct call_state, item.link);
        if (is_too_large(session, call_of(state))) {
            abort_quietly(call_of(state), -EMSGSIZE);
            continue;
        }
        list_unlink(&state->item.link);
        session->waiting_count--;
        start(session, call_of(state));
    }
}

static int check_call(const struct session *session, struct verve_call *call)
{
    if (!session->client)
        return fail(-EINVAL, "calls go only on a session from verve_connect, not an accepted one");
    if (call_state(call)->phase != CALL_IDLE)
        return fail(-EBUSY, "this verve_call is still in flight, or was not zeroed before use");
    if (session->closed)
        return fail(-ENOTCONN, "the session with %s has been closed", session->name);
    if (!call->done)
        return fail(-EINVAL, "the call has no `done` callback; set one, or use verve_invoke");
    if (call->flags & ~VERVE_CALL_FAIL_FAST)
        return fail(-EINVAL, "unknown call flags 0x%x", call->flags);
    if (!iov_is_valid(call->body, call->body_count) ||
        !iov_is_valid(call->response_body, call->response_body_count))
        return fail(-EINVAL, "the call's body or response_body has a bad count or no array");
    if (is_too_large(session, call))
        return fail(-EMSGSIZE,
                    "a request of %zu bytes with a body of %zu is above the session's max_message "
                    "of %u; raise it at both ends",
                    call->request_len, iov_total(call->body, call->body_count),
                    session->max_message);
    if (call->flags & VERVE_CALL_FAIL_FAST && session->error) {
        session_explain(session);
        return fail(-ENOTCONN, "the session is down: %s", verve_errmsg());
    }
    if (session->free_slot == NO_SLOT && session->waiting_count >= session->max_queued)
        return fail(-ENOBUFS, "%u calls already wait for %s, which is the limit max_queued",
                    session->waiting_count, session->name);
    return 0;
}

static NOINLINE int submit_slowly(struct session *session, struct verve_call *call)
{
    struct call_state *state = call_state(call);
    int error = check_call(session, call);
    if (error)
        return error;
    state->session = session;
    state->deadline = 0;
    deadlines_note_timeout(session, call_timeout(session, call));
    if (session->free_slot != NO_SLOT) {
        start(session, call);
        return 0;
    }
    state->phase = CALL_WAITING;
    list_append(&session->waiting, &state->item.link);
    session->waiting_count++;
    deadlines_start_soon(session);
    return 0;
}

int call_submit(struct session *session, struct verve_call *call)
{
    struct call_state *state = call_state(call);
    uint64_t extras = (uint64_t)call->timeout_ns | (uint32_t)call->body_count |
                      (uint32_t)call->response_body_count | call->flags | state->phase;
    if (unlikely(extras || !call->done || session->free_slot == NO_SLOT ||
                 call->request_len >= session->plain_below))
        return submit_slowly(session, call);
    state->session = session;
    state->deadline = 0;
    take_slot(session, call, session->default_timeout_wire);
    return 0;
}

/* The live call that a reply or its head answers, no longer in session->items; or NULL. */
static struct verve_call *answered_call(struct session *session, const struct frame *frame)
{
    const struct slot *slot = &session->slots[frame->slot];
    if (frame->sequence != slot->sequence || !slot->owner || slot->owner == SLOT_ABANDONED ||
        !call_state(slot->owner)->item.sent_at) {
        session_count_drop(session, VERVE_DROPS_DUPLICATE);
        return NULL;
    }
    item_withdraw(session, &call_state(slot->owner)->item);
    return slot->owner;
}

/* Sets call->reply to where `len` bytes of the reply's data go, and the call's status. */
static void *place_reply(struct verve_call *call, size_t len, size_t body_len)
{
    struct call_state *state = call_state(call);
    void *place = call->response;
    set_result(call, 0, true);
    call->reply_len = len;
    call->reply_body_len = body_len;
    if ((place && len > call->response_size) ||
        body_len > iov_total(call->response_body, call->response_body_count)) {
        call->status = -EOVERFLOW;
        return NULL;
    }
    if (!place) {
        if (!state->transfer)
            state->transfer = transfer_new(state->session, &state->item);
        if (state->transfer && !state->transfer->has_reply &&
            buffer_get(&state->session->engine->buffers, &state->transfer->reply, len))
            place = state->transfer->reply.data;
        else
            call->status = -ENOMEM;
    }
    call->reply = place;
    return place;
}

static void conclude_answered(struct session *session, struct verve_call *call)
{
    uint32_t index = call_state(call)->item.frame.slot;
    free_slot(session, &session->slots[index], index);
    conclude(call_state(call));
    calls_start(session);
}

static NOINLINE void on_reply_slowly(struct session *session, const struct frame *frame)
{
    struct slot *slot = &session->slots[frame->slot];
    if (frame->sequence == slot->sequence && slot->owner == SLOT_ABANDONED) {
        free_slot(session, slot, frame->slot);
        calls_start(session);
        return;
    }
    struct verve_call *call = answered_call(session, frame);
    if (!call)
        return;
    if (frame->value == OUTCOME_OK) {
        void *place = place_reply(call, frame->len, 0);
        if (place)
            memcpy(place, frame + 1, frame->len);
    } else {
        bool never_ran = frame->value >= OUTCOME_NO_METHOD && frame->value < OUTCOME_COUNT;
        set_result(call, outcome_status(frame->value), !never_ran);
        call->code = frame->code;
    }
    conclude_answered(session, call);
}

void call_on_reply(struct session *session, const struct frame *frame)
{
    struct slot *slot = &session->slots[frame->slot];
    struct verve_call *call = slot->owner;
    size_t len = frame->len;
    if (unlikely(frame->sequence != slot->sequence ||
                 (uintptr_t)call <= (uintptr_t)SLOT_ABANDONED || frame->value != OUTCOME_OK ||
                 call_state(call)->transfer || !call_state(call)->item.sent_at ||
                 (call->response && len > call->response_size))) {
        on_reply_slowly(session, frame);
        return;
    }
    if (item_is_listed(&call_state(call)->item))
        item_unlink(session, &call_state(call)->item);
    set_result(call, 0, true);
    call->reply_len = len;
    call->reply = frame + 1;
    if (call->response) {
        call->reply = call->response;
        copy_short(call->response, frame + 1, len);
    }
    call_state(call)->phase = CALL_IDLE;
    free_slot(session, slot, frame->slot);
    session_count(session, VERVE_CALLS, 1);
    if (unlikely(session->waiting_count))
        calls_start(session);
    call->done(call);
}

void call_check_reply(struct transfer *transfer)
{
    struct part *data = &transfer->parts[PART_OF_REPLY];
    struct part *body = &transfer->parts[PART_OF_REPLY + PART_BODY];
    if (data->state != PART_DONE || body->state != PART_DONE)
        return;
    if (data->used_bulk_qp || body->used_bulk_qp)
        notice_send(transfer->session, part_frame(data, FRAME_FINISHED), NULL);
    conclude_answered(transfer->session, call_of(state_of(transfer)));
}

static void receive_reply(struct verve_call *call, void *place, const struct message_sizes *sizes,
                          const void *inline_data)
{
    struct transfer *transfer = call_state(call)->transfer;
    struct part *data = &transfer->parts[PART_OF_REPLY];
    struct part *body = &transfer->parts[PART_OF_REPLY + PART_BODY];
    transfer->has_reply = true;
    part_stop(&transfer->parts[PART_DATA]);
    part_stop(&transfer->parts[PART_BODY]);
    transfer_expect(transfer, PART_OF_REPLY, sizes);
    spans_of_buffer(&data->memory, place, data->size);
    spans_borrow(&body->memory, call->response_body, call->response_body_count);
    data->state = body->state = PART_DONE;
    if (inline_data)
        memcpy(place, inline_data, data->size);
    else
        part_receive(data);
    if (body->size)
        part_receive(body);
    call_check_reply(transfer);
}

bool call_on_reply_head(struct session *session, const struct frame *frame)
{
    const void *inline_data;
    const struct message_sizes *sizes = transfer_read_head(frame, &inline_data);
    if (!sizes || (uint64_t)sizes->size[PART_DATA] + sizes->size[PART_BODY] > session->max_message)
        return false;
    struct verve_call *call = answered_call(session, frame);
    struct call_state *state = call ? call_state(call) : NULL;
    if (!call || (state->transfer && state->transfer->has_reply))
        return true;

    if (!state->transfer)
        state->transfer = transfer_new(session, &state->item);
    void *place = NULL;
    if (state->transfer)
        place = place_reply(call, sizes->size[PART_DATA], sizes->size[PART_BODY]);
    else
        set_result(call, -ENOMEM, true);
    if (place) {
        receive_reply(call, place, sizes, inline_data);
    } else {
        leave_slot(session, state);
        conclude(state);
    }
    return true;
}
