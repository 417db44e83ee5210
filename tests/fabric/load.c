/*
 * fabric-load serve|call ADDRESS: small calls, uploads and downloads that never stop, with every
 * byte checked. The caller leaves at the first fault, and says what it was.
 *
 * For each line on its standard input, the caller waits until a call of each kind has begun and
 * ended, and prints "ok", the transport and the longest calls since its last line. After "end" it
 * lets its calls finish, and checks with the server that each ran once.
 */
#include <verve.h>

#include <inttypes.h>
#include <poll.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SMALL_WORDS 8
#define BODY_WORDS  ((2 << 20) / 8 + 1543) /* no whole number of packets */
#define BODY_SIZE   (BODY_WORDS * sizeof(uint64_t))
#define CALLS_MAX   (1 << 20)
#define MILLISECOND INT64_C(1000000)
#define PACE        (10 * MILLISECOND) /* small calls would else take all of a guest's CPU */

enum method {
    SMALL = 1,
    UPLOAD,
    DOWNLOAD,
    TALLY
};

struct tally {
    uint64_t runs, repeats, corrupt;
};

static verve_endpoint *endpoint;

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    fprintf(stderr, "fabric-load: %s (the last error: %s)\n", what, verve_errmsg());
    exit(1);
}

/* The first word is the seed. No two are equal, so one in the wrong place or call shows. */
static uint64_t word_at(uint64_t seed, size_t index)
{
    return index ? ((seed << 32) + index) * 0x9e3779b97f4a7c15 : seed;
}

static void fill(uint64_t *words, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        words[i] = word_at(seed, i);
}

static bool is_filled(const uint64_t *words, size_t count, uint64_t seed)
{
    for (size_t i = 0; i < count; i++)
        if (words[i] != word_at(seed, i))
            return false;
    return true;
}

/* ---- The server ---- */

static struct tally tally;

struct transfer {
    uint64_t id;
    uint64_t words[BODY_WORDS];
};

/* Returns the call's ID. */
static uint64_t count_run(const uint64_t *data, size_t len)
{
    static bool ran[CALLS_MAX];
    tally.runs++;
    if (len != SMALL_WORDS * sizeof(*data) || data[0] >= CALLS_MAX ||
        !is_filled(data, SMALL_WORDS, data[0])) {
        tally.corrupt++;
        return 0;
    }
    tally.repeats += ran[data[0]];
    ran[data[0]] = true;
    return data[0];
}

static void release(void *transfer)
{
    require(!verve_free(endpoint, transfer), "cannot free a body");
}

static void answer(verve_request *request, uint64_t id, struct transfer *lent)
{
    uint64_t data[SMALL_WORDS];
    fill(data, SMALL_WORDS, id + CALLS_MAX);
    require(lent ? !verve_replyv(request, data, sizeof(data),
                                 &(struct iovec){lent->words, BODY_SIZE}, 1, release, lent)
                 : !verve_reply(request, data, sizeof(data)),
            "cannot reply");
}

static struct transfer *new_transfer(uint64_t id)
{
    struct transfer *transfer = verve_alloc(endpoint, sizeof(*transfer));
    require(transfer, "cannot allocate a body");
    transfer->id = id;
    return transfer;
}

static void serve_small(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    answer(request, count_run(data, len), NULL);
}

static void on_received(verve_request *request, int status, void *arg)
{
    struct transfer *transfer = arg;
    if (status)
        verve_fail_with(request, 1, "the body did not arrive");
    else if (!is_filled(transfer->words, BODY_WORDS, transfer->id))
        verve_fail_with(request, 1, "the body arrived changed");
    else
        answer(request, transfer->id, NULL);
    release(transfer);
}

static void serve_upload(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    struct transfer *transfer = new_transfer(count_run(data, len));
    require(!verve_receive(request, &(struct iovec){transfer->words, BODY_SIZE}, 1, on_received,
                           transfer),
            "cannot receive");
}

static void serve_download(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    struct transfer *transfer = new_transfer(count_run(data, len));
    fill(transfer->words, BODY_WORDS, transfer->id);
    answer(request, transfer->id, transfer);
}

static void serve_tally(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    verve_reply(request, &tally, sizeof(tally));
}

static void serve(const char *address)
{
    require(!verve_handle(endpoint, SMALL, serve_small, NULL, 0) &&
                !verve_handle(endpoint, UPLOAD, serve_upload, NULL, 0) &&
                !verve_handle(endpoint, DOWNLOAD, serve_download, NULL, 0) &&
                !verve_handle(endpoint, TALLY, serve_tally, NULL, 0) &&
                !verve_listen(endpoint, address),
            "cannot serve");
    for (;;)
        require(verve_wait(endpoint, VERVE_FOREVER) >= 0, "the loop failed");
}

/* ---- The caller ---- */

