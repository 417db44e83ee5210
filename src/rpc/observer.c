#include "rpc/observer.h"

#include "base/error.h"
#include "rpc/trace.h"
#include "transport/call/call.h"
#include "transport/call/request.h"

#include <errno.h>
#include <inttypes.h>

#define NAME_SIZE 64
#define NAME_CHARACTERS                                                                            \
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"                                         \
    "0123456789_./:-"

/* Bucket i ends at 2^(10 + i) ns, from 1 us to 34 s. The last has no end. */
#define FIRST_SHIFT 10
#define BUCKETS     27

/* All methods that the server lacks count as this one, so that no peer can make series at will. */
#define UNKNOWN_METHOD (UINT16_MAX + 1)
#define PAGE           256

/* clang-format off */
#define STATUS(name) {-(name), #name}
static const struct {
    int value;
    const char *name;
} statuses[] = {
    {0, "ok"}, STATUS(EREMOTEIO), STATUS(ETIMEDOUT), STATUS(ECANCELED), STATUS(EBUSY),
    STATUS(ENOSYS), STATUS(EMSGSIZE), STATUS(EOVERFLOW), STATUS(ESHUTDOWN), STATUS(ENOTCONN),
    STATUS(ENOBUFS), STATUS(ENOMEM), STATUS(ECONNRESET), STATUS(EHOSTDOWN), STATUS(EHOSTUNREACH),
    STATUS(EBADMSG), STATUS(EACCES), STATUS(EUSERS), {1, "other"},
};
/* clang-format on */

enum family {
    CALLS,
    REQUESTS,
    CALL_TIME,
    REQUEST_TIME,
    QUEUE_TIME,
    HANDLER_TIME
};

static const struct {
    const char *name, *help;
} families[OBSERVER_FAMILIES] = {
    [CALLS] = {"verve_method_calls_total", "Calls completed, by method and status."},
    [REQUESTS] = {"verve_method_requests_total", "Requests ended, by method and status."},
    [CALL_TIME] = {"verve_call_seconds", "From submission to completion, with any retries."},
    [REQUEST_TIME] = {"verve_request_seconds", "From a request's arrival to its end."},
    [QUEUE_TIME] = {"verve_queue_seconds", "From a request's arrival to its handler."},
    [HANDLER_TIME] = {"verve_handler_seconds", "From the start of a handler to its answer."},
};

/* Each count has one writer, and any thread may read it. */
struct histogram {
    _Atomic uint64_t counts[BUCKETS], sum;
};

struct method_stats {
    _Atomic uint64_t by_status[CALL_TIME][COUNT_OF(statuses)];
    struct histogram times[OBSERVER_FAMILIES - CALL_TIME];
    char name[NAME_SIZE];
};

/* The pointers and the names change under endpoint->sessions_lock. */
struct observer {
    verve_observer *hook;
    void *arg;
    struct method_stats **pages[UNKNOWN_METHOD / PAGE + 1];
};

static struct method_stats *find_stats(const struct observer *observer, uint32_t method)
{
    struct method_stats **page = observer ? observer->pages[method / PAGE] : NULL;
    return page ? page[method % PAGE] : NULL;
}

/* NULL if out of memory. */
static struct method_stats *stats_of(struct verve_endpoint *endpoint, uint32_t method)
{
    struct method_stats *stats = find_stats(endpoint->observer, method);
    if (stats)
        return stats;
    pthread_mutex_lock(&endpoint->sessions_lock);
    if (!endpoint->observer)
        endpoint->observer = calloc(1, sizeof(struct observer));
    struct method_stats ***page =
        endpoint->observer ? &endpoint->observer->pages[method / PAGE] : NULL;
    if (page && !*page)
        *page = calloc(PAGE, sizeof(struct method_stats *));
    if (page && *page)
        stats = (*page)[method % PAGE] = calloc(1, sizeof(*stats));
    pthread_mutex_unlock(&endpoint->sessions_lock);
    return stats;
}

