#include "transport/call/reply.h"

#include "base/error.h"
#include "transport/bulk/fragments.h"

#include <errno.h>

/* Bytes of grown stores in an endpoint, beyond which long replies are tracked instead of kept. */
#define STORED_LIMIT (64 * MIB)

#define FAILURE_TEXT_MAX 1024

/* Connections that are looked at for kept replies, each time that the limit is met. */
#define RECLAIM_STEP 4

static void retire_if_delivered(struct verve_request *request)
{
    const struct transfer *transfer = request->transfer;
    if (request->frame.state != FRAME_IDLE ||
        (transfer && (transfer->parts[PART_OF_REPLY].state == PART_MOVING ||
                      transfer->parts[PART_OF_REPLY + PART_BODY].state == PART_MOVING)))
        return;
    request_retire(request);
}

static void on_frame_acked(struct path_state *path, struct frame *frame)
{
    (void)path;
    if (frame->header.type == FRAME_REPLY_RTS)
        fragments_on_reply_rts_acked(request_of_frame(frame)->transfer);
    retire_if_delivered(request_of_frame(frame));
}

static void on_part_acked(struct part *part)
{
    retire_if_delivered(request_of(part->transfer));
}

static const struct frame_ops reply_ops = {on_frame_acked, frame_resend};

void reply_on_finished(struct connection *connection, const struct frame_header *frame)
{
    const struct slot *slot = &connection->table.slots[frame->slot];
    struct verve_request *request = slot->owner;
    if (frame->sequence == slot->sequence && request && request_has_reply(request))
        request_retire(request);
}

void reply_resend(struct verve_request *request)
{
    struct path_state *path = &request->connection->path;
    struct frame *frame = &request->frame;
    if (frame->state != FRAME_SENT)
        return;
    path_count(path, VERVE_RETRANSMITS, 1);
    frame_queue_with(path, frame, frame->header.len > SHORT_PAYLOAD ? &reply_ops : NULL);
}

static void confirm(struct connection *connection, bool only_grown)
{
    for (uint32_t i = 0; i < connection->table.request_slots; i++) {
        struct verve_request *request = connection->table.slots[i].owner;
        if (!request || !request_has_reply(request) || request->frame.state != FRAME_SENT ||
            (only_grown && !request->grown_store.data))
            continue;
        if (connection->path.local)
            request_retire(request);
        else
            frame_queue_with(&connection->path, &request->frame, &reply_ops);
    }
}

void replies_confirm(struct connection *connection)
{
    confirm(connection, false);
}

/* In turn, so that the stores of idle connections pass to busy ones. */
static void reclaim_stores(struct call_context *context)
{
    for (int i = 0; i < RECLAIM_STEP; i++) {
        const struct id_table *ids = &context->scheduler->ids;
        const struct path_state *path =
            ids->entries[context->server.reclaim_next++ % ids->size].path;
        if (path)
            confirm(connection_of(path), true);
    }
}

bool reply_grow_store(struct verve_request *request, size_t len)
{
    struct call_context *context = request_context(request);
    size_t below = request->connection->path.small_below;
    if (len >= below)
        return false;
    if (context->server.stored_bytes >= STORED_LIMIT) {
        reclaim_stores(context);
        return false;
    }
    struct buffer grown = {0};
    if (!buffer_get(context->buffers, &grown, buffer_capacity(len)))
        return false;
    request_shrink_store(request);
    request->grown_store = grown;
    context->server.stored_bytes += grown.len;
    request->frame.payload = grown.data;
    request->store_size = (uint32_t)MIN(grown.len, below - 1);
    return true;
}

int reply_check(const struct verve_request *request)
{
    if (!request_is_the_applications(request) || request->answered)
        return fail(-EALREADY, "this request has already been answered");
    if (request->receiving)
        return fail(-EBUSY, "the request's body is still arriving; reply from the callback of "
                            "verve_receive or later");
    return 0;
}

static int refuse_size(const struct verve_request *request, size_t len, size_t body_len)
{
    return fail(-EMSGSIZE,
                "a reply of %zu bytes with a body of %zu is above the session's max_message of %u; "
                "raise it at both ends",
                len, body_len, request->connection->max_message);
}

static bool lies_within(const void *data, size_t len, const struct buffer *buffer)
{
    uintptr_t offset = (uintptr_t)data - (uintptr_t)buffer->data;
    return buffer->data && offset <= buffer->len && len <= buffer->len - offset;
}

static void *store_of(const struct verve_request *request)
{
    return (void *)request->frame.payload;
}

void *reply_slot(struct verve_request *request, struct buffer_store *buffers, size_t len)
{
    if (!request_is_the_applications(request) || request->answered)
        return fail(NULL, "this request has already been answered");
    /* A store that has grown stays, since the handler may have had it as a slot already. */
    if (len <= request->store_size ||
        (buffers && !request->grown_store.data && reply_grow_store(request, len)))
        return store_of(request);
    if (len > request->connection->max_message) {
        refuse_size(request, len, 0);
        return NULL;
    }
    if (request->reply.data && len > request->reply.len)
        return fail(NULL, "a request has one reply slot, and this one's has only %u bytes",
                    request->reply.len);
    request_complicate(request);
    if (!request->reply.data && !buffer_get(buffers, &request->reply, len))
        return fail(NULL, "out of memory for a reply of %zu bytes", len);
    return request->reply.data;
}

