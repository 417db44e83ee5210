#include "incast.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "common/app.h"
#include "console.h"
#include "query.h"
#include "result.h"
#include "stop.h"

#define BARRIER_SECONDS 60

/* Takes `share`. Returns every client's, or NULL after saying why. */
static json_t *wait_at_barrier(struct caller *caller, json_t *share)
{
    struct query query = {.method = METHOD_BARRIER, .timeout = BARRIER_SECONDS};
    int clients = caller->options->clients;

    progress_show("incast", 0, "waiting for the other clients");
    query_start(&query, caller->sessions, 1,
                json_pack("{s:i,s:o}", "clients", clients, "share", share));
    json_t *replies = query_finish(&query, caller->worker->endpoint);
    json_t *shares = json_incref(json_object_get(json_array_get(replies, 0), "shares"));
    json_decref(replies);
    progress_clear();
    if (query.error == -ETIMEDOUT)
        say("fewer than %d clients reached %s within %d s", clients, caller->address,
            BARRIER_SECONDS);
    else if (query.error && query.error != -EINTR)
        say("cannot synchronise with the other clients at %s: %s", caller->address, query.problem);
    return shares;
}

int incast_gather(struct caller *callers)
{
    if (callers->options->clients == 1)
        return APP_OK;
    json_t *shares = wait_at_barrier(callers, json_null());
    int status = shares ? APP_OK : APP_FAILED;
    json_decref(shares);
    return status;
}

static json_t *own_flows(const struct caller *callers)
{
    char host[HOST_NAME_MAX + 1] = "";
    json_t *flows = json_array();

    gethostname(host, sizeof(host) - 1);
    for (int thread = 0; thread < callers->options->threads; thread++) {
        for (uint32_t i = 0; i < callers[thread].load_count; i++) {
            const struct flow *flow = &callers[thread].flows[i];
            double rate = flow->calls ? (double)flow->calls / flow_seconds(flow) : 0;
            json_array_append_new(flows, json_pack("{s:s,s:I,s:I,s:f}", "host", host, "calls",
                                                   (json_int_t)flow->calls, "errors",
                                                   (json_int_t)flow->errors, "gbps",
                                                   gigabits_per_second(rate, flow->workload.size)));
        }
    }
    return flows;
}

static double sum_of(const json_t *flows, const char *key)
{
    double sum = 0;

    for (size_t i = 0; i < json_array_size(flows); i++)
        sum += field_number(json_array_get(flows, i), key);
    return sum;
}

double jain_fairness(const json_t *flows)
{
    double sum = sum_of(flows, "gbps"), squares = 0;

    for (size_t i = 0; i < json_array_size(flows); i++) {
        double gbps = field_number(json_array_get(flows, i), "gbps");
        squares += gbps * gbps;
    }
    return squares > 0 ? sum * sum / ((double)json_array_size(flows) * squares) : 0;
}

int incast_summarise(struct caller *callers, json_t *result)
{
    json_t *flows = own_flows(callers);
    int clients = 1, status = APP_OK;

    if (callers->options->clients > 1 && !stop_requested()) {
        json_t *shares = wait_at_barrier(callers, json_incref(flows));
        if (shares) {
            json_decref(flows);
            flows = json_array();
            clients = (int)json_array_size(shares);
        } else {
            status = APP_FAILED;
        }
        for (size_t i = 0; i < json_array_size(shares); i++)
            json_array_extend(flows, json_array_get(shares, i));
        json_decref(shares);
    }
    if (sum_of(flows, "errors") > field_number(result, "errors")) {
        say("calls of another client failed");
        status = APP_FAILED;
    }
    double total = sum_of(flows, "gbps"), fairness = jain_fairness(flows);
    if (json_object_update_new(result,
                               json_pack("{s:i,s:f,s:f,s:o}", "clients", clients, "total_gbps",
                                         total, "fairness", fairness, "flows", flows)))
        return app_error(APP_FAILED, "out of memory");
    return status;
}
