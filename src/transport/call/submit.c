#include "transport/call/submit.h"

#include "base/error.h"

#include <errno.h>

#define OVERLOAD_MEMORY SECOND

/* The links get ready for so many more calls at a time, with a reply and a status for each. */
#define CALLS_STEP       32
#define PACKETS_PER_CALL 2

/* Returns 0, so that submission can end with a jump here. */
static NOINLINE int hasten_tick(struct call_context *context, uint64_t timeout)
{
    struct scheduler *scheduler = context->scheduler;
    context->tick_period = timeout;
    context->tick_at = MIN(context->tick_at, scheduler->now + (int64_t)timeout);
    scheduler->wake_at = MIN(scheduler->wake_at, context->tick_at);
    return 0;
}

/* Most calls complete before the next tick, and so never pay for a timer. */
static ALWAYS_INLINE int watch(struct connection *connection, struct call_state *state,
                               int64_t timeout)
{
    struct call_context *context = connection->table.context;
    state->timer.at = connection->path.scheduler->now;
    list_append(&context->recent, &state->timer.link);
    if (unlikely((uint64_t)timeout < context->tick_period))
        return hasten_tick(context, (uint64_t)timeout);
    return 0;
}

/* Only calls bring packets to a client, so its rings stay as small as its calls are few. */
static void expect_more_replies(struct call_context *context)
{
    context->spare_calls += CALLS_STEP;
    scheduler_expect_replies(context->scheduler, PACKETS_PER_CALL * CALLS_STEP);
}

static NOINLINE int watch_and_expect_more(struct connection *connection, struct call_state *state,
                                          int64_t timeout)
{
    expect_more_replies(connection->table.context);
    return watch(connection, state, timeout);
}

static ALWAYS_INLINE void describe_request(struct verve_call *call, uint16_t slot,
                                           uint32_t sequence, size_t len, uint32_t timeout)
{
    struct frame *frame = &call_state(call)->frame;
    frame->header.subject = frame_subject(FRAME_REQUEST, slot, sequence);
    frame->header.detail = frame_detail(len, call->method, timeout);
    frame->payload = call->request;
}

/* `len` is what goes in its frame. */
static ALWAYS_INLINE void take_slot(struct connection *connection, struct verve_call *call,
                                    size_t len, uint32_t timeout)
{
    struct frame *frame = &call_state(call)->frame;
    uint32_t index = connection->table.free_slot;
    struct slot *slot = &connection->table.slots[index];
    connection->table.free_slot = slot->next_free;
    slot->owner = call;
    describe_request(call, (uint16_t)index, ++slot->sequence, len, timeout);
    frame_reset(frame);
    frame_enqueue(&connection->path, frame);
}

static void on_request_acked(struct path_state *path, struct frame *frame)
{
    (void)path;
    frame->ops = NULL;
}

static void on_request_lost(struct path_state *path, struct frame *frame)
{
    frame->header.value = call_timeout_to_wire(call_state_of_frame(frame));
    frame_resend(path, frame);
}

static const struct frame_ops request_ops = {on_request_acked, on_request_lost};

void call_resend(struct call_state *state)
{
    struct verve_call *call = call_of(state);
    describe_request(call, state->frame.header.slot, state->frame.header.sequence,
                     call->request_len, call_timeout_to_wire(state));
    frame_queue_with(&state->connection->path, &state->frame,
                     call->request_len > SHORT_PAYLOAD ? &request_ops : NULL);
}

static bool send_in_parts(struct connection *connection, struct verve_call *call)
{
    struct call_state *state = call_state(call);
    struct transfer *transfer = state->transfer = transfer_new(&connection->bulk, &state->frame);
    if (!transfer)
        return false;
    state->progress.promised = true;
    state->frame.ops = &request_ops;
    if (call->flags & CALL_TRACED)
        transfer->trace = &container_of(call, struct traced_call, call)->trace;
    path_schedule(&connection->path);
    iov_iter_of_buffer(&transfer->parts[PART_DATA].memory, call->request, call->request_len);
    iov_iter_borrow(&transfer->parts[PART_BODY].memory, call->body, call->body_count);
    return transfer_send(transfer, PART_DATA, NULL);
}

static void start(struct connection *connection, struct call_state *state)
{
    struct verve_call *call = call_of(state);
    state->progress.phase = CALL_ACTIVE;
    take_slot(connection, call, MIN(call->request_len, connection->path.max_payload),
              call_timeout_to_wire(state));
    if (--connection->table.context->spare_calls < 0)
        expect_more_replies(connection->table.context);
    if ((call->body_count || call->flags & CALL_TRACED ||
         call->request_len > connection->path.max_payload) &&
        !send_in_parts(connection, call))
        call_end(state, -ENOMEM);
}

