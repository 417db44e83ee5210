#include "transport/request.h"

#include "base/error.h"
#include "transport/reassembly.h"

#include <errno.h>

static void send_outcome(struct session *session, const struct frame *about, enum outcome outcome)
{
    notice_send(session,
                (struct frame){.type = FRAME_REPLY,
                               .slot = about->slot,
                               .sequence = about->sequence,
                               .value = outcome},
                NULL);
}

/* A slot's next call shows that the client has the reply to its last. */
static bool claim_slot(struct session *session, const struct frame *frame)
{
    struct slot *slot = &session->slots[frame->slot];
    struct verve_request *last = slot->owner;
    if (serial_diff(frame->sequence, slot->sequence) <= 0) {
        session_count_drop(session, VERVE_DROPS_DUPLICATE);
        return false;
    }
    if (frame->sequence != slot->sequence + 1 ||
        (last && (request_state(last) != REQUEST_REPLYING || !last->item.sent_at))) {
        session_count_drop(session, VERVE_DROPS_MALFORMED);
        return false;
    }
    if (last)
        request_retire(last);
    slot->sequence++;
    return true;
}

static ALWAYS_INLINE void begin(struct verve_request *request, const struct frame *frame,
                                uint32_t len, int64_t now)
{
    request->item.frame = *frame;
    request->data = frame + 1;
    request->len = len;
    request->timeout = frame->value;
    request->arrived_at = now;
    request_set_state(request, REQUEST_PLAIN);
}

struct verve_request *request_admit(struct session *session, const struct frame *frame)
{
    struct engine *engine = session->engine;
    if (list_linked(&session->broken) || !claim_slot(session, frame))
        return NULL;
    if (frame->code >= engine->served_methods ||
        engine->methods[frame->code].handler == request_unhandled) {
        send_outcome(session, frame, engine->draining ? OUTCOME_DRAINING : OUTCOME_NO_METHOD);
        return NULL;
    }
    struct verve_request *request = pool_get(&engine->requests, sizeof(*request));
    if (!request) {
        send_outcome(session, frame, OUTCOME_NO_MEMORY);
        return NULL;
    }
    session->slots[frame->slot].owner = request;
    request->session = session;
    begin(request, frame, frame->len, engine->now);
    return request;
}

void request_dispatch(struct verve_request *request, uint16_t method)
{
    const struct method *entry = &request->session->engine->methods[method];
    session_count(request->session, VERVE_REQUESTS, 1);
    entry->handler(request, request->data, request->len, entry->arg);
}

void request_unhandled(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    request_refuse(request, OUTCOME_NO_METHOD);
}

static NOINLINE void on_frame_slowly(struct session *session, const struct frame *frame)
{
    struct verve_request *request = request_admit(session, frame);
    if (request && frame->len > session->max_message)
        request_refuse(request, OUTCOME_TOO_LARGE);
    else if (request)
        request_dispatch(request, frame->code);
}

/* The request for a slot's next call, if that takes no work: the last one, if all that is left of
 * it is a plain reply, which the client evidently has; else one from the pool. */
static ALWAYS_INLINE struct verve_request *take_plainly(struct engine *engine,
                                                        struct session *session, struct slot *slot)
{
    struct verve_request *last = slot->owner;
    if (!last) {
        struct verve_request *request = pool_reuse(&engine->requests);
        if (likely(request))
            request->session = session;
        return slot->owner = request;
    }
    if (unlikely(request_state(last) != REQUEST_REPLYING || last->item.kind != ITEM_PLAIN_REPLY ||
                 !last->item.sent_at))
        return NULL;
    item_unlink(session, &last->item);
    last->item.link.prev = NULL;
    return last;
}

void request_on_frame(struct engine *engine, struct session *session, const struct frame *frame)
{
    struct slot *slot = &session->slots[frame->slot];
    uint32_t sequence = slot->sequence + 1;
    uint32_t method = frame->code;
    uint32_t len = frame->len;
    struct verve_request *request = NULL;
    if (likely(frame->sequence == sequence && method < engine->served_methods &&
               len < session->plain_below))
        request = take_plainly(engine, session, slot);
    if (unlikely(!request)) {
        on_frame_slowly(session, frame);
        return;
    }
    const struct method *entry = &engine->methods[method];
    slot->sequence = sequence;
    begin(request, frame, len, engine->now);
    session_count(session, VERVE_REQUESTS, 1);
    entry->handler(request, frame + 1, len, entry->arg);
}

static void hold_session(struct verve_request *request)
{
    request_complicate(request);
    if (!request->holds_session)
        session_hold(request->session);
    request->holds_session = true;
}

