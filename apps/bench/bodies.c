#include "bodies.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "answer.h"
#include "base/compiler.h"
#include "buffer.h"
#include "console.h"
#include "protocol.h"

/* Where one request's body lands, and its reply's body leaves from. */
struct landing {
    struct buffer buffer;
    size_t capacity, reply_size;
    bool verify;
    struct bodies *bodies;
    struct landing *next_idle;
};

static void landing_free(struct landing *landing)
{
    buffer_destroy(&landing->buffer);
    free(landing);
}

void bodies_free_idle(struct bodies *bodies)
{
    while (bodies->idle) {
        struct landing *landing = bodies->idle;
        bodies->idle = landing->next_idle;
        landing_free(landing);
    }
}

static void give_back(void *arg)
{
    struct landing *landing = arg;
    struct bodies *bodies = landing->bodies;

    landing->next_idle = bodies->idle;
    bodies->idle = landing;
    if (bodies->closing)
        bodies_free_idle(bodies);
}

static bool session_allows(verve_request *request, size_t len)
{
    struct verve_session_info session = {0};

    verve_session_describe(verve_request_session(request), &session, sizeof(session));
    return len <= session.max_message;
}

static struct landing *take_landing(struct bodies *bodies, verve_request *request, size_t len)
{
    struct landing *landing = bodies->idle;

    if (landing) {
        bodies->idle = landing->next_idle;
        if (landing->capacity >= len)
            return landing;
        landing_free(landing);
    }
    landing = session_allows(request, len) ? malloc(sizeof(*landing)) : NULL;
    if (!landing || buffer_create_body(&landing->buffer, bodies->endpoint, len)) {
        free(landing);
        return NULL;
    }
    landing->capacity = len;
    landing->bodies = bodies;
    return landing;
}

/* As for METHOD_SIZED_VERIFIED. Returns 0, or the failure. */
static enum failure check_and_fill(struct landing *landing, size_t len)
{
    struct buffer *buffer = &landing->buffer;
    uint64_t seed = 0;
    size_t wrong = buffer_check(buffer, 0, len, NULL, &seed);

    if (wrong != len) {
        say("byte %zu of a request of %zu bytes is wrong", wrong, len);
        return FAILURE_CORRUPT;
    }
    return buffer_fill(buffer, 0, landing->reply_size, ~seed) ? 0 : FAILURE_NO_REPLY;
}

static void reply(verve_request *request, int status, void *arg)
{
    struct landing *landing = arg;
    struct iovec body = {landing->buffer.bytes, landing->reply_size};
    enum failure failure = status ? FAILURE_NO_REPLY : 0;

    if (!failure && landing->verify)
        failure = check_and_fill(landing, verve_request_body_len(request));
    if (failure)
        verve_fail(request, failure);
    else if (verve_replyv(request, NULL, 0, &body, body.iov_len > 0, give_back, landing))
        answer_failed(request);
    else
        return;
    give_back(landing);
}

void bodies_serve(verve_request *request, const void *data, size_t len, void *arg)
{
    struct bodies_header header = {0};
    size_t body_len = verve_request_body_len(request);
    struct landing *landing = NULL;

    if (len == sizeof(header)) {
        memcpy(&header, data, len);
        landing = take_landing(arg, request, MAX(body_len, le32toh(header.reply_size)));
    }
    if (!landing) {
        say("there is no room for a body of %zu bytes and a reply of %u", body_len,
            le32toh(header.reply_size));
        verve_fail(request, FAILURE_NO_REPLY);
        return;
    }
    landing->reply_size = le32toh(header.reply_size);
    landing->verify = header.verify;
    if (!body_len) {
        reply(request, 0, landing);
    } else if (verve_receive(request, &(struct iovec){landing->buffer.bytes, body_len}, 1, reply,
                             landing)) {
        answer_failed(request);
        give_back(landing);
    }
}
