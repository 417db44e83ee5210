/* The tests that verve-bench runs, and what RPC costs over raw verbs. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/fields.h"
#include "bench/stop.h"
#include "bench/units.h"
#include "checks.h"
#include "placement.h"
#include "run.h"
#include "verdict.h"

#define INCAST_SENDERS  4 /* on each NIC */
#define INCAST_ATTEMPTS 3
#define DROPS_NAMED     8

static const struct {
    const char *mode, *field, *unit;
    uint64_t size;
} kinds[TEST_COUNT] = {
    [TEST_VERVE_LAT] = {"lat", "p50_us", "us", 32},
    [TEST_VERVE_RATE] = {"rate", "calls_per_sec", "calls/s", 32},
    [TEST_VERVE_BW] = {"bw", "gbps", "Gb/s", 1 << 20},
    [TEST_INCAST] = {"incast", "total_gbps", "Gb/s", 1 << 20},
};

static void compose_common(const struct run *run, struct process *process, const char *mode)
{
    command_for_verve(&process->command, "verve-bench", process->nic, run->options);
    if (process->core == UNSET)
        command_add(&process->command, "--cores=none");
    else
        command_add(&process->command, "--cores=%d", process->core);
    command_add(&process->command, "%s", mode);
}

static void compose_client(const struct run *run, struct process *client, enum test test)
{
    const struct options *options = run->options;
    struct command *command = &client->command;
    char address[FACT_SIZE];

    compose_common(run, client, kinds[test].mode);
    command_add(command, "--size=%llu", (unsigned long long)kinds[test].size);
    command_add(command, "--duration=%d", options->seconds);
    if (test == TEST_VERVE_BW && !options->one_way)
        command_add(command, "--bidirectional");
    if (test == TEST_INCAST) {
        command_add(command, "--senders=%d", INCAST_SENDERS);
        command_add(command, "--clients=%d", (run->count - run->server_count) / run->server_count);
    }
    server_address(&(struct link){client->nic, client->server->nic}, address);
    command_add(command, "--");
    command_add(command, strchr(address, ':') ? "[%s]:%d" : "%s:%d", address,
                run_port(run, client));
}

/* It listens for other machines only if a client is on one. */
static void compose_server(const struct run *run, struct process *server)
{
    const char *host = "127.0.0.1";
    char address[FACT_SIZE];

    for (const struct process *client = run->clients; client < run->processes + run->count;
         client++)
        if (client->server == server &&
            strcmp(server_address(&(struct link){client->nic, server->nic}, address), host) != 0)
            host = "";
    compose_common(run, server, "serve");
    command_add(&server->command, "%s:%d", host, run_port(run, server));
}

static bool run_bench(struct run *run, const struct rack *rack, const struct round *round,
                      enum test test)
{
    run_create(run, rack->options, round);
    for (int i = 0; i < run->server_count; i++)
        compose_server(run, &run->processes[i]);
    for (int i = 0; i < round->count; i++)
        compose_client(run, &run->clients[i], test);
    return run_execute(run, test_names[test], "cannot reach a server");
}

/* Keeps all of verve-bench's result under "bench". Returns the verdict's entry. */
static json_t *judge(const struct link *link, const struct process *client, enum test test)
{
    json_t *bench = job_json(client->job);
    char *error = client->job->status || !bench ? run_error(client) : NULL;
    char transport[16];

    snprintf(transport, sizeof(transport), "%s", field_text(bench, "transport"));
    for (char *at = transport; *at; at++)
        *at = isalpha((unsigned char)*at) ? (char)toupper((unsigned char)*at) : ',';
    json_t *result = verdict_add(link, &(struct measurement){
                                           .test = test_names[test],
                                           .connection = *transport ? transport : NULL,
                                           .size = kinds[test].size,
                                           .unit = kinds[test].unit,
                                           .value = field_number(bench, kinds[test].field),
                                           .error = error,
                                       });
    json_object_set_new(result, "bench", bench ? bench : json_null());
    free(error);
    return result;
}

