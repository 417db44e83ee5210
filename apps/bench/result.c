#include "result.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cores.h"
#include "gpu.h"
#include "timing.h"

struct totals {
    uint64_t calls, errors, unsent, sessions;
    uint64_t started, ended; /* ns */
    uint64_t reverse_calls;
    double reverse_rate;
    struct costs both_ends;
    uint64_t server_copied;
    bool server_unknown, ordinary_memory;
};

static double per_second(uint64_t calls, uint64_t ns)
{
    return ns ? (double)calls / ns_to_seconds((double)ns) : 0;
}

double flow_seconds(const struct flow *flow)
{
    return ns_to_seconds((double)(flow->ended - flow->started));
}

double gigabits_per_second(double calls_per_second, size_t size)
{
    return 8e-9 * calls_per_second * (double)size;
}

static void add_caller(struct totals *totals, const struct caller *caller)
{
    for (uint32_t i = 0; i < caller->flow_count; i++) {
        const struct flow *flow = &caller->flows[i];
        totals->errors += flow->errors;
        if (i == caller->load_count)
            break;
        totals->calls += flow->calls;
        totals->unsent += flow->unsent;
        totals->sessions += flow->session_count;
        totals->started = flow->started < totals->started ? flow->started : totals->started;
        totals->ended = flow->ended > totals->ended ? flow->ended : totals->ended;
    }
    totals->errors += caller->reverse_errors;
    totals->reverse_calls += caller->reverse_calls;
    totals->reverse_rate += per_second(caller->reverse_calls, caller->reverse_ns);
    totals->both_ends.retransmits +=
        caller->own_costs.retransmits + caller->server_costs.retransmits;
    totals->both_ends.bytes_copied +=
        caller->own_costs.bytes_copied + caller->server_costs.bytes_copied;
    totals->server_copied += caller->server_costs.bytes_copied;
    totals->server_unknown |= !caller->server_costs_known;
    totals->ordinary_memory |= caller->ordinary_memory;
}

/* The setters leave a failure in `*result` as NULL, which jansson passes along. */
static void set(json_t **result, const char *key, json_t *value)
{
    if (json_object_set_new(*result, key, value)) {
        json_decref(*result);
        *result = NULL;
    }
}

static void set_count(json_t **result, const char *key, uint64_t count)
{
    set(result, key, json_integer((json_int_t)count));
}

/* Null where no call was timed, since 0 would read as a very good latency. */
static void set_latencies(json_t **result, const char *prefix, const struct histogram *latency)
{
    static const struct {
        const char *name;
        double fraction; /* negative: the mean */
    } figures[] = {{"min", 0},      {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99},
                   {"p999", 0.999}, {"max", 1},   {"mean", -1}};
    uint64_t samples = histogram_total(latency);
    char key[32];

    for (size_t i = 0; i < sizeof(figures) / sizeof(figures[0]); i++) {
        double ns = figures[i].fraction < 0 ? histogram_mean(latency)
                                            : histogram_quantile(latency, figures[i].fraction);
        snprintf(key, sizeof(key), "%s%s_us", prefix, figures[i].name);
        set(result, key, samples ? json_real(1e6 * ns_to_seconds(ns)) : json_null());
    }
    snprintf(key, sizeof(key), "%ssamples", prefix);
    set_count(result, key, samples);
}

static json_t *transport_names(unsigned transports)
{
    char names[32] = "";

    for (unsigned i = 0; i <= VERVE_TRANSPORT_DC; i++)
        if (transports & 1u << i)
            snprintf(names + strlen(names), sizeof(names) - strlen(names), "%s%s",
                     names[0] ? "," : "", verve_transport_name((enum verve_transport)i));
    return json_string(names);
}

static json_t *text_or_null(const char *text)
{
    json_t *string = text[0] ? json_string(text) : NULL;

    return string ? string : json_null();
}

static json_t *describe_endpoint(const struct caller *caller)
{
    const struct verve_endpoint_info *info = &caller->worker->info;
    bool on_nic = info->device[0] &&
                  caller->transports & ~(1u << VERVE_TRANSPORT_UDP | 1u << VERVE_TRANSPORT_SHM);
    const struct options *options = caller->options;
    json_t *endpoint = json_object();
    char rails[TEXT_SIZE] = "";

    verve_config_get(options->nics[caller->index % options->nic_count], "rails", rails,
                     sizeof(rails));
    set(&endpoint, "transport", transport_names(caller->transports));
    set(&endpoint, "direct", json_boolean(info->direct & caller->transports));
    set(&endpoint, "device", text_or_null(on_nic ? info->device : ""));
    set(&endpoint, "rails", text_or_null(on_nic && strcmp(rails, "none") != 0 ? rails : ""));
    set(&endpoint, "port", on_nic ? json_integer(info->port) : json_null());
    set(&endpoint, "gid_index", on_nic ? json_integer(info->gid_index) : json_null());
    set(&endpoint, "gid", text_or_null(on_nic ? info->gid : ""));
    set_count(&endpoint, "mtu", caller->path.mtu);
    set_count(&endpoint, "tos", caller->path.tos);
    set_count(&endpoint, "page_size", info->page_size);
    set(&endpoint, "core",
        caller->worker->core == NO_CORE ? json_null() : json_integer(caller->worker->core));
    set(&endpoint, "gpu", options->gpu == NO_GPU ? json_null() : json_integer(options->gpu));
    set(&endpoint, "server_gpu", json_boolean(json_is_true(json_object_get(caller->hello, "gpu"))));
    set(&endpoint, "server", json_string(caller->path.peer));
    return endpoint;
}

