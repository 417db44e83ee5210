#include "info/loopback.h"

#include "base/clock.h"
#include "memory/pages.h"

#include <errno.h>
#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ECHO      1
#define ECHO_BODY 2 /* the data is the stream's offset in `place` */

#define LARGEST     (16 * MIB + 1)
#define SHIFTS      251 /* places in `source` where a message may start */
#define BUFFER_SIZE (LARGEST + 4 * KIB)
#define GUARD       0xa5 /* follows each reply; `source` never has it */

#define SMALL_SIZE  32
#define SMALL_DEPTH 32
#define BULK_SIZE   MIB
#define BULK_DEPTH  4
#define SAMPLES_MAX 100000
#define TIMED_FOR   (200 * MILLISECOND)

/* A stream of calls, one at a time, with its own stretch of `sink` and `place`. */
struct stream {
    struct verve_call call;
    struct iovec body, response_body;
    uint64_t offset;
};

struct loopback {
    struct loopback_result *result;
    int64_t patience; /* ns, for a small call */
    verve_endpoint *server, *client;
    verve_session *session;
    uint8_t *source, *sink; /* the client's */
    uint8_t *place;         /* the server's */
    struct stream streams[SMALL_DEPTH];
    unsigned busy; /* calls in flight, and replies lent */

    /* Of this step. */
    uint16_t method;
    bool sleeps;
    size_t size;
    size_t grows_to;     /* each call is a byte longer than the last, up to this */
    int64_t repeats_for; /* ns; until then a stream that finishes starts again */
    int64_t began, now;
};

PRINTF_LIKE(3, 4)
static void note_failure(struct loopback *test, int error, const char *format, ...)
{
    struct text *reason = &test->result->reason;
    if (test->result->error)
        return;
    test->result->error = error;
    va_list args;
    va_start(args, format);
    vsnprintf(reason->chars, sizeof(reason->chars), format, args);
    va_end(args);
    reason->len = strlen(reason->chars);
}

/* Of a library function. Returns whether all is still well. */
static bool check(struct loopback *test, int status)
{
    if (status < 0)
        note_failure(test, status, "%s", verve_errmsg());
    return !test->result->error;
}

static void echo(verve_request *request, const void *data, size_t len, void *test)
{
    check(test, verve_reply(request, data, len));
}

static void on_released(void *test)
{
    ((struct loopback *)test)->busy--;
}

static void on_received(verve_request *request, int status, void *arg)
{
    struct stream *stream = arg;
    struct loopback *test = stream->call.arg;
    struct iovec body = {test->place + stream->offset, verve_request_body_len(request)};
    if (!check(test, status))
        verve_fail(request, 1);
    else if (check(test, verve_replyv(request, NULL, 0, &body, 1, on_released, test)))
        test->busy++;
}

static void echo_body(verve_request *request, const void *data, size_t len, void *arg)
{
    struct loopback *test = arg;
    for (struct stream *stream = test->streams; stream < test->streams + BULK_DEPTH; stream++) {
        struct iovec place = {test->place + stream->offset, stream->body.iov_len};
        if (len == sizeof(stream->offset) && memcmp(data, &stream->offset, len) == 0) {
            check(test, verve_receive(request, &place, 1, on_received, stream));
            return;
        }
    }
    note_failure(test, -EBADMSG, "the data of a request with a body arrived changed");
}

static void on_done(struct verve_call *call);

static int64_t timeout_for(const struct loopback *test, size_t size)
{
    return test->patience * (int64_t)(1 + size / (4 * MIB));
}

static void submit(struct loopback *test, struct stream *stream)
{
    size_t size = test->size;
    test->size += size < test->grows_to;
    stream->body = (struct iovec){test->source + test->result->calls++ % SHIFTS, size};
    stream->response_body = (struct iovec){test->sink + stream->offset, size};
    test->sink[stream->offset + size] = GUARD;

    struct verve_call *call = &stream->call;
    *call = (struct verve_call){
        .method = test->method,
        .timeout_ns = timeout_for(test, size),
        .done = on_done,
        .arg = test,
    };
    if (test->method == ECHO) {
        call->request = stream->body.iov_base;
        call->response = stream->response_body.iov_base;
        call->request_len = call->response_size = size;
    } else {
        call->request = &stream->offset;
        call->request_len = sizeof(stream->offset);
        call->body = &stream->body;
        call->response_body = &stream->response_body;
        call->body_count = call->response_body_count = 1;
    }
    test->busy += check(test, verve_submit(test->session, call));
}