struct transfer *request_transfer(struct verve_request *request)
{
    hold_session(request);
    if (!request->transfer)
        request->transfer = transfer_new(request->session, &request->item);
    return request->transfer;
}

bool request_hold(struct verve_request *request, size_t len)
{
    struct engine *engine = request->session->engine;
    request_complicate(request);
    if (!buffer_get(&engine->buffers, &request->held, len))
        return false;
    counter_add(&engine->counters, VERVE_BUFFER_BYTES, len);
    return true;
}

void request_trim(struct verve_request *request)
{
    struct engine *engine = request->session->engine;
    enum request_state state = request_state(request);
    if (!request->held.data || request->pins || (state == REQUEST_HANDLING && request->kept) ||
        (state != REQUEST_HANDLING && state != REQUEST_RETIRED && request->reply_is_held))
        return;
    counter_add(&engine->counters, VERVE_BUFFER_BYTES, -(uint64_t)request->held.len);
    buffer_put(&engine->buffers, &request->held);
    reassembly_note_room(engine);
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

static void free_if_unused(struct verve_request *request)
{
    struct session *session = request->session;
    request_trim(request);
    if (request->pins || request_state(request) != REQUEST_RETIRED)
        return;
    bool holds_session = request->holds_session;
    buffer_put(&session->engine->buffers, &request->reply);
    buffer_put(&session->engine->buffers, &request->unused_slot);
    memset(&request->transfer, 0, sizeof(*request) - offsetof(struct verve_request, transfer));
    pool_put(&session->engine->requests, request);
    if (holds_session)
        session_release(session);
}

void request_pin(struct verve_request *request)
{
    hold_session(request);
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
    struct session *session = request->session;
    if (request->detached.next)
        list_unlink(&request->detached);
    else
        session->slots[request->item.frame.slot].owner = NULL;
    item_withdraw(session, &request->item);
    request_set_state(request, request->transfer ? REQUEST_RETIRING : REQUEST_RETIRED);
    if (!request->transfer) {
        free_if_unused(request);
        return;
    }
    reassembly_leave(request->transfer);
    transfer_settle(request->transfer, finish_retiring);
}

void request_refuse(struct verve_request *request, enum outcome outcome)
{
    if (!request->detached.next)
        send_outcome(request->session, &request->item.frame, outcome);
    request_retire(request);
}

void request_check_delivered(struct verve_request *request)
{
    const struct transfer *transfer = request->transfer;
    if (item_is_listed(&request->item) ||
        (transfer && (transfer->parts[PART_OF_REPLY].state == PART_MOVING ||
                      transfer->parts[PART_OF_REPLY + PART_BODY].state == PART_MOVING)))
        return;
    request_retire(request);
}

bool request_on_finished(struct session *session, const struct frame *frame)
{
    const struct part *part = part_of_frame(session, frame);
    if (part && request_state(request_of(part->transfer)) == REQUEST_REPLYING)
        request_retire(request_of(part->transfer));
    return true;
}

static bool is_the_applications(const struct verve_request *request)
{
    return request_state(request) == REQUEST_PLAIN || request_state(request) == REQUEST_HANDLING;
}

static void mark_cancelled(struct verve_request *request, int status)
{
    hold_session(request);
    request->cancel_status = status;
    atomic_store_explicit(&request->cancelled, true, memory_order_relaxed);
    if (request->transfer && request->transfer->parts[PART_BODY].state == PART_MOVING)
        request_end_body(request->transfer, status);
}

bool request_on_cancel(struct session *session, const struct frame *frame)
{
    const struct slot *slot = &session->slots[frame->slot];
    if (frame->sequence != slot->sequence && !claim_slot(session, frame))
        return true;
    struct verve_request *request = slot->owner;
    if (!request)
        send_outcome(session, frame, OUTCOME_CANCELLED);
    else if (is_the_applications(request))
        mark_cancelled(request, -ECANCELED);
    else if (request->item.frame.type != FRAME_REPLY) /* which would free the slot by itself */
        request_refuse(request, OUTCOME_CANCELLED);
    return true;
}

bool request_is_busy(const struct verve_request *request)
{
    return request_state(request) != REQUEST_REPLYING || request->item.frame.type != FRAME_REPLY;
}

void requests_detach_all(struct session *session)
{
    for (uint32_t i = 0; i < session->slot_count; i++) {
        struct verve_request *request = session->slots[i].owner;
        if (request && is_the_applications(request)) {
            mark_cancelled(request, session->error);
            list_append(&session->detached, &request->detached);
        } else if (request) {
            request_retire(request);
        }
    }
}

void requests_abandon_detached(struct session *session)
{
    session_hold(session);
    list_for_each (node, &session->detached)
        request_retire(container_of(node, struct verve_request, detached));
    session_release(session);
}