/* The first thread's set-up is repeated at the top, where a run on one NIC is read. */
static void set_setup(json_t **result, const struct caller *callers)
{
    static const char *const repeated[] = {"device", "port", "gid_index", "gid",
                                           "mtu",    "tos",  "page_size"};
    json_t *endpoints = json_array(), *cores = json_array();

    for (int i = 0; i < callers->options->threads; i++) {
        json_array_append_new(endpoints, describe_endpoint(&callers[i]));
        if (callers[i].worker->core != NO_CORE)
            json_array_append_new(cores, json_integer(callers[i].worker->core));
    }
    for (size_t i = 0; i < sizeof(repeated) / sizeof(repeated[0]); i++)
        set(result, repeated[i],
            json_incref(json_object_get(json_array_get(endpoints, 0), repeated[i])));
    set(result, "cores", cores);
    json_t *server_cores = json_object_get(callers->hello, "cores");
    set(result, "server_cores",
        json_is_array(server_cores) ? json_incref(server_cores) : json_array());
    set(result, "events", json_boolean(callers->options->events));
    set(result, "endpoints", endpoints);
}

static void set_throughput(json_t **result, const struct caller *callers,
                           const struct totals *totals)
{
    const struct trial *trial = callers->trial;
    uint64_t ns = totals->ended - totals->started;
    double rate = per_second(totals->calls, ns) + totals->reverse_rate;

    set_count(result, "calls", totals->calls + totals->reverse_calls);
    set_count(result, "errors", totals->errors);
    set(result, "seconds", json_real(ns_to_seconds((double)ns)));
    set(result, "calls_per_sec", json_real(rate));
    set(result, "gbps", json_real(gigabits_per_second(rate, trial->workload.size)));
    set(result, "reply_gbps", json_real(gigabits_per_second(rate, trial->workload.reply_size)));
    if (callers->options->both_ways)
        set(result, "reverse_calls_per_sec", json_real(totals->reverse_rate));
    if (trial->quota.rate > 0) {
        set(result, "offered_per_sec", json_real(trial->quota.rate));
        set_count(result, "unsent", totals->unsent);
    }
}

json_t *result_create(const struct caller *callers, bool interrupted, struct histogram *latency)
{
    const struct options *options = callers->options;
    const struct workload *workload = &callers->trial->workload;
    struct totals totals = {.started = UINT64_MAX};
    unsigned transports = 0;
    json_t *result = json_object();

    memset(latency, 0, sizeof(*latency));
    for (int i = 0; i < options->threads; i++) {
        add_caller(&totals, &callers[i]);
        histogram_merge(latency, &callers[i].latency);
        transports |= callers[i].transports;
    }
    set(&result, "test", json_string(mode_name(options->mode)));
    set(&result, "transport", transport_names(transports));
    set_count(&result, "size", workload->size);
    set_count(&result, "reply_size", workload->reply_size);
    set_throughput(&result, callers, &totals);
    set_latencies(&result, "", latency);
    if (options->mode == MODE_INCAST) {
        *latency = callers->probe_latency;
        set_latencies(&result, "probe_", latency);
    }
    set_count(&result, "retransmits", totals.both_ends.retransmits);
    set_count(&result, "bytes_copied", totals.both_ends.bytes_copied);
    set(&result, "server_bytes_copied",
        totals.server_unknown ? json_null() : json_integer((json_int_t)totals.server_copied));
    set(&result, "registered", json_boolean(!totals.ordinary_memory));
    set_count(&result, "depth", workload->depth);
    set_count(&result, "threads", (uint64_t)options->threads);
    set_count(&result, "sessions", totals.sessions);
    set(&result, "bidirectional", json_boolean(options->both_ways));
    set(&result, "verified", json_boolean(workload->verify));
    set(&result, "interrupted", json_boolean(interrupted));
    set_setup(&result, callers);
    return result;
}