static bool is_too_large(const struct connection *connection, const struct verve_call *call)
{
    return call->request_len > connection->max_message ||
           iov_total(call->body, call->body_count) > connection->max_message - call->request_len;
}

static int check_memory(const struct connection *connection, const struct verve_call *call)
{
    const struct bulk *bulk = &connection->bulk;
    bool is_up = path_is_up(&connection->path) && !connection->path.error;
    int error = call->body_count ? bulk_check_memory(bulk, is_up, call->body, call->body_count) : 0;
    return error || !call->response_body_count
               ? error
               : bulk_check_memory(bulk, is_up, call->response_body, call->response_body_count);
}

void calls_note_overload(struct connection *connection)
{
    connection->overloaded_until = connection->path.scheduler->now + OVERLOAD_MEMORY;
}

/* Once calls time out behind the queue, its oldest would each use a slot only to time out too. */
static bool is_too_late(struct connection *connection, struct call_state *state)
{
    int64_t now = connection->path.scheduler->now;
    if (now >= connection->overloaded_until || !state->progress.has_deadline ||
        state->deadline == NEVER || connection->table.waiting_count == 1)
        return false;
    int64_t timeout = call_timeout(connection, call_of(state));
    return state->deadline - now < MIN(2 * connection->turn_time + timeout / 8, timeout / 4 * 3);
}

static void count_start(struct connection *connection)
{
    int64_t now = connection->path.scheduler->now;
    if (++connection->turn_starts < connection->table.slot_limit)
        return;
    connection->turn_time = now - connection->turn_began;
    connection->turn_began = now;
    connection->turn_starts = 0;
}

static void join_queue(struct connection *connection, struct call_state *state)
{
    if (!connection->table.waiting_count++) {
        connection->turn_began = connection->path.scheduler->now;
        connection->turn_starts = 0;
    }
    state->connection = connection;
    state->progress.phase = CALL_WAITING;
    state->progress.outlasts_path = connection->path.error;
    list_append(&connection->waiting, &state->frame.link);
}

static int64_t time_left(const struct call_state *state)
{
    return MAX(state->deadline - state->connection->path.scheduler->now, 0);
}

NOINLINE void calls_start(struct connection *connection)
{
    while (connection->table.waiting_count && slots_any_free(&connection->table) &&
           !connection->path.error) {
        struct call_state *state = call_state_of_frame(frame_of(connection->waiting.next));
        int error = is_too_large(connection, call_of(state))
                        ? -EMSGSIZE
                        : check_memory(connection, call_of(state));
        if (!error && connection->table.free_slot == NO_SLOT)
            error = slots_grow(&connection->table);
        if (error) {
            call_end(state, error);
            continue;
        }
        if (is_too_late(connection, state)) {
            calls_note_overload(connection);
            call_end(state, -EBUSY);
            continue;
        }
        list_unlink(&state->frame.link);
        connection->table.waiting_count--;
        count_start(connection);
        if (state->progress.has_deadline) { /* its timer is set for that alone */
            list_unlink(&state->timer.link);
            watch(connection, state, time_left(state));
        }
        start(connection, state);
    }
}

void calls_move(struct connection *from, struct connection *to)
{
    list_for_each (node, &from->waiting) {
        list_unlink(node);
        join_queue(to, call_state_of_frame(frame_of(node)));
    }
    from->table.waiting_count = 0;
    calls_start(to);
}

bool call_retry(struct verve_call *call)
{
    struct call_state *state = call_state(call);
    struct connection *connection =
        state->connection->forward ? state->connection->forward : state->connection;
    if (connection->closed || call_is_cancelling(call)) {
        call->status = -ECANCELED;
        return false;
    }
    state->progress = (struct call_progress){.phase = CALL_WAITING, .has_deadline = true};
    join_queue(connection, state);
    watch(connection, state, time_left(state));
    calls_start(connection);
    return true;
}

void call_abort(struct verve_call *call, int status)
{
    call_end(call_state(call), status);
    calls_start(call_state(call)->connection);
}

bool call_cancel(struct verve_call *call)
{
    struct call_progress *progress = &call_state(call)->progress;
    if (progress->phase == CALL_WAITING || progress->phase == CALL_ACTIVE) {
        call_abort(call, -ECANCELED);
        return true;
    }
    if (progress->phase != CALL_CONCLUDED || !progress->to_retry)
        return false;
    progress->to_retry = false;
    call->status = -ECANCELED;
    return true;
}