/* ---- The cost over raw verbs ---- */

/* The figure of `test` on the same link, at the smallest size for latency and otherwise the
 * largest. */
static const json_t *find_raw(const json_t *rpc, enum test test, const char *connection)
{
    static const char *const same[] = {"client", "client_device", "server", "server_device"};
    const json_t *results = verdict_results(), *found = NULL;

    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *raw = json_array_get(results, i);
        bool matches = strcmp(field_text(raw, "test"), test_names[test]) == 0 &&
                       strcmp(field_text(raw, "connection"), connection) == 0 &&
                       field_number(raw, "value") > 0;
        for (size_t key = 0; key < sizeof(same) / sizeof(same[0]); key++)
            matches &= json_equal(json_object_get(raw, same[key]), json_object_get(rpc, same[key]));
        bool nearer = !found || (test == TEST_SEND_LAT) ==
                                    (field_number(raw, "size") < field_number(found, "size"));
        if (matches && nearer)
            found = raw;
    }
    return found;
}

/* perftest gives the mean of half a round trip, so that is doubled and set against Verve's mean. */
static void add_cost(json_t *result, enum test test)
{
    bool latency = test == TEST_VERVE_LAT;
    const json_t *raw = latency ? find_raw(result, TEST_SEND_LAT, field_text(result, "connection"))
                                : find_raw(result, TEST_WRITE_BW, "RC");

    if (!raw || field_number(result, "value") <= 0)
        return;
    double rpc = field_number(json_object_get(result, "bench"), latency ? "mean_us" : "gbps");
    double verbs = field_number(raw, "value") * (latency ? 2 : 1);
    json_object_set_new(result, "cost",
                        json_pack("{s:f,s:f,s:f,s:s,s:I}", "rpc", rpc, "raw", verbs, "ratio",
                                  rpc / verbs, "raw_test", field_text(raw, "test"), "raw_size",
                                  (json_int_t)field_number(raw, "size")));
}

void run_verve(const struct rack *rack, const struct round *round, enum test test)
{
    /* With these, perftest's bandwidth is of another thing: two NICs, or a GPU's memory. */
    bool unlike = rack->options->socket_direct || rack->options->cuda;
    struct run run;

    if (run_bench(&run, rack, round, test)) {
        for (int i = 0; i < round->count; i++) {
            json_t *result = judge(&round->links[i], &run.clients[i], test);
            if (test == TEST_VERVE_LAT || (test == TEST_VERVE_BW && !unlike))
                add_cost(result, test);
        }
    }
    run_destroy(&run);
}

void report_costs(void)
{
    const json_t *results = verdict_results();
    const char *heading = "\nRPC over raw verbs\n";

    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i), *cost = json_object_get(result, "cost");
        const char *unit = field_text(result, "unit");
        char rpc[UNITS_SIZE], raw[UNITS_SIZE];
        if (!cost)
            continue;
        verdict_print("%s  %s %s  %s %s %s, raw %s %s (%s): %.2f times\n", heading,
                      field_text(result, "client"), field_text(result, "client_device"),
                      strcmp(unit, "us") == 0 ? "mean round trip" : "bandwidth",
                      format_figure(rpc, field_number(cost, "rpc")), unit,
                      format_figure(raw, field_number(cost, "raw")), unit,
                      field_text(cost, "raw_test"), field_number(cost, "ratio"));
        heading = "";
    }
}

/* ---- Incast ---- */

static bool any_nic_in_mode(const struct rack *rack, const char *mode)
{
    for (int i = 0; i < rack_nic_count(rack); i++)
        if (strcmp(field_text(rack_nic(rack, i)->settings, "roce_mode"), mode) == 0)
            return true;
    return false;
}

static double sum_drops(json_t *drops)
{
    double sum = 0;

    for (void *at = json_object_iter(drops); at; at = json_object_iter_next(drops, at))
        sum += json_number_value(json_object_iter_value(at));
    return sum;
}