void observer_free(struct observer *observer)
{
    for (size_t page = 0; observer && page < COUNT_OF(observer->pages); page++) {
        for (size_t i = 0; observer->pages[page] && i < PAGE; i++)
            free(observer->pages[page][i]);
        free(observer->pages[page]);
    }
    free(observer);
}

/* ---- Recording ---- */

static void add(_Atomic uint64_t *count, uint64_t amount)
{
    atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + amount,
                          memory_order_relaxed);
}

static void record_time(struct method_stats *stats, enum family family, int64_t ns)
{
    struct histogram *histogram = &stats->times[family - CALL_TIME];
    uint64_t units = (uint64_t)(MAX(ns, 1) - 1) >> FIRST_SHIFT;
    int bucket = units ? 64 - __builtin_clzll(units) : 0;
    add(&histogram->counts[MIN(bucket, BUCKETS - 1)], 1);
    add(&histogram->sum, (uint64_t)MAX(ns, 0));
}

static void record(struct method_stats *stats, const struct verve_observation *seen)
{
    size_t status = 0;
    while (status < COUNT_OF(statuses) - 1 && statuses[status].value != seen->status)
        status++;
    add(&stats->by_status[seen->serving ? REQUESTS : CALLS][status], 1);
    record_time(stats, seen->serving ? REQUEST_TIME : CALL_TIME, seen->total_ns);
    if (!seen->serving || !seen->attempts)
        return;
    record_time(stats, QUEUE_TIME, seen->queued_ns);
    record_time(stats, HANDLER_TIME, seen->total_ns - seen->queued_ns);
}

void observer_report(struct verve_endpoint *endpoint, struct verve_observation *seen,
                     const struct trace_context *trace, bool is_known)
{
    struct method_stats *stats = stats_of(endpoint, is_known ? seen->method : UNKNOWN_METHOD);
    if (stats)
        record(stats, seen);
    if (!endpoint->observer->hook)
        return;
    char text[VERVE_TRACE_SIZE];
    trace_format(trace, text);
    seen->trace = text;
    seen->name = stats ? stats->name : "";
    endpoint->observer->hook(seen, endpoint->observer->arg);
    seen->trace = NULL;
}

static void observe_request(struct connection *connection, const struct verve_request *request,
                            uint16_t method, enum outcome outcome)
{
    static const struct trace_context no_trace;
    const struct server *server = &connection->table.context->server;
    struct verve_observation seen = {
        .serving = 1,
        .method = method,
        .status = outcome_status(outcome),
        .peer = connection->path.name,
    };
    if (request) {
        bool is_sent = outcome <= OUTCOME_FAILED;
        seen.code = is_sent ? request->code : 0;
        seen.attempts = request->started_at != 0;
        seen.request_bytes = (uint64_t)request->len + request->body_len;
        if (!outcome)
            seen.reply_bytes =
                request->reply_len +
                (request->transfer ? request->transfer->parts[PART_OF_REPLY + PART_BODY].size : 0);
        seen.total_ns = request->arrived_at ? clock_now() - request->arrived_at : 0;
        seen.queued_ns =
            request->started_at ? request->started_at - request->arrived_at : seen.total_ns;
    }
    observer_report(endpoint_of(connection), &seen, request ? &request->trace : &no_trace,
                    method < server->method_count && server->methods[method].handler);
}

int verve_observe(verve_endpoint *endpoint, verve_observer *observer, void *arg)
{
    BORROW(endpoint);
    struct server *server = &endpoint->engine.calls.server;
    if (!loop_take_work(endpoint))
        return refuse_thread(endpoint);
    if (!stats_of(endpoint, UNKNOWN_METHOD))
        return fail(-ENOMEM, "out of memory for an observer");
    endpoint->observer->hook = observer;
    endpoint->observer->arg = arg;
    server->observe = observe_request;
    for (uint32_t i = 0; i < server->method_count; i++)
        method_slow_down(&server->methods[i]);
    set_owner(endpoint, this_thread());
    return 0;
}

