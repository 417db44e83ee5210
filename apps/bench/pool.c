#include "pool.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/app.h"
#include "console.h"
#include "histogram.h"
#include "protocol.h"
#include "stop.h"
#include "timing.h"
#include "worker.h"

struct pool_call {
    struct verve_call call;
    uint64_t due;
    struct pool_call *next_idle;
};

struct tally {
    uint64_t calls, errors, errors_not_run;
    struct histogram latency; /* of the calls that succeeded */
};

struct pool_run {
    const struct options *options;
    verve_endpoint *endpoint;
    verve_session *pool;
    struct pool_call *idle;
    uint32_t in_flight;
    struct tally tally;
};

static void on_done(struct verve_call *call)
{
    struct pool_run *run = call->arg;
    struct pool_call *own = container_of(call, struct pool_call, call);

    run->tally.calls++;
    if (!call->status)
        histogram_add(&run->tally.latency, now_ns() - own->due);
    else if (!run->tally.errors++)
        say("the first failure: %s", verve_errmsg());
    run->tally.errors_not_run += call->status && !call->may_have_run;
    run->in_flight--;
    own->next_idle = run->idle;
    run->idle = own;
}

/* With a rate, a call's time counts from when it was due. */
static int run_for(struct pool_run *run, double seconds)
{
    const struct options *options = run->options;
    double gap = options->rate_count ? 1e9 / (double)options->rates[0] : 0;
    uint64_t began = now_ns(), end = began + ns_from_seconds(seconds), started = 0;

    for (;;) {
        uint64_t now = now_ns(), due = gap ? began + (uint64_t)(gap * (double)started) : now;
        bool may_start = now < end && !stop_requested();
        if (!may_start && !run->in_flight)
            return APP_OK;
        if (!may_start || !run->idle || due > now) {
            uint64_t idle_ns = may_start && run->idle ? due - now : STOP_CHECK_NS;
            verve_wait(run->endpoint, options->events ? (int64_t)MIN(idle_ns, STOP_CHECK_NS) : 0);
            continue;
        }
        run->idle->due = due;
        if (verve_submit(run->pool, &run->idle->call))
            return app_error(APP_FAILED, "%s", verve_errmsg());
        run->idle = run->idle->next_idle;
        run->in_flight++;
        started++;
    }
}

static void report(const struct pool_run *run, const uint64_t *before, double seconds)
{
    const struct tally *tally = &run->tally;
    uint64_t after[VERVE_COUNTER_COUNT];

    verve_counters(run->endpoint, after, VERVE_COUNTER_COUNT);
    json_int_t retries = (json_int_t)(after[VERVE_RETRIES] - before[VERVE_RETRIES]);
    json_int_t hedges = (json_int_t)(after[VERVE_HEDGES] - before[VERVE_HEDGES]);
    double p50 = histogram_quantile(&tally->latency, 0.5) / 1e3;
    double p99 = histogram_quantile(&tally->latency, 0.99) / 1e3;
    if (run->options->format != FORMAT_JSON) {
        printf("%llu calls in %.1f s: p50 %.1f us, p99 %.1f us\n"
               "%llu failed, of which %llu never ran; %lld retries, %lld hedges\n",
               (unsigned long long)tally->calls, seconds, p50, p99,
               (unsigned long long)tally->errors, (unsigned long long)tally->errors_not_run,
               retries, hedges);
        return;
    }
    json_t *line = json_pack(
        "{s:s,s:I,s:f,s:f,s:f,s:I,s:I,s:I,s:I}", "test", "pool", "calls", (json_int_t)tally->calls,
        "seconds", seconds, "p50_us", p50, "p99_us", p99, "errors", (json_int_t)tally->errors,
        "errors_not_run", (json_int_t)tally->errors_not_run, "retries", retries, "hedges", hedges);
    if (json_dumpf(line, stdout, JSON_COMPACT | JSON_REAL_PRECISION(6)) == 0)
        putchar('\n');
    json_decref(line);
}

static int measure(struct pool_run *run)
{
    uint64_t before[VERVE_COUNTER_COUNT];
    int status = run_for(run, run->options->warmup);

    memset(&run->tally, 0, sizeof(run->tally));
    verve_counters(run->endpoint, before, VERVE_COUNTER_COUNT);
    uint64_t began = now_ns();
    if (status == APP_OK)
        status = run_for(run, run->options->seconds);
    if (status == APP_OK)
        report(run, before, ns_to_seconds((double)(now_ns() - began)));
    return run->tally.errors ? APP_FAILED : status;
}

static int connect_pool(struct pool_run *run, const struct worker *worker)
{
    const struct list *addresses = &run->options->addresses;
    char list[sizeof(addresses->text) + LIST_MAX];
    char *end = list;

    for (int i = 0; i < addresses->count; i++)
        end = stpcpy(stpcpy(end, addresses->items[i]), " ");
    run->endpoint = worker->endpoint;
    if (verve_connect_pool(run->endpoint, list, worker->session_keys, &run->pool))
        return app_error(APP_BAD_USAGE, "%s", verve_errmsg());
    return APP_OK;
}

int run_pool(const struct options *options)
{
    static struct pool_run run;
    struct workload workload = options_workload(options, options->sizes[0]);
    struct pool_call *calls = calloc(workload.depth, sizeof(*calls));
    void *request = calloc(1, workload.size + 1);
    struct worker *worker = NULL;
    int status =
        calls && request ? workers_open(&worker, options) : app_error(APP_FAILED, "out of memory");

    run.options = options;
    for (uint32_t i = 0; calls && i < workload.depth; i++) {
        calls[i].call = (struct verve_call){.method = METHOD_WORK,
                                            .flags = options->call_flags,
                                            .request = request,
                                            .request_len = workload.size,
                                            .done = on_done,
                                            .arg = &run};
        calls[i].next_idle = run.idle;
        run.idle = &calls[i];
    }
    if (worker && status == APP_OK)
        status = connect_pool(&run, worker);
    if (status == APP_OK)
        status = measure(&run);
    workers_close(worker, options->threads);
    free(calls);
    free(request);
    return status;
}
