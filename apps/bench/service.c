#include "service.h"

#include <errno.h>
#include <stdlib.h>

#include "answer.h"
#include "barrier.h"
#include "buffer.h"
#include "call_back.h"
#include "console.h"
#include "pattern.h"
#include "protocol.h"

/* The body of large replies. It outlives its format while replies still hold it. */
struct shared_body {
    struct buffer buffer;
    size_t size, references;
    struct service *service;
};

/* The user pointer of an accepted session, from its first control call until it is down. */
struct client {
    struct reply_format format;
    struct call_back *call_back;
};

static void release_body(void *arg)
{
    struct shared_body *body = arg;

    if (--body->references == 0) {
        if (body->service->last_body == body)
            body->service->last_body = NULL;
        buffer_destroy(&body->buffer);
        free(body);
    }
}

void reply_format_clear(struct reply_format *format)
{
    if (format->body)
        release_body(format->body);
    *format = (struct reply_format){0};
}

/* A client's sessions ask for the same size one after another, and so share one body. */
static struct shared_body *take_body(struct service *service, size_t size)
{
    struct shared_body *body = service->last_body;

    if (!body || body->size != size) {
        body = calloc(1, sizeof(*body));
        if (!body || buffer_create(&body->buffer, service->endpoint, size)) {
            free(body);
            return NULL;
        }
        body->size = size;
        body->service = service;
        service->last_body = body;
    }
    body->references++;
    return body;
}

int reply_format_set(struct reply_format *format, struct service *service, size_t reply_size,
                     bool verify)
{
    reply_format_clear(format);
    if (reply_size > SMALL_REPLY && !verify) {
        format->body = take_body(service, reply_size);
        if (!format->body)
            return -ENOMEM;
    }
    format->reply_size = reply_size;
    return 0;
}

/* ---- Measured methods ---- */

static void echo(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    if (verve_reply(request, data, len))
        answer_failed(request);
}

static bool accept_pattern(verve_request *request, const void *data, size_t len)
{
    size_t wrong = pattern_check(data, len, pattern_seed(data, len));

    if (wrong == len)
        return true;
    say("byte %zu of a request of %zu bytes is wrong", wrong, len);
    verve_fail(request, FAILURE_CORRUPT);
    return false;
}

static void echo_verified(verve_request *request, const void *data, size_t len, void *arg)
{
    if (accept_pattern(request, data, len))
        echo(request, data, len, arg);
}

static const struct reply_format *reply_format_of(const struct service *service,
                                                  const verve_request *request)
{
    const struct client *client = verve_session_user(verve_request_session(request));

    return client ? &client->format : &service->format;
}

static void sized(verve_request *request, const void *data, size_t len, void *arg)
{
    static const unsigned char zeros[SMALL_REPLY];
    const struct reply_format *format = reply_format_of(arg, request);

    (void)data;
    (void)len;
    if (format->body) {
        struct iovec iov = {format->body->buffer.bytes, format->reply_size};
        if (verve_replyv(request, NULL, 0, &iov, 1, release_body, format->body))
            answer_failed(request);
        else
            format->body->references++;
    } else if (format->reply_size > sizeof(zeros)) {
        verve_fail(request, FAILURE_NO_REPLY_FORMAT);
    } else if (verve_reply(request, zeros, format->reply_size)) {
        answer_failed(request);
    }
}

/* The reply's seed comes from the request's, so the client notices a change to either. */
static void sized_verified(verve_request *request, const void *data, size_t len, void *arg)
{
    size_t reply_size = reply_format_of(arg, request)->reply_size;
    uint64_t seed = ~pattern_seed(data, len);

    if (!accept_pattern(request, data, len))
        return;
    void *reply = reply_size ? verve_reply_slot(request, reply_size) : NULL;
    if (reply)
        pattern_fill(reply, reply_size, seed);
    if ((reply_size && !reply) || verve_reply(request, reply, reply_size))
        answer_failed(request);
}

/* ---- Control methods ---- */

/* Refuses the request if it returns NULL. */
static struct client *client_of(verve_request *request)
{
    verve_session *session = verve_request_session(request);
    struct client *client = verve_session_user(session);