int call_check_struct(struct verve_call *call)
{
    if (!call_is_idle(call))
        return call_check_idle(call);
    if (!call->done)
        return fail(-EINVAL, "the call has no `done` callback; set one, or use verve_invoke");
    if (call->flags & ~CALL_PUBLIC_FLAGS)
        return fail(-EINVAL, "unknown call flags 0x%x", call->flags);
    if (!iov_is_valid(call->body, call->body_count) ||
        !iov_is_valid(call->response_body, call->response_body_count))
        return fail(-EINVAL, "the call's body or response_body has a bad count or no array");
    return 0;
}

int call_check(const struct connection *connection, const struct verve_call *call)
{
    const struct call_table *table = &connection->table;
    const char *name = connection->path.name;
    if (!table->is_client)
        return fail(-EINVAL, "calls go only on a session from verve_connect, not an accepted one");
    if (connection->closed)
        return fail(-ENOTCONN, "the session with %s has been closed", name);
    if (is_too_large(connection, call))
        return fail(-EMSGSIZE,
                    "a request of %zu bytes with a body of %zu is above the session's max_message "
                    "of %u; raise it at both ends",
                    call->request_len, iov_total(call->body, call->body_count),
                    connection->max_message);
    if (call->flags & VERVE_CALL_FAIL_FAST && connection->path.error) {
        path_explain(&connection->path);
        return fail(-ENOTCONN, "the session is down: %s", verve_errmsg());
    }
    if (calls_are_full(connection))
        return fail(-ENOBUFS, "%u calls already wait for %s, which is the limit max_queued",
                    table->waiting_count, name);
    int error = check_memory(connection, call);
    bool has_place = call->response_body_count && table->context->check_destination;
    return has_place && !error ? table->context->check_destination(connection, call) : error;
}

/* Any call at all goes through the queue, if only for a moment. */
int call_queue(struct connection *connection, struct verve_call *call)
{
    struct call_state *state = call_state(call);
    if (connection->forward && !connection->closed)
        connection = connection->forward;
    int error = call_check(connection, call);
    if (error)
        return error;
    int64_t timeout = call_timeout(connection, call);
    state->connection = connection;
    release_fence();
    state->progress = (struct call_progress){.phase = CALL_WAITING};
    join_queue(connection, state);
    watch(connection, state, timeout);
    if (timeout < VERVE_FOREVER)
        call_end(state, -ETIMEDOUT);
    else
        calls_start(connection);
    return 0;
}

int call_route(struct connection *connection, struct verve_call *call, bool is_prepared)
{
    const struct call_context *context = connection->table.context;
    return is_prepared || connection->is_pool || context->server.observe
               ? context->manage(connection, call, is_prepared)
               : call_queue(connection, call);
}

NOINLINE int call_submit_slowly(struct connection *connection, struct verve_call *call)
{
    int error = call_check_struct(call);
    if (error)
        return error;
    __atomic_store_n(&call->cancelling, 0, __ATOMIC_RELAXED);
    return call_route(connection, call, call_state(call)->progress.phase == CALL_PREPARED);
}

_Static_assert(offsetof(struct verve_call, cancelling) ==
                   offsetof(struct verve_call, response_body_count) + sizeof(int32_t),
               "call_submit reads them as one");

HOT int call_submit(struct connection *connection, struct verve_call *call)
{
    struct call_state *state = call_state(call);
    int64_t timeout = call_timeout(connection, call);
    uint64_t extras;
    slots_prefetch(&connection->table);
    memcpy(&extras, (char *)call + offsetof(struct verve_call, response_body_count),
           sizeof(extras));
    extras |=
        (uint32_t)call->body_count | (call->flags & ~CALL_PUBLIC_FLAGS) | state->progress.phase;
    if (unlikely(extras || !call->done || connection->table.free_slot == NO_SLOT ||
                 call->request_len >= connection->path.small_below || !timeout_is_fine(timeout)))
        return call_submit_slowly(connection, call);
    state->connection = connection;
    release_fence(); /* another thread's verve_cancel follows it once there is a phase */
    state->progress = (struct call_progress){.phase = CALL_ACTIVE};
    take_slot(connection, call, call->request_len, fine_timeout_to_wire(timeout));
    if (unlikely(--connection->table.context->spare_calls < 0))
        return watch_and_expect_more(connection, state, timeout);
    return watch(connection, state, timeout);
}