void reply_prepare_failure(struct verve_request *request, enum outcome outcome, uint16_t code)
{
    request_complicate(request);
    request->answered = true;
    request->outcome = outcome;
    request->code = code;
    request->reply_data = store_of(request);
    request->reply_len = 0;
}

/* Room for a copy. A slot that is too small stays until the loop frees it. */
static void *copy_room(struct verve_request *request, struct buffer_store *buffers, size_t len)
{
    if (len <= request->store_size)
        return store_of(request);
    if (len <= request->reply.len)
        return request->reply.data;
    request->unused_slot = request->reply;
    return buffer_get(buffers, &request->reply, len) ? request->reply.data : NULL;
}

void reply_prepare_text(struct verve_request *request, struct buffer_store *buffers,
                        const char *text)
{
    size_t len = strnlen(text, FAILURE_TEXT_MAX);
    void *copy = copy_room(request, buffers, len);
    if (!copy)
        return;
    request->reply_data = memmove(copy, text, len);
    request->reply_len = (uint32_t)len;
}

int reply_prepare(struct verve_request *request, struct buffer_store *buffers, const void *data,
                  size_t len, size_t body_len)
{
    size_t limit = request->connection->max_message;
    if (len > limit || body_len > limit - len) {
        reply_prepare_failure(request, OUTCOME_REPLY_TOO_LARGE, 0);
        return refuse_size(request, len, body_len);
    }
    reply_prepare_failure(request, OUTCOME_OK, 0);
    request->reply_len = (uint32_t)len;
    request->reply_data = data;

    /* Another thread may look at `held` only if it was kept: the loop could be freeing it. */
    request->reply_is_held = (buffers || request->kept) && lies_within(data, len, &request->held);
    if (request->reply_is_held || lies_within(data, len, &request->reply))
        return 0;
    void *copy = copy_room(request, buffers, len);
    if (!copy) {
        reply_prepare_failure(request, OUTCOME_REPLY_NO_MEMORY, 0);
        return fail(-ENOMEM, "out of memory for a reply of %zu bytes", len);
    }
    copy_message(copy, data, len);
    request->reply_data = copy;
    request->reply_copied = true;
    return 0;
}

/* The peer's next requests for the method then wait while it holds more than its share. */
static void count_copy(struct verve_request *request)
{
    struct method *method = request_method(request);
    request->reply_bytes = request->reply.len;
    request_count_memory(request, FOR_REPLIES, request->reply_bytes);
    list_append(&request_server(request)->replying, &request->transfer->room);
    method_slow_down(method);
    method->large_replies = true;
}

static bool send_in_parts(struct verve_request *request, const struct reply_body *body)
{
    struct path_state *path = &request->connection->path;
    struct transfer *transfer = request_transfer(request);
    if (!transfer)
        return false;
    struct part *parts = &transfer->parts[PART_OF_REPLY];
    iov_iter_of_buffer(&parts[PART_DATA].memory, request->reply_data, request->reply_len);
    if (body && !iov_iter_copy(&parts[PART_BODY].memory, body->iov, body->count))
        return false;
    if (request->reply_copied && request->reply_len > path->max_payload)
        path_count(path, VERVE_BYTES_COPIED, request->reply_len);
    if (request->reply.len > path->max_payload)
        count_copy(request);
    return transfer_send(transfer, PART_OF_REPLY, on_part_acked);
}

/* So that a reply which is kept holds no other memory. */
static bool move_to_store(struct verve_request *request)
{
    if (request->reply_len > request->store_size && !reply_grow_store(request, request->reply_len))
        return false;
    request->reply_data = memmove(store_of(request), request->reply_data, request->reply_len);
    request->reply_is_held = false;
    buffer_put(request_context(request)->buffers, &request->reply);
    buffer_put(request_context(request)->buffers, &request->unused_slot);
    return true;
}

static bool queue_reply(struct verve_request *request, const struct reply_body *body)
{
    struct path_state *path = &request->connection->path;
    struct frame *frame = &request->frame;
    if (request->outcome) /* a failure's text */
        request->reply_len = MIN(request->reply_len, path->max_payload);
    bool in_parts = request->reply_len > path->max_payload || (body && body->count);
    bool is_kept = !in_parts && !request->transfer && !request->promised && move_to_store(request);
    frame_reset(frame);
    frame->header.detail =
        frame_detail((uint16_t)request->reply_len, request->code, request->outcome);
    frame->payload = request->reply_data;
    if (in_parts && !send_in_parts(request, body))
        return false;
    if (request->expiry.expire && !in_parts) /* one frame is not worth taking back */
        list_remove(&request->expiry.link);
    request_set_state(request, REQUEST_REPLYING);
    if (is_kept)
        frame_enqueue(path, frame);
    else
        frame_queue_with(path, frame, &reply_ops);
    request_observe(request, request->outcome);
    request_trim(request);
    return true;
}

int reply_send(struct verve_request *request, const struct reply_body *body)
{
    bool lends = body && body->released;
    struct transfer *transfer = lends ? request_transfer(request) : NULL;
    if ((lends && !transfer) || (!request->cancel_status && !queue_reply(request, body))) {
        request_refuse(request, OUTCOME_REPLY_NO_MEMORY);
        return fail(-ENOMEM, "out of memory for a reply");
    }
    if (lends) {
        transfer->released = body->released;
        transfer->arg = body->arg;
    }
    if (request->cancel_status)
        request_refuse(request, OUTCOME_CANCELLED);
    return 0;
}
