#include "client.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "caller.h"
#include "common/app.h"
#include "console.h"
#include "incast.h"
#include "report.h"
#include "result.h"
#include "stop.h"
#include "timing.h"
#include "units.h"

#define PROGRESS_NS 200000000

/* Of the closed loop's rate. They crowd where the curve bends. */
static const double load_steps[] = {0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.0, 1.1};

struct client {
    struct options *options;
    struct worker *workers;
    struct caller *callers;
    struct trial trial;
    struct report report;
};

static void show_progress(const struct client *client, const char *step, uint64_t started)
{
    const struct quota *quota = &client->trial.quota;
    double seconds = ns_to_seconds((double)(now_ns() - started));
    char label[64], detail[64], size[UNITS_SIZE], rate[UNITS_SIZE];
    double calls = 0;

    snprintf(label, sizeof(label), "%s %s", mode_name(client->options->mode),
             format_size(size, client->trial.workload.size));
    if (step) {
        progress_show(label, 0, step);
        return;
    }
    for (int i = 0; i < client->options->threads; i++)
        for (uint32_t flow = 0; flow < client->callers[i].load_count; flow++)
            calls += (double)atomic_load_explicit(&client->callers[i].flows[flow].calls,
                                                  memory_order_relaxed);
    snprintf(detail, sizeof(detail), "%s calls/s  %.2f Gb/s", format_count(rate, calls / seconds),
             8e-9 * calls * (double)client->trial.workload.size / seconds);
    progress_show(label,
                  quota->seconds > 0 ? seconds / quota->seconds : calls / (double)quota->calls,
                  detail);
}

/* Runs `job` on every caller's thread, and returns an exit status. `step` names it on the progress
 * line; NULL shows the running figures. */
static int run_step(struct client *client, void (*job)(void *arg), const char *step)
{
    uint64_t started = now_ns();
    int count = 0, status = APP_OK;

    while (status == APP_OK && count < client->options->threads) {
        status = worker_start(&client->workers[count], job, &client->callers[count]);
        count += status == APP_OK;
    }
    for (int i = 0; i < count; i++)
        while (!worker_join(&client->workers[i], PROGRESS_NS))
            show_progress(client, step, started);
    progress_clear();
    for (int i = 0; status == APP_OK && i < count; i++)
        status = client->callers[i].status;
    return status == APP_OK && stop_requested() ? APP_FAILED : status;
}

static void explain_failure(const struct client *client)
{
    for (int i = 0; i < client->options->threads; i++) {
        if (client->callers[i].problem[0]) {
            say("%s", client->callers[i].problem);
            return;
        }
    }
    if (stop_requested())
        say("interrupted");
}

static void pin_beside_servers(struct client *client)
{
    const char *machine = machine_id();
    cpu_set_t taken;

    CPU_ZERO(&taken);
    for (int i = 0; i < client->options->threads; i++) {
        const char *theirs;
        json_t *cores;
        if (json_unpack(client->callers[i].hello, "{s:s,s:o}", "machine", &theirs, "cores",
                        &cores) ||
            strcmp(theirs, machine) != 0)
            continue;
        for (size_t at = 0; at < json_array_size(cores); at++)
            CPU_SET((size_t)json_integer_value(json_array_get(cores, at)), &taken);
    }
    workers_pin(client->workers, client->options, &taken);
}

/* `*result` is set whenever the clock was started, even if the run then failed. */
static int measure(struct client *client, json_t **result)
{
    bool incast = client->options->mode == MODE_INCAST;
    int status = run_step(client, caller_prepare, "warming up");

    if (status == APP_OK && incast)
        status = incast_gather(client->callers);
    if (status != APP_OK)
        return status;
    status = run_step(client, caller_measure, NULL);
    bool interrupted = stop_requested();
    int counted = run_step(client, caller_count_costs, "reading counters");

    *result = result_create(client->callers, interrupted, &client->report.latency);
    if (!*result)
        return app_error(APP_FAILED, "out of memory");
    if (incast && incast_summarise(client->callers, *result) != APP_OK)
        return APP_FAILED;
    return status == APP_OK ? counted : status;
}

/* With `rate`, that receives the calls a second and nothing is reported. */
static int run_trial(struct client *client, double *rate)
{
    json_t *result = NULL;
    int status = measure(client, &result);

    for (int i = 0; i < client->options->threads; i++)
        caller_release_buffers(&client->callers[i]);
    if (rate)
        *rate = json_number_value(json_object_get(result, "calls_per_sec"));
    else if (result && report_add(&client->report, result) != APP_OK)
        status = APP_FAILED;
    json_decref(result);
    return status;
}

static int sweep_sizes(struct client *client)
{
    int status = APP_OK;

    for (int i = 0; status == APP_OK && i < client->options->size_count; i++) {
        client->trial.workload = options_workload(client->options, client->options->sizes[i]);
        status = run_trial(client, NULL);
    }
    return status;
}

static int sweep_load(struct client *client)
{
    const struct options *options = client->options;
    int count = options->rate_count, status = APP_OK;
    double peak = 0;

    if (count == 0) {
        count = sizeof(load_steps) / sizeof(load_steps[0]);
        status = run_trial(client, &peak);
    }
    for (int i = 0; status == APP_OK && i < count; i++) {
        client->trial.quota.rate =
            options->rate_count ? (double)options->rates[i] : ceil(peak * load_steps[i]);
        status = run_trial(client, NULL);
    }
    return status;
}

static int create_callers(struct client *client)
{
    const struct options *options = client->options;
    size_t bytes = (size_t)options->threads * sizeof(*client->callers);

    client->callers = aligned_alloc(_Alignof(struct caller), bytes);
    if (!client->callers)
        return app_error(APP_FAILED, "out of memory");
    memset(client->callers, 0, bytes);
    for (int i = 0; i < options->threads; i++) {
        struct caller *caller = &client->callers[i];
        caller->options = options;
        caller->worker = &client->workers[i];
        caller->index = i;
        caller->address = options->addresses.items[i % options->addresses.count];
        caller->trial = &client->trial;
    }
    return APP_OK;
}

static int connect_and_run(struct client *client)
{
    int status = run_step(client, caller_connect, "connecting");

    if (status == APP_OK) {
        pin_beside_servers(client);
        for (int i = 0; i < client->options->threads; i++)
            client->options->bodies |=
                json_is_true(json_object_get(client->callers[i].hello, "gpu"));
        client->trial.workload.bodies = client->options->bodies;
        status = client->options->mode == MODE_LOAD ? sweep_load(client) : sweep_sizes(client);
    }
    int reported = report_finish(&client->report);
    if (status != APP_OK)
        explain_failure(client);
    for (int i = 0; i < client->options->threads; i++)
        caller_destroy(&client->callers[i]);
    return status == APP_OK ? reported : status;
}

int run_client(struct options *options)
{
    struct client client = {
        .options = options,
        .trial = {options_workload(options, options->sizes[0]),
                  {.calls = options->calls, .seconds = options->seconds}},
        .report = {.options = options},
    };
    int status = workers_open(&client.workers, options);

    if (status == APP_OK)
        status = create_callers(&client);
    if (status == APP_OK)
        status = connect_and_run(&client);
    workers_close(client.workers, options->threads);
    free(client.callers);
    return status;
}