    if (!client) {
        client = calloc(1, sizeof(*client));
        verve_session_set_user(session, client);
    }
    if (!client)
        answer_refusal(request, "it is out of memory");
    return client;
}

static void forget_client(verve_session *session, enum verve_event event, int status, void *arg)
{
    struct client *client = verve_session_user(session);

    (void)status;
    if (event != VERVE_SESSION_DOWN || !client)
        return;
    bodies_free_idle(arg);
    verve_session_set_user(session, NULL);
    reply_format_clear(&client->format);
    call_back_release(client->call_back);
    free(client);
}

static void hello(verve_request *request, const void *data, size_t len, void *arg)
{
    const struct service *service = arg;
    int version;
    json_t *document = answer_parse(request, data, len, "{s:i}", "version", &version);

    if (!document)
        return;
    json_decref(document);
    if (version != PROTOCOL_VERSION) {
        answer_refusal(request, "it is verve-bench %s; run the same version at both ends",
                       verve_version());
        return;
    }
    answer_text(request, service->hello);
}

static void set_reply_format(verve_request *request, const void *data, size_t len, void *arg)
{
    struct verve_session_info session = {0};
    json_int_t size;
    int verify;
    json_t *document =
        answer_parse(request, data, len, "{s:I,s:b}", "reply_size", &size, "verify", &verify);

    if (!document)
        return;
    json_decref(document);
    struct client *client = client_of(request);
    if (!client)
        return;
    verve_session_describe(verve_request_session(request), &session, sizeof(session));
    if (size < 0 || (uint64_t)size > session.max_message)
        answer_refusal(request,
                       "a reply of %lld bytes is above max_message, %llu; raise it at both ends",
                       size, (unsigned long long)session.max_message);
    else if (reply_format_set(&client->format, arg, (size_t)size, verify))
        answer_refusal(request, "it has no memory for a reply of %lld bytes", size);
    else
        answer_text(request, "{}");
}

static void counters(verve_request *request, const void *data, size_t len, void *arg)
{
    uint64_t values[VERVE_COUNTER_COUNT] = {0};
    verve_session *session = verve_request_session(request);
    const struct client *client = verve_session_user(session);

    (void)data;
    (void)len;
    (void)arg;
    verve_session_counters(session, values, VERVE_COUNTER_COUNT);
    if (client)
        call_back_add_counters(client->call_back, values);
    json_t *reply = json_pack("{s:I,s:I}", "retransmits", (json_int_t)values[VERVE_RETRANSMITS],
                              "bytes_copied", (json_int_t)values[VERVE_BYTES_COPIED]);
    answer(request, reply);
    json_decref(reply);
}

static void call_back(verve_request *request, const void *data, size_t len, void *arg)
{
    const struct service *service = arg;
    struct client *client = client_of(request);

    if (client)
        call_back_run(&client->call_back, service->endpoint, request, data, len);
}

int service_start(struct service *service)
{
    static const struct {
        enum method method;
        verve_handler *handler;
    } methods[] = {
        {METHOD_ECHO, echo},
        {METHOD_ECHO_VERIFIED, echo_verified},
        {METHOD_SIZED, sized},
        {METHOD_SIZED_VERIFIED, sized_verified},
        {METHOD_HELLO, hello},
        {METHOD_REPLY_FORMAT, set_reply_format},
        {METHOD_COUNTERS, counters},
        {METHOD_CALL_BACK, call_back},
        {METHOD_BARRIER, barrier_wait},
    };
    int error = verve_watch(service->endpoint, forget_client, &service->bodies);

    service->bodies.endpoint = service->endpoint;
    if (!error)
        error = verve_handle(service->endpoint, METHOD_BODIES, bodies_serve, &service->bodies, 0);
    for (size_t i = 0; !error && i < sizeof(methods) / sizeof(methods[0]); i++)
        if (service->hello || methods[i].method < METHOD_HELLO)
            error =
                verve_handle(service->endpoint, methods[i].method, methods[i].handler, service, 0);
    return error;
}

void service_stop(struct service *service)
{
    reply_format_clear(&service->format);
    service->bodies.closing = true;
    bodies_free_idle(&service->bodies);
}
