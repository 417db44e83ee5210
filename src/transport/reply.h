/*
 * Answering a request. Any thread prepares the reply, with a NULL `store` unless it is the
 * endpoint's own; the loop then sends it.
 */
#ifndef VERVE_TRANSPORT_REPLY_H
#define VERVE_TRANSPORT_REPLY_H

#include "transport/request.h"

struct reply_body {
    const struct iovec *iov;
    int count;
    verve_released *released;
    void *arg;
};

/* Both steps at once for a short reply to a plain request, on the loop's thread; else false. */
static ALWAYS_INLINE bool reply_plainly(struct verve_request *request, const void *data, size_t len)
{
    struct session *session = request->session;
    if (unlikely(request_state(request) != REQUEST_PLAIN || len > INLINE_REPLY_SIZE ||
                 len >= session->plain_below))
        return false;
    struct frame *frame = &request->item.frame;
    request_set_state(request, REQUEST_REPLYING);
    frame->type = FRAME_REPLY;
    frame->len = (uint16_t)len;
    frame->code = 0;
    frame->value = OUTCOME_OK;
    request->item.payload = request->inline_reply;
    item_queue(session, &request->item, ITEM_PLAIN_REPLY);
    copy_short(request->inline_reply, data, len);
    return true;
}

/* Whether the request can take an answer now. */
int reply_check(const struct verve_request *request);

void *reply_slot(struct verve_request *request, struct buffer_store *store, size_t len);

/* After an error the reply that has been prepared is that error. */
int reply_prepare(struct verve_request *request, struct buffer_store *store, const void *data,
                  size_t len, size_t body_len);
void reply_prepare_failure(struct verve_request *request, enum outcome outcome, uint16_t code);

/* `body` may be NULL. Ends the request even on -ENOMEM, but `released` is then not run. */
int reply_send(struct verve_request *request, const struct reply_body *body);

#endif
