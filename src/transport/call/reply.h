/*
 * Answering a request. Any thread prepares the reply, with NULL `buffers` unless it is the
 * endpoint's own; the loop then sends it.
 *
 * A reply of one frame goes untracked, and stays in the request's store until the slot's next
 * request confirms it. Any other is tracked, and its request is retired once it has arrived.
 */
#ifndef VERVE_TRANSPORT_CALL_REPLY_H
#define VERVE_TRANSPORT_CALL_REPLY_H

#include "transport/call/request.h"

struct reply_body {
    const struct iovec *iov;
    int count;
    verve_released *released;
    void *arg;
};

static ALWAYS_INLINE bool reply_is_simple(const struct verve_request *request, size_t len)
{
    return likely(request_state(request) == REQUEST_SIMPLE && len <= request->store_size);
}

/* Both steps at once, on the loop's thread. */
static ALWAYS_INLINE void reply_simply(struct verve_request *request, const void *data, size_t len)
{
    struct frame *frame = &request->frame;
    frame->header.detail = frame_detail(len, 0, OUTCOME_OK);
    frame_enqueue(&request->connection->path, frame);
    request_set_state(request, REQUEST_SIMPLE_REPLY);
    copy_message((void *)frame->payload, data, len);
}

/* On the loop's thread: makes the store hold `len` bytes, unless they are more than a frame or the
 * endpoint keeps too much already. What was in it is lost. */
bool reply_grow_store(struct verve_request *request, size_t len);

/* Whether the request can take an answer now. */
int reply_check(const struct verve_request *request);

void *reply_slot(struct verve_request *request, struct buffer_store *buffers, size_t len);

/* After an error the reply that has been prepared is that error. */
int reply_prepare(struct verve_request *request, struct buffer_store *buffers, const void *data,
                  size_t len, size_t body_len);
void reply_prepare_failure(struct verve_request *request, enum outcome outcome, uint16_t code);

/* Adds text to a failure, if there is memory for it. */
void reply_prepare_text(struct verve_request *request, struct buffer_store *buffers,
                        const char *text);

/* `body` may be NULL. Ends the request even on -ENOMEM, but `released` is then not run. */
int reply_send(struct verve_request *request, const struct reply_body *body);

/* The client asks for it again. */
void reply_resend(struct verve_request *request);

/* Has the connection's kept replies confirmed, and so freed. */
void replies_confirm(struct connection *connection);

void reply_on_finished(struct connection *connection, const struct frame_header *frame);

#endif
