#include "caller.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/app.h"
#include "query.h"
#include "stop.h"
#include "timing.h"

/* Seconds. A server that was started just before its client gets a moment to listen. */
#define REFUSED_GRACE    1.0
#define HELLO_TIMEOUT    10.0
#define CONTROL_TIMEOUT  60.0
#define COUNTERS_TIMEOUT 2.0

#define PROBE_SIZE 32

__attribute__((format(printf, 3, 4))) static void give_up(struct caller *caller, int status,
                                                          const char *format, ...)
{
    va_list arguments;

    if (caller->status != APP_OK)
        return;
    caller->status = status;
    va_start(arguments, format);
    vsnprintf(caller->problem, sizeof(caller->problem), format, arguments);
    va_end(arguments);
}

static void query_failed(struct caller *caller, const struct query *query, const char *doing)
{
    if (query->error == -EINTR)
        give_up(caller, APP_FAILED, "%s", "");
    else
        give_up(caller, APP_FAILED, "%s %s: %s", doing, caller->address, query->problem);
}

static json_t *ask(struct caller *caller, struct query *query, uint32_t first, uint32_t count,
                   json_t *question)
{
    query_start(query, caller->sessions + first, count, question);
    return query_finish(query, caller->worker->endpoint);
}

/* This thread's part of `total`, so that the parts add up exactly. */
static uint64_t share_of(const struct caller *caller, uint64_t total)
{
    uint64_t threads = (uint64_t)caller->options->threads;

    return total / threads + ((uint64_t)caller->index < total % threads);
}

/* ---- Connecting ---- */

static bool open_sessions(struct caller *caller, uint32_t count)
{
    while (caller->session_count < count) {
        int error =
            verve_connect(caller->worker->endpoint, caller->address, caller->worker->session_keys,
                          &caller->sessions[caller->session_count]);
        if (error) {
            give_up(caller, error == -EINVAL ? APP_BAD_USAGE : APP_FAILED, "%s", verve_errmsg());
            return false;
        }
        caller->session_count++;
    }
    return true;
}

static json_t *hello(void)
{
    return json_pack("{s:i}", "version", PROTOCOL_VERSION);
}

/* One session goes first, so that a wrong address costs one prompt error. */
static bool reach_server(struct caller *caller)
{
    uint64_t deadline = now_ns() + ns_from_seconds(REFUSED_GRACE);

    for (;;) {
        struct query query = {.method = METHOD_HELLO, .timeout = HELLO_TIMEOUT};
        json_t *replies = ask(caller, &query, 0, 1, hello());
        if (replies) {
            caller->hello = json_incref(json_array_get(replies, 0));
            json_decref(replies);
            return true;
        }
        bool refused = query.error == -ENOTCONN || query.error == -ECONNREFUSED;
        if (!refused || now_ns() > deadline) {
            query_failed(caller, &query, "cannot reach a server at");
            return false;
        }
        verve_wait(caller->worker->endpoint, STOP_CHECK_NS / 4);
    }
}

static void describe_sessions(struct caller *caller)
{
    for (uint32_t i = caller->session_count; i-- > 0;) {
        verve_session_describe(caller->sessions[i], &caller->path, sizeof(caller->path));
        caller->transports |= 1u << caller->path.transport;
    }
}

/* The port is open to other hosts only if the server is on one. */
static void listen_for_server(struct caller *caller)
{
    const char *address = ":0";

    if (strncmp(caller->path.peer, "127.", 4) == 0)
        address = "127.0.0.1:0";
    else if (strncmp(caller->path.peer, "[::1]", 5) == 0)
        address = "[::1]:0";
    caller->status = worker_listen(caller->worker, address);
}

void caller_connect(void *arg)
{
    struct caller *caller = arg;
    const struct options *options = caller->options;
    bool incast = options->mode == MODE_INCAST;

    caller->load_count = incast ? (uint32_t)share_of(caller, (uint64_t)options->senders) : 1;
    caller->flow_count = caller->load_count + (incast && caller->index == 0);
    uint32_t count = incast ? caller->flow_count : (uint32_t)options->sessions;
    caller->sessions = calloc(count, sizeof(verve_session *));
    caller->flows = calloc(caller->flow_count, sizeof(*caller->flows));
    if (!caller->sessions || !caller->flows) {
        give_up(caller, APP_FAILED, "out of memory");
        return;
    }
    if (!open_sessions(caller, 1) || !reach_server(caller) || !open_sessions(caller, count))
        return;

    struct query query = {
        .method = METHOD_HELLO, .timeout = CONTROL_TIMEOUT, .wait_for_ready = true};
    json_decref(ask(caller, &query, 0, count, hello()));
    if (query.error) {
        query_failed(caller, &query, "cannot open every session to");
        return;
    }
    describe_sessions(caller);
    if (options->both_ways)
        listen_for_server(caller);
}