int verve_name_method(verve_endpoint *endpoint, uint16_t method, const char *name)
{
    BORROW(endpoint);
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    size_t len = name ? strlen(name) : 0;
    if (!len || len >= NAME_SIZE || name[strspn(name, NAME_CHARACTERS)])
        return fail(-EINVAL, "a method's name has 1 to %d letters, digits and any of _./:-",
                    NAME_SIZE - 1);
    struct method_stats *stats = stats_of(endpoint, method);
    if (!stats)
        return fail(-ENOMEM, "out of memory for a method's name");
    pthread_mutex_lock(&endpoint->sessions_lock);
    memcpy(stats->name, name, len + 1);
    pthread_mutex_unlock(&endpoint->sessions_lock);
    return 0;
}

/* ---- Printing ---- */

struct printer {
    FILE *out;
    enum family family;
    const char *labels;
    bool *has_heading;
    char method[NAME_SIZE + 40]; /* its labels */
};

/* Up to the end of the labels. */
static void begin_sample(const struct printer *printer, const char *suffix)
{
    const char *name = families[printer->family].name;
    if (!*printer->has_heading)
        fprintf(printer->out, "# HELP %s %s\n# TYPE %s %s\n", name, families[printer->family].help,
                name, printer->family < CALL_TIME ? "counter" : "histogram");
    *printer->has_heading = true;
    fprintf(printer->out, "%s%s{%s,%s", name, suffix, printer->labels, printer->method);
}

static void print_counts(const struct printer *printer, const _Atomic uint64_t *counts)
{
    for (size_t i = 0; i < COUNT_OF(statuses); i++) {
        uint64_t count = counts[i];
        if (!count)
            continue;
        begin_sample(printer, "");
        fprintf(printer->out, ",status=\"%s\"} %" PRIu64 "\n", statuses[i].name, count);
    }
}

static void print_histogram(const struct printer *printer, const struct histogram *histogram)
{
    uint64_t up_to[BUCKETS];
    uint64_t count = 0;
    for (int i = 0; i < BUCKETS; i++)
        up_to[i] = count += histogram->counts[i];
    if (!count)
        return;
    for (int i = 0; i < BUCKETS; i++) {
        begin_sample(printer, "_bucket");
        if (i < BUCKETS - 1) /* not %f, which follows the locale */
            fprintf(printer->out, ",le=\"%" PRIu64 "e-9\"", (uint64_t)1 << (FIRST_SHIFT + i));
        else
            fputs(",le=\"+Inf\"", printer->out);
        fprintf(printer->out, "} %" PRIu64 "\n", up_to[i]);
    }
    begin_sample(printer, "_sum");
    fprintf(printer->out, "} %" PRIu64 "e-9\n", (uint64_t)histogram->sum);
    begin_sample(printer, "_count");
    fprintf(printer->out, "} %" PRIu64 "\n", count);
}

void observer_print(FILE *out, struct verve_endpoint *endpoint, int family, const char *labels,
                    bool *has_heading)
{
    struct printer printer = {.out = out, .family = family, .labels = labels};
    printer.has_heading = has_heading;
    pthread_mutex_lock(&endpoint->sessions_lock);
    for (uint32_t method = 0; endpoint->observer && method <= UNKNOWN_METHOD; method++) {
        const struct method_stats *stats = find_stats(endpoint->observer, method);
        if (!endpoint->observer->pages[method / PAGE])
            method += PAGE - 1;
        if (!stats)
            continue;
        if (method == UNKNOWN_METHOD)
            snprintf(printer.method, sizeof(printer.method), "method=\"unknown\"");
        else
            snprintf(printer.method, sizeof(printer.method), "method=\"%u%s%s\"", method,
                     stats->name[0] ? "\",method_name=\"" : "", stats->name);
        if (family < CALL_TIME)
            print_counts(&printer, stats->by_status[family]);
        else
            print_histogram(&printer, &stats->times[family - CALL_TIME]);
    }
    pthread_mutex_unlock(&endpoint->sessions_lock);
}