/* A NIC's counters show the losses of RC; those of UD show only as Verve's retransmissions. */
static void judge_drops(const struct rack *rack, const struct run *run)
{
    json_t *drops = run->watch.drops;
    int64_t limit = rack->options->max_drops;

    for (const struct process *client = run->clients; client < run->processes + run->count;
         client++) {
        json_t *bench = job_json(client->job);
        char *key = text_of("%s %s verve/retransmits", client->nic->host->name, client->nic->name);
        if (field_number(bench, "retransmits") > 0)
            json_object_set(drops, key, json_object_get(bench, "retransmits"));
        free(key);
        json_decref(bench);
    }
    if (limit == UNSET && any_nic_in_mode(rack, "lossless"))
        limit = 0;

    struct measurement measurement = {
        .test = "incast_drops",
        .size = kinds[TEST_INCAST].size,
        .unit = "drops",
        .value = sum_drops(drops),
        .bound = limit == UNSET ? BOUND_NONE : BOUND_AT_MOST,
        .threshold = (double)limit,
    };
    if (limit != UNSET && !run->watch.whole && measurement.value <= measurement.threshold)
        measurement.error = "the counters were not watched for the whole incast";
    json_t *result = verdict_add(&(struct link){NULL, run->processes[0].nic}, &measurement);
    json_object_set(result, "drops", drops);

    void *at = json_object_iter(drops);
    for (int named = 0; at && named < DROPS_NAMED; named++, at = json_object_iter_next(drops, at))
        verdict_print("      %s +%.0f\n", json_object_iter_key(at),
                      json_number_value(json_object_iter_value(at)));
    if (limit == UNSET && measurement.value > 0 && any_nic_in_mode(rack, "semi-lossless"))
        verdict_note(
            "the incast lost packets, which PFC should prevent; --max-drops 0 fails on that");
}

/* Every client reports all the flows into its server, so one speaks for each: a failed one first.
 */
static void judge_incast(const struct rack *rack, const struct run *run)
{
    for (const struct process *server = run->processes; server < run->clients; server++) {
        const struct process *reporter = NULL;
        for (const struct process *client = run->clients; client < run->processes + run->count;
             client++)
            if (client->server == server &&
                (!reporter ||
                 (client->job->status && (!reporter->job->status || reporter->job->stopped))))
                reporter = client;
        if (!reporter)
            continue;
        json_t *result = judge(&(struct link){NULL, server->nic}, reporter, TEST_INCAST);
        const json_t *bench = json_object_get(result, "bench");
        char probe[UNITS_SIZE];
        if (json_is_true(json_object_get(result, "pass")))
            verdict_print("      %zu flows, fairness %.3f, a small call's p99 %s us\n",
                          json_array_size(json_object_get(bench, "flows")),
                          field_number(bench, "fairness"),
                          format_figure(probe, field_number(bench, "probe_p99_us")));
    }
    judge_drops(rack, run);
}

void run_incast(const struct rack *rack)
{
    struct round round = {allocate((size_t)rack_nic_count(rack) * sizeof(struct link)), 0};
    bool again = true;

    for (int i = rack->width; i < rack_nic_count(rack); i++)
        round.links[round.count++] =
            (struct link){rack_nic(rack, i), rack_nic(rack, i % rack->width)};
    /* "No drops" needs counters that saw all of it. Each attempt watches for longer. */
    for (int attempt = 1; again && !stop_requested(); attempt++) {
        struct run run;
        bool ran = run_bench(&run, rack, &round, TEST_INCAST);
        again = run.watch.outlasted && attempt < INCAST_ATTEMPTS && !sum_drops(run.watch.drops);
        for (int i = 0; ran && i < round.count; i++)
            again &= run.clients[i].job->status == 0;
        if (ran && !again)
            judge_incast(rack, &run);
        run_destroy(&run);
    }
    free(round.links);
}