/* ---- Running the flows ---- */

static void flow_finished(struct flow *flow)
{
    struct caller *caller = flow->owner;

    caller->running--;
    if (flow->errors)
        give_up(caller, APP_FAILED, "%s", flow->problem);
}

static void abandon_flows(struct caller *caller)
{
    for (uint32_t i = 0; i < caller->flow_count; i++)
        flow_abandon(&caller->flows[i]);
    while (caller->running)
        verve_wait(caller->worker->endpoint, STOP_CHECK_NS);
}

static inline int poll_or_wait(const struct caller *caller, verve_endpoint *endpoint,
                               int64_t timeout_ns)
{
    int work = caller->options->events ? verve_wait(endpoint, timeout_ns) : verve_poll(endpoint);

    return work == -EINTR ? 0 : work;
}

static int run_closed_loop(struct caller *caller, const struct query *reverse)
{
    verve_endpoint *endpoint = caller->worker->endpoint;
    int work = 0;

    while ((caller->running || reverse->pending) && work >= 0 && !stop_requested())
        work = poll_or_wait(caller, endpoint, STOP_CHECK_NS);
    return work;
}

static int run_open_loop(struct caller *caller)
{
    verve_endpoint *endpoint = caller->worker->endpoint;
    int work = 0;

    while (caller->running && work >= 0 && !stop_requested()) {
        double idle_ns = (double)flow_pace(caller->flows);
        work = poll_or_wait(caller, endpoint,
                            idle_ns < STOP_CHECK_NS ? (int64_t)idle_ns : STOP_CHECK_NS);
    }
    return work;
}

static uint64_t counter(const struct caller *caller, enum verve_counter which)
{
    uint64_t values[VERVE_COUNTER_COUNT] = {0};

    verve_counters(caller->worker->endpoint, values, VERVE_COUNTER_COUNT);
    return values[which];
}

static json_t *call_back_order(const struct caller *caller, const struct quota *quota)
{
    const struct workload *workload = &caller->trial->workload;
    long port = strtol(strrchr(caller->worker->info.address, ':') + 1, NULL, 10);

    return json_pack("{s:i,s:b,s:i,s:I,s:I,s:b,s:b,s:i,s:I,s:f}", "port", (int)port, "random",
                     workload->at_random, "sessions", (int)caller->session_count, "size",
                     (json_int_t)workload->size, "reply_size", (json_int_t)workload->reply_size,
                     "verify", workload->verify, "bodies", workload->bodies, "depth",
                     (int)workload->depth, "calls", (json_int_t)quota->calls, "seconds",
                     quota->seconds);
}

/* The client counts the server's calls itself, so it has the figure after Ctrl-C too. */
static void run_flows(struct caller *caller, const struct quota *quota)
{
    struct query reverse = {.method = METHOD_CALL_BACK};
    uint64_t served = counter(caller, VERVE_REQUESTS), started = now_ns();

    if (caller->options->both_ways)
        query_start(&reverse, caller->sessions, 1, call_back_order(caller, quota));
    caller->running = caller->flow_count;
    for (uint32_t i = 0; i < caller->flow_count; i++)
        flow_start(&caller->flows[i], quota);

    if ((quota->rate > 0 ? run_open_loop(caller) : run_closed_loop(caller, &reverse)) < 0)
        give_up(caller, APP_FAILED, "%s", verve_errmsg());
    caller->reverse_ns = now_ns() - started;
    caller->reverse_calls = counter(caller, VERVE_REQUESTS) - served;
    abandon_flows(caller);
    if (!caller->options->both_ways)
        return;
    json_decref(query_finish(&reverse, caller->worker->endpoint));
    caller->reverse_errors = reverse.error && reverse.error != -EINTR;
    if (reverse.error)
        query_failed(caller, &reverse, "calls failed on their way back from");
}

/* ---- Counters of both ends ---- */

static bool read_server_costs(struct caller *caller, struct costs *costs)
{
    bool ending = stop_requested() || caller->status != APP_OK;
    struct query query = {
        .method = METHOD_COUNTERS,
        .timeout = ending ? COUNTERS_TIMEOUT : CONTROL_TIMEOUT,
        .ignores_stop = ending,
    };
    json_t *replies = ask(caller, &query, 0, caller->session_count, json_object());

    *costs = (struct costs){0};
    for (size_t i = 0; i < json_array_size(replies); i++) {
        const json_t *reply = json_array_get(replies, i);
        costs->retransmits += (uint64_t)json_integer_value(json_object_get(reply, "retransmits"));
        costs->bytes_copied += (uint64_t)json_integer_value(json_object_get(reply, "bytes_copied"));
    }
    json_decref(replies);
    if (query.error && !ending)
        query_failed(caller, &query, "cannot read the counters of");
    return !query.error;
}

