#include "transport/call/request.h"

#include "base/error.h"
#include "base/lines.h"
#include "transport/call/flows.h"

/* Requests are made several at a time, and each starts a cache line. */
struct request_slab {
    void *next; /* in server->request_slabs */
    struct verve_request requests[16];
};

static NOINLINE bool add_slab(struct server *server)
{
    struct request_slab *slab = calloc_lines(sizeof(*slab));
    if (!slab)
        return false;
    pool_put(&server->request_slabs, slab);
    for (size_t i = COUNT_OF(slab->requests); i--;)
        pool_put(&server->requests, &slab->requests[i]);
    return true;
}

struct verve_request *request_new(struct connection *connection)
{
    struct server *server = request_server_of(connection);
    if (!server->requests.free && !add_slab(server))
        return NULL;
    struct verve_request *request = pool_reuse(&server->requests);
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

void request_send_working(struct verve_request *request)
{
    struct frame_header working = frame_about(&request->frame.header, FRAME_WORKING);
    if (request->flow)
        working.code = request->flow->queue == &request_server(request)->worker_queue
                           ? PLACE_WORKER_QUEUE
                           : PLACE_LOOP_QUEUE;
    request_complicate(request);
    request->promised = true;
    control_frame_answer(&request->connection->path, working);
}

void request_hold_connection(struct verve_request *request)
{
    request_complicate(request);
    if (!request->holds_connection)
        connection_hold(request->connection);
    request->holds_connection = true;
}

NOINLINE void request_stamp(struct verve_request *request, struct scheduler *scheduler)
{
    scheduler_refresh(scheduler);
    if (!request_arrival(request))
        request_set_arrival(request, scheduler->now);
}

void request_watch_deadline(struct verve_request *request)
{
    request_complicate(request);
    request_stamp(request, request->connection->path.scheduler);
    if (!request->timeout || request->expiry.expire)
        return;
    request->expiry.expire = request_server(request)->expire_request;
    scheduler_start_timer(request->connection->path.scheduler, &request->expiry,
                          request_deadline(request));
}

struct transfer *request_transfer(struct verve_request *request)
{
    request_hold_connection(request);
    request_watch_deadline(request);
    if (!request->transfer)
        request->transfer = transfer_new(&request->connection->bulk, &request->frame);
    return request->transfer;
}

void request_count_memory(struct verve_request *request, enum memory_use use, int64_t bytes)
{
    struct call_context *context = request_context(request);
    struct server *server = &context->server;
    struct peer_share *share = request->connection->share;
    server->bytes[use] += (uint64_t)bytes;
    share->bytes[use] += (uint64_t)bytes;
    counter_add(&context->scheduler->counters, VERVE_BUFFER_BYTES, (uint64_t)bytes);
    if (bytes >= 0)
        return;
    if (use == FOR_REPLIES) {
        request_queue_wake(context, &server->inline_queue);
        request_queue_wake(context, &server->worker_queue);
    } else if (request->len > request->connection->path.max_payload) {
        server->progress_tick = share->progress_tick = server->stall_tick;
    }
    if (use == FOR_REQUESTS)
        requests_note_room(context);
}

bool request_hold(struct verve_request *request, size_t len)
{
    request_complicate(request);
    if (!buffer_get(request_context(request)->buffers, &request->held, len))
        return false;
    request_count_memory(request, FOR_REQUESTS, (int64_t)len);
    return true;
}

void requests_note_room(struct call_context *context)
{
    if (list_empty(&context->server.waiting_for_room))
        return;
    context->server.room_changed = true;
    scheduler_defer(context->scheduler);
}

void requests_watch_stalls(struct call_context *context)
{
    struct scheduler *scheduler = context->scheduler;
    if (!list_linked(&context->server.stall_timer.link))
        scheduler_start_timer(scheduler, &context->server.stall_timer,
                              scheduler->now + scheduler->peer_timeout / STALL_TICKS);
}

void request_trim(struct verve_request *request)
{
    struct call_context *context = request_context(request);
    enum request_state state = request_state(request);
    if (!request->held.data || request->pins || (state == REQUEST_HANDLING && request->kept) ||
        (state != REQUEST_HANDLING && state != REQUEST_RETIRED && request->reply_is_held))
        return;
    request_count_memory(request, FOR_REQUESTS, -(int64_t)request->held.len);
    buffer_put(context->buffers, &request->held);
}

bool request_hold_data(struct verve_request *request)
{
    if (request->held.data)
        return true;
    if (!request_hold(request, request->len))
        return false;
    request->data = memcpy(request->held.data, request->data, request->len);
    return true;
}

const void *request_keep(struct verve_request *request)
{
    if (!request_hold_data(request))
        return fail(NULL, "out of memory to keep a request of %u bytes", request->len);
    request->kept = true;
    return request->data;
}

void request_shrink_store(struct verve_request *request)
{
    struct call_context *context = request_context(request);
    context->server.stored_bytes -= request->grown_store.len;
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
    if (request->reply_bytes)
        request_count_memory(request, FOR_REPLIES, -(int64_t)request->reply_bytes);
    buffer_put(context->buffers, &request->reply);
    buffer_put(context->buffers, &request->unused_slot);
    memset(&request->transfer, 0, sizeof(*request) - offsetof(struct verve_request, transfer));
    pool_put(&context->server.requests, request);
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

void request_detach(struct verve_request *request)
{
    struct connection *connection = request->connection;
    connection->table.slots[request->frame.header.slot].owner = NULL;
    list_append(&connection->detached, &request->detached);
    connection->detached_count++;
    request_method(request)->abandoned++;
}

static void leave_lists(struct verve_request *request)
{
    struct connection *connection = request->connection;
    if (request->detached.next) {
        list_unlink(&request->detached);
        connection->detached_count--;
        request_method(request)->abandoned--;
    } else {
        connection->table.slots[request->frame.header.slot].owner = NULL;
    }
    if (request->expiry.expire)
        list_remove(&request->expiry.link);
    if (request->flow)
        flow_remove(request);
    else if (request->queued.next)
        list_remove(&request->queued);
}

/* `outcome` counts if it has had no reply. */
static void retire(struct verve_request *request, enum outcome outcome)
{
    struct connection *connection = request->connection;
    struct transfer *transfer = request->transfer;
    if (!request_has_reply(request))
        request_observe(request, outcome);
    leave_lists(request);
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

void request_retire(struct verve_request *request)
{
    retire(request, OUTCOME_CANCELLED);
}

void request_shed(struct verve_request *request, enum outcome outcome)
{
    counter_add(&request->connection->path.scheduler->counters, VERVE_REQUESTS_REFUSED, 1);
    request_refuse(request, outcome);
}

void request_refuse(struct verve_request *request, enum outcome outcome)
{
    if (!request->detached.next)
        request_send_outcome(request->connection, &request->frame.header, outcome);
    retire(request, outcome);
}