/* One call after another, of one method. */
static struct flow {
    enum method method;
    bool in_flight;
    struct verve_call call;
    uint64_t request[SMALL_WORDS], response[SMALL_WORDS];
    struct iovec body;
    int64_t began, last_good_began; /* ns */
} flows[] = {{.method = SMALL}, {.method = SMALL}, {.method = UPLOAD}, {.method = DOWNLOAD}};

#define FLOWS_END (flows + sizeof(flows) / sizeof(*flows))

static verve_session *session;
static uint64_t calls;
static int64_t longest[TALLY]; /* ns, by method */

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * MILLISECOND + now.tv_nsec;
}

static void on_done(struct verve_call *call)
{
    struct flow *flow = call->arg;
    uint64_t id = flow->request[0];
    int64_t took = now_ns() - flow->began;
    require(flow->in_flight, "a call completed twice");
    require(!call->status, "a call failed");
    require(call->reply_len == sizeof(flow->response) &&
                is_filled(flow->response, SMALL_WORDS, id + CALLS_MAX),
            "a reply differs");
    require(flow->method != DOWNLOAD || (call->reply_body_len == BODY_SIZE &&
                                         is_filled(flow->body.iov_base, BODY_WORDS, id)),
            "a reply's body differs");
    if (took > longest[flow->method])
        longest[flow->method] = took;
    flow->last_good_began = flow->began;
    flow->in_flight = false;
}

static void begin(struct flow *flow)
{
    require(++calls < CALLS_MAX, "too many calls to keep count of");
    fill(flow->request, SMALL_WORDS, calls);
    if (flow->method == UPLOAD)
        fill(flow->body.iov_base, BODY_WORDS, calls);
    flow->call = (struct verve_call){.method = (uint16_t)flow->method,
                                     .request = flow->request,
                                     .request_len = sizeof(flow->request),
                                     .body = &flow->body,
                                     .body_count = flow->method == UPLOAD,
                                     .response = flow->response,
                                     .response_size = sizeof(flow->response),
                                     .response_body = &flow->body,
                                     .response_body_count = flow->method == DOWNLOAD,
                                     .done = on_done,
                                     .arg = flow};
    flow->began = now_ns();
    flow->in_flight = true;
    require(!verve_submit(session, &flow->call), "a call was refused");
}

static void run_loop(void)
{
    require(verve_wait(endpoint, PACE) >= 0, "the loop failed");
}

static void keep_calling(void)
{
    int64_t now = now_ns();
    for (struct flow *flow = flows; flow < FLOWS_END; flow++)
        if (!flow->in_flight && now - flow->began >= PACE)
            begin(flow);
    run_loop();
}

static void report_round(void)
{
    int64_t asked = now_ns();
    for (struct flow *flow = flows; flow < FLOWS_END; flow++)
        while (flow->last_good_began < asked)
            keep_calling();
    struct verve_session_info info;
    require(!verve_session_describe(session, &info, sizeof(info)), "cannot describe the session");
    printf("ok on %s, longest small call %" PRId64 " ms, upload %" PRId64 ", download %" PRId64
           "\n",
           verve_transport_name(info.transport), longest[SMALL] / MILLISECOND,
           longest[UPLOAD] / MILLISECOND, longest[DOWNLOAD] / MILLISECOND);
    memset(longest, 0, sizeof(longest));
}

static void report_tally(void)
{
    for (struct flow *flow = flows; flow < FLOWS_END; flow++)
        while (flow->in_flight)
            run_loop();
    struct verve_call call = {.method = TALLY, .response = &tally, .response_size = sizeof(tally)};
    require(!verve_invoke(session, &call) && call.reply_len == sizeof(tally), "there is no tally");
    printf("%s, %" PRIu64 " calls, %" PRIu64 " runs, %" PRIu64 " repeated, %" PRIu64 " corrupt\n",
           tally.runs == calls && !tally.repeats && !tally.corrupt ? "ok" : "wrong", calls,
           tally.runs, tally.repeats, tally.corrupt);
}

static void make_calls(const char *address)
{
    require(!verve_connect(endpoint, address, NULL, &session), "cannot connect");
    for (struct flow *flow = flows; flow < FLOWS_END; flow++)
        if (flow->method != SMALL)
            flow->body = (struct iovec){new_transfer(0)->words, BODY_SIZE};
    for (char line[16];; report_round()) {
        while (poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0)
            keep_calling();
        if (!fgets(line, sizeof(line), stdin) || !strcmp(line, "end\n"))
            break;
    }
    report_tally();
}

int main(int argc, char **argv)
{
    setlinebuf(stdout);
    require(argc == 3, "usage: fabric-load serve|call ADDRESS");
    require(!verve_open(&endpoint, NULL), "cannot open an endpoint");
    (strcmp(argv[1], "serve") != 0 ? make_calls : serve)(argv[2]);
    return verve_close(endpoint) != 0;
}