static struct costs read_own_costs(const struct caller *caller)
{
    return (struct costs){counter(caller, VERVE_RETRANSMITS), counter(caller, VERVE_BYTES_COPIED)};
}

static struct costs costs_since(struct costs before, struct costs now)
{
    return (struct costs){now.retransmits - before.retransmits,
                          now.bytes_copied - before.bytes_copied};
}

void caller_count_costs(void *arg)
{
    struct caller *caller = arg;
    struct costs now;

    caller->own_costs = costs_since(caller->own_costs, read_own_costs(caller));
    caller->server_costs_known = read_server_costs(caller, &now);
    caller->server_costs =
        caller->server_costs_known ? costs_since(caller->server_costs, now) : (struct costs){0};
}

/* ---- One result ---- */

static bool create_flows(struct caller *caller)
{
    const struct workload probe = {PROBE_SIZE, PROBE_SIZE, 1, .verify = caller->options->verify};
    bool incast = caller->options->mode == MODE_INCAST;

    caller->ordinary_memory = false;
    for (uint32_t i = 0; i < caller->flow_count; i++) {
        struct flow *flow = &caller->flows[i];
        bool is_probe = i == caller->load_count;
        *flow = (struct flow){
            .sessions = &caller->sessions[i],
            .session_count = incast ? 1 : caller->session_count,
            .latency = is_probe ? &caller->probe_latency : &caller->latency,
            .finished = flow_finished,
            .owner = caller,
        };
        if (flow_create(flow, caller->worker->endpoint,
                        is_probe ? &probe : &caller->trial->workload)) {
            give_up(caller, APP_FAILED, "%s", flow->problem);
            return false;
        }
        caller->ordinary_memory |=
            buffer_is_ordinary(&flow->requests) || buffer_is_ordinary(&flow->responses);
    }
    return true;
}

static bool negotiate_replies(struct caller *caller)
{
    const struct workload *workload = &caller->trial->workload;
    struct service *service = &caller->worker->service;
    struct query query = {.method = METHOD_REPLY_FORMAT, .timeout = CONTROL_TIMEOUT};
    size_t reply_size = workload->reply_size == workload->size ? 0 : workload->reply_size;
    size_t larger = reply_size > workload->size ? reply_size : workload->size;

    if (larger > caller->path.max_message) {
        give_up(caller, APP_BAD_USAGE,
                "%zu bytes is above max_message, %llu; give both ends --set max_message=%zu",
                larger, (unsigned long long)caller->path.max_message, larger);
        return false;
    }
    if (workload->bodies) /* then each call says it */
        reply_size = 0;
    json_decref(ask(
        caller, &query, 0, caller->session_count,
        json_pack("{s:I,s:b}", "reply_size", (json_int_t)reply_size, "verify", workload->verify)));
    if (query.error)
        query_failed(caller, &query, "cannot prepare the run with");
    else if (caller->options->both_ways &&
             reply_format_set(&service->format, service, reply_size, workload->verify))
        give_up(caller, APP_FAILED, "no memory for a reply of %zu bytes", reply_size);
    return caller->status == APP_OK;
}

void caller_prepare(void *arg)
{
    struct caller *caller = arg;
    const struct options *options = caller->options;

    if (!negotiate_replies(caller) || !create_flows(caller))
        return;
    /* Even with no warm-up, the server's sessions for -b must be up before the clock starts. */
    struct quota warmup = {.seconds = options->warmup, .calls = caller->session_count};
    if (options->warmup > 0 || options->both_ways)
        run_flows(caller, &warmup);
    if (caller->status != APP_OK || stop_requested())
        return;
    read_server_costs(caller, &caller->server_costs);
    caller->own_costs = read_own_costs(caller);
    memset(&caller->latency, 0, sizeof(caller->latency));
    memset(&caller->probe_latency, 0, sizeof(caller->probe_latency));
    for (uint32_t i = 0; i < caller->flow_count; i++)
        atomic_store(&caller->flows[i].calls, 0);
}

void caller_measure(void *arg)
{
    struct caller *caller = arg;
    struct quota quota = caller->trial->quota;

    quota.calls = share_of(caller, quota.calls);
    quota.rate /= caller->options->threads;
    run_flows(caller, &quota);
}

void caller_release_buffers(struct caller *caller)
{
    for (uint32_t i = 0; caller->flows && i < caller->flow_count; i++)
        flow_destroy(&caller->flows[i]);
}

void caller_destroy(struct caller *caller)
{
    caller_release_buffers(caller);
    json_decref(caller->hello);
    free(caller->flows);
    free(caller->sessions);
}