static void check_reply(struct loopback *test, const struct stream *stream)
{
    const uint8_t *sent = stream->body.iov_base;
    const uint8_t *got = stream->response_body.iov_base;
    size_t size = stream->body.iov_len;
    size_t len = stream->call.reply_len + stream->call.reply_body_len;
    if (stream->call.status) {
        note_failure(test, stream->call.status, "a call of %zu bytes failed: %s", size,
                     verve_errmsg());
    } else if (len != size) {
        note_failure(test, -EBADMSG, "%zu bytes came back as %zu", size, len);
    } else if (got[size] != GUARD) {
        note_failure(test, -EBADMSG, "a reply of %zu bytes overran its buffer", size);
    } else if (memcmp(got, sent, size) != 0) {
        size_t at = 0;
        while (at < size - 1 && got[at] == sent[at])
            at++;
        note_failure(test, -EBADMSG, "byte %zu of %zu came back as 0x%02x, not 0x%02x", at, size,
                     got[at], sent[at]);
    }
}

static void on_done(struct verve_call *call)
{
    struct loopback *test = call->arg;
    struct stream *stream = container_of(call, struct stream, call);
    test->busy--;
    check_reply(test, stream);
    if (!test->result->error &&
        (test->size < test->grows_to || test->now - test->began < test->repeats_for))
        submit(test, stream);
}

static void turn(struct loopback *test)
{
    int work = verve_poll(test->client) + verve_poll(test->server);
    if (work || !test->sleeps || verve_arm(test->client) || verve_arm(test->server))
        return;
    struct pollfd ends[] = {{verve_fd(test->client), POLLIN, 0},
                            {verve_fd(test->server), POLLIN, 0}};
    poll(ends, COUNT_OF(ends), -1);
}

/* Returns the ns that it took. */
static int64_t exchange(struct loopback *test, size_t size, unsigned depth)
{
    test->size = size;
    test->began = test->now = clock_now();
    for (unsigned i = 0; i < depth && !test->result->error; i++) {
        test->streams[i].offset = i * (MAX(size, test->grows_to) + 1);
        submit(test, &test->streams[i]);
    }
    for (; test->busy && !test->result->error; test->now = clock_now())
        turn(test);
    test->grows_to = 0;
    test->repeats_for = 0;
    return test->now - test->began;
}

/* The alarm comes later than a call's own timeout, whose error says more. */
static void begin_step(struct loopback *test, const char *name, size_t size)
{
    if (!test->result->error)
        snprintf(test->result->step, sizeof(test->result->step), "%s", name);
    alarm((unsigned)(timeout_for(test, size) / SECOND) + 2);
}

/* Every size that one packet holds and a few more, then around each power of two. Sleeping
 * tries the interrupts, and leaves the CPU to a software device. */
static void try_sizes(struct loopback *test, const char *step, size_t largest)
{
    size_t dense = MIN(MIN(test->result->mtu, 4 * KIB) + 64, largest);
    size_t stride = 256;
    test->sleeps = true;
    for (size_t size = 0; size < dense; size += stride) {
        begin_step(test, step, size);
        test->grows_to = MIN(size + stride, dense);
        exchange(test, size, BULK_DEPTH);
    }
    for (size_t power = 512; power < largest; power *= 2) {
        for (size_t size = power < MIB ? power - 1 : power + 1; size <= power + 1; size++) {
            begin_step(test, step, size);
            exchange(test, size, 1);
        }
    }
    test->sleeps = false;
}

