#include "transport/reply.h"

#include "base/error.h"

#include <errno.h>

int reply_check(const struct verve_request *request)
{
    if (request_state(request) > REQUEST_HANDLING || request->answered)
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
                len, body_len, request->session->max_message);
}

static bool lies_within(const void *data, size_t len, const struct buffer *buffer)
{
    uintptr_t offset = (uintptr_t)data - (uintptr_t)buffer->data;
    return buffer->data && offset <= buffer->len && len <= buffer->len - offset;
}

void *reply_slot(struct verve_request *request, struct buffer_store *store, size_t len)
{
    if (request_state(request) > REQUEST_HANDLING || request->answered)
        return fail(NULL, "this request has already been answered");
    if (len <= INLINE_REPLY_SIZE)
        return request->inline_reply;
    if (len > request->session->max_message) {
        refuse_size(request, len, 0);
        return NULL;
    }
    if (request->reply.data && len > request->reply.len)
        return fail(NULL, "a request has one reply slot, and this one's has only %u bytes",
                    request->reply.len);
    request_complicate(request);
    if (!request->reply.data && !buffer_get(store, &request->reply, len))
        return fail(NULL, "out of memory for a reply of %zu bytes", len);
    return request->reply.data;
}

void reply_prepare_failure(struct verve_request *request, enum outcome outcome, uint16_t code)
{
    request_complicate(request);
    request->answered = true;
    request->outcome = outcome;
    request->code = code;
    request->reply_len = 0;
}

/* Room for a copy. A slot that is too small stays until the loop frees it with the request. */
static void *copy_room(struct verve_request *request, struct buffer_store *store, size_t len)
{
    if (len <= INLINE_REPLY_SIZE)
        return request->inline_reply;
    if (len <= request->reply.len)
        return request->reply.data;
    request->unused_slot = request->reply;
    return buffer_get(store, &request->reply, len) ? request->reply.data : NULL;
}

int reply_prepare(struct verve_request *request, struct buffer_store *store, const void *data,
                  size_t len, size_t body_len)
{
    size_t limit = request->session->max_message;
    if (len > limit || body_len > limit - len) {
        reply_prepare_failure(request, OUTCOME_REPLY_TOO_LARGE, 0);
        return refuse_size(request, len, body_len);
    }
    reply_prepare_failure(request, OUTCOME_OK, 0);
    request->reply_len = (uint32_t)len;
    request->reply_data = data;

    /* Another thread may look at `held` only if it was kept: the loop could be freeing it. */
    request->reply_is_held = (store || request->kept) && lies_within(data, len, &request->held);
    if (request->reply_is_held || lies_within(data, len, &request->reply))
        return 0;
    void *copy = copy_room(request, store, len);
    if (!copy) {
        reply_prepare_failure(request, OUTCOME_REPLY_NO_MEMORY, 0);
        return fail(-ENOMEM, "out of memory for a reply of %zu bytes", len);
    }
    copy_short(copy, data, len);
    request->reply_data = copy;
    request->reply_copied = true;
    return 0;
}

static bool send_in_parts(struct verve_request *request, const struct reply_body *body)
{
    struct transfer *transfer = request_transfer(request);
    if (!transfer)
        return false;
    struct part *parts = &transfer->parts[PART_OF_REPLY];
    spans_of_buffer(&parts[PART_DATA].memory, request->reply_data, request->reply_len);
    if (body && !spans_copy(&parts[PART_BODY].memory, body->iov, body->count))
        return false;
    if (request->reply_copied && request->reply_len > request->session->max_payload)
        session_count(request->session, VERVE_BYTES_COPIED, request->reply_len);
    return transfer_send(transfer, PART_OF_REPLY);
}

static bool queue_reply(struct verve_request *request, const struct reply_body *body)
{
    struct frame *frame = &request->item.frame;
    frame->type = FRAME_REPLY;
    frame->len = (uint16_t)request->reply_len;
    frame->code = request->code;
    frame->value = request->outcome;
    request->item.payload = request->reply_data;
    if ((request->reply_len > request->session->max_payload || (body && body->count)) &&
        !send_in_parts(request, body))
        return false;
    request_set_state(request, REQUEST_REPLYING);
    item_queue(request->session, &request->item, ITEM_STORED_REPLY);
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