static int compare_times(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void time_lone_calls(struct loopback *test)
{
    static int64_t samples[SAMPLES_MAX];
    size_t count = 0;
    for (int64_t spent = 0; spent < TIMED_FOR && count < SAMPLES_MAX; spent += samples[count++])
        samples[count] = exchange(test, SMALL_SIZE, 1);
    qsort(samples, count, sizeof(*samples), compare_times);
    size_t median = count / 2, p99 = count * 99 / 100;
    test->result->median_us = (double)samples[median] / MICROSECOND;
    test->result->p99_us = (double)samples[p99] / MICROSECOND;
}

static double calls_per_second(struct loopback *test, size_t size, unsigned depth)
{
    uint64_t before = test->result->calls;
    test->repeats_for = TIMED_FOR;
    int64_t spent = exchange(test, size, depth);
    return (double)(test->result->calls - before) * SECOND / (double)MAX(spent, 1);
}

static void try_data(struct loopback *test)
{
    test->method = ECHO;
    try_sizes(test, "data of every size", LARGEST);
    begin_step(test, "lone calls", SMALL_SIZE);
    time_lone_calls(test);
    begin_step(test, "many calls at once", SMALL_SIZE);
    test->result->calls_per_second = calls_per_second(test, SMALL_SIZE, SMALL_DEPTH);
}

static void try_bodies(struct loopback *test)
{
    struct loopback_result *result = test->result;
    size_t largest = LARGEST;
    while (largest > 64 * KIB + 1 && largest - 1 > memlock_limit() / 16) /* rings need the rest */
        largest = largest / 2 + 1;
    size_t len = largest + SHIFTS;
    begin_step(test, "registering memory", len);
    if (result->error || !check(test, verve_register(test->client, test->source, len)) ||
        !check(test, verve_register(test->client, test->sink, len)) ||
        !check(test, verve_register(test->server, test->place, len)))
        return;
    result->largest_body = largest;

    test->method = ECHO_BODY;
    try_sizes(test, "registered bodies of every size", largest);
    size_t size = MIN(BULK_SIZE, largest / BULK_DEPTH);
    begin_step(test, "many bodies at once", size * BULK_DEPTH);
    result->gbps = calls_per_second(test, size, BULK_DEPTH) * 2 * 8 * (double)size / 1e9;
}

static bool connect_ends(struct loopback *test, const verve_config *config)
{
    struct verve_endpoint_info server;
    begin_step(test, "opening", 4 * MIB);
    test->result->opened = check(test, verve_open(&test->server, config));
    if (!test->result->opened || !check(test, verve_open(&test->client, config)))
        return false;

    begin_step(test, "connecting", 0);
    if (!check(test, verve_handle(test->server, ECHO, echo, test, 0)) ||
        !check(test, verve_handle(test->server, ECHO_BODY, echo_body, test, 0)) ||
        !check(test, verve_listen(test->server, "127.0.0.1:0")) ||
        !check(test, verve_describe(test->server, &server, sizeof(server))) ||
        !check(test, verve_connect(test->client, server.address, NULL, &test->session)))
        return false;
    test->method = ECHO;
    exchange(test, SMALL_SIZE, 1);

    struct verve_session_info session;
    if (!check(test, verve_session_describe(test->session, &session, sizeof(session))))
        return false;
    test->result->mtu = session.mtu;
    return true;
}

static void close_end(struct loopback *test, verve_endpoint *endpoint)
{
    uint64_t counters[VERVE_RETRANSMITS + 1] = {0};
    if (!endpoint)
        return;
    verve_counters(endpoint, counters, COUNT_OF(counters));
    test->result->retransmits += counters[VERVE_RETRANSMITS];
    check(test, verve_close(endpoint));
}

/* No byte equals the one before, so a buffer that still has the last message fails the check. */
static void fill_source(uint8_t *source)
{
    uint32_t state = 1;
    source[0] = 0;
    for (size_t i = 1; i < BUFFER_SIZE; i++) {
        state = state * 1664525 + 1013904223;
        source[i] = (uint8_t)((source[i - 1] + 1 + (state >> 26)) & 0x7f);
    }
}

void loopback_run(const verve_config *config, int64_t patience, struct loopback_result *result)
{
    struct loopback test = {
        .result = result,
        .patience = patience,
        .source = malloc(BUFFER_SIZE),
        .sink = malloc(BUFFER_SIZE),
        .place = malloc(BUFFER_SIZE),
    };
    if (test.source && test.sink && test.place)
        fill_source(test.source);
    else
        note_failure(&test, -ENOMEM, "out of memory for the messages");
    if (!result->error && connect_ends(&test, config)) {
        try_data(&test);
        try_bodies(&test);
    }
    begin_step(&test, "closing", 0);
    close_end(&test, test.client);
    close_end(&test, test.server);
    alarm(0);
    free(test.source);
    free(test.sink);
    free(test.place);
}
