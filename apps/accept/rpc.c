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

#define INCAST_SENDERS 4 /* on each NIC */
#define DROPS_NAMED    8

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

static int clients_of(const struct run *run, const struct process *server)
{
    int count = 0;

    for (int i = run->server_count; i < run->count; i++)
        count += run->processes[i].server == server;
    return count;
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
        command_add(command, "--clients=%d", clients_of(run, client->server));
    }
    server_address(client->nic, client->server->nic, false, address);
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
            strcmp(server_address(client->nic, server->nic, false, address), host) != 0)
            host = "";
    compose_common(run, server, "serve");
    command_add(&server->command, "%s:%d", host, run_port(run, server));
}

static bool run_bench(struct run *run, const struct cluster *cluster, const struct batch *batch,
                      enum test test)
{
    run_create(run, cluster->options, batch);
    for (int i = 0; i < run->server_count; i++)
        compose_server(run, &run->processes[i]);
    for (int i = 0; i < batch->count; i++)
        compose_client(run, &run->clients[i], test);
    return run_execute(run, test_names[test], "cannot reach a server");
}

/* perftest gives the mean of half a round trip, so that is doubled and set against Verve's mean.
 * Returns NULL if there is no figure of the same thing: with --sd or --use_cuda, perftest's
 * bandwidth is that of two NICs, or of a GPU's memory. */
static json_t *cost_of(const struct options *options, const struct link *link, enum test test,
                       const json_t *bench)
{
    bool latency = test == TEST_VERVE_LAT;
    struct raw_figure raw = {0};

    for (int i = 0; latency && i < CONNECTION_COUNT; i++)
        if (strcasecmp(field_text(bench, "transport"), connection_names[i]) == 0)
            raw = link->send_latency[i];
    if (test == TEST_VERVE_BW && !options->socket_direct && !options->cuda)
        raw = link->write_bandwidth;
    double rpc = field_number(bench, latency ? "mean_us" : "gbps");
    double verbs = raw.value * (latency ? 2 : 1);
    if (rpc <= 0 || verbs <= 0)
        return NULL;
    return json_pack("{s:f,s:f,s:f,s:s,s:I}", "rpc", rpc, "raw", verbs, "ratio", rpc / verbs,
                     "raw_test", test_names[latency ? TEST_SEND_LAT : TEST_WRITE_BW], "raw_size",
                     (json_int_t)raw.size);
}

static void print_details(enum test test, const json_t *bench, const json_t *cost)
{
    char figure[UNITS_SIZE], raw[UNITS_SIZE];

    if (cost)
        verdict_print("      %s %s %s, raw %s %s (%s): %.2f times\n",
                      test == TEST_VERVE_LAT ? "mean round trip" : "bandwidth",
                      format_figure(figure, field_number(cost, "rpc")), kinds[test].unit,
                      format_figure(raw, field_number(cost, "raw")), kinds[test].unit,
                      field_text(cost, "raw_test"), field_number(cost, "ratio"));
    if (test == TEST_INCAST)
        verdict_print("      %zu flows, fairness %.3f, a small call's p99 %s us\n",
                      json_array_size(json_object_get(bench, "flows")),
                      field_number(bench, "fairness"),
                      format_figure(figure, field_number(bench, "probe_p99_us")));
}

/* Keeps all of verve-bench's result under "bench". */
static void judge(const struct run *run, struct link *link, const struct process *client,
                  enum test test)
{
    json_t *bench = job_json(client->job);
    char *error = client->job->status || !bench ? run_error(client) : NULL;
    json_t *cost = error ? NULL : cost_of(run->options, link, test, bench);
    char transport[16];

    snprintf(transport, sizeof(transport), "%s", field_text(bench, "transport"));
    for (char *at = transport; *at; at++)
        *at = isalpha((unsigned char)*at) ? (char)toupper((unsigned char)*at) : ',';
    verdict_add(link, &(struct measurement){
                          .test = test_names[test],
                          .connection = *transport ? transport : NULL,
                          .size = kinds[test].size,
                          .unit = kinds[test].unit,
                          .value = field_number(bench, kinds[test].field),
                          .error = error,
                          .more = json_pack("{s:O?,s:O*}", "bench", bench, "cost", cost),
                      });
    if (!error)
        print_details(test, bench, cost);
    json_decref(bench);
    json_decref(cost);
    free(error);
}

void run_verve(const struct cluster *cluster, const struct batch *batch, enum test test)
{
    struct run run;

    if (run_bench(&run, cluster, batch, test))
        for (int i = 0; i < batch->count; i++)
            judge(&run, &batch->links[i], &run.clients[i], test);
    run_destroy(&run);
}

/* ---- Incast ---- */

/* Of the NICs in one incast. */
struct losses {
    json_t *drops; /* {"HOST DEVICE counter": change} */
    double sum;
    bool unwatched, lossless, semi_lossless;
};

static void add_loss(struct losses *losses, const struct nic *nic, const char *name, json_t *change)
{
    char *key = text_of("%s %s %s", nic->host->name, nic->name, name);

    if (json_number_value(change) > 0) {
        json_object_set(losses->drops, intern(key), change);
        losses->sum += json_number_value(change);
    }
    free(key);
}

/* A NIC's counters show the losses of RC; those of UD show only as Verve's retransmissions. */
static void add_losses(struct losses *losses, const struct process *process)
{
    json_t *drops = process->drops, *bench = process->server ? job_json(process->job) : NULL;

    for (void *at = json_object_iter(drops); at; at = json_object_iter_next(drops, at))
        add_loss(losses, process->nic, json_object_iter_key(at), json_object_iter_value(at));
    add_loss(losses, process->nic, "verve/retransmits", json_object_get(bench, "retransmits"));
    json_decref(bench);
    losses->unwatched |= !drops;
    losses->lossless |= strcmp(process->nic->roce_mode, "lossless") == 0;
    losses->semi_lossless |= strcmp(process->nic->roce_mode, "semi-lossless") == 0;
}

static void judge_drops(const struct run *run, const struct process *server)
{
    struct losses losses = {.drops = json_object()};
    int64_t limit = run->options->max_drops;

    for (int i = 0; i < run->count; i++)
        if (&run->processes[i] == server || run->processes[i].server == server)
            add_losses(&losses, &run->processes[i]);
    if (limit == UNSET && losses.lossless)
        limit = 0;

    struct measurement measurement = {
        .test = "incast_drops",
        .size = kinds[TEST_INCAST].size,
        .unit = "drops",
        .value = losses.sum,
        .bound = limit == UNSET ? BOUND_NONE : BOUND_AT_MOST,
        .threshold = (double)limit,
        .more = json_pack("{s:O}", "drops", losses.drops),
    };
    if (limit != UNSET && losses.unwatched && measurement.value <= measurement.threshold)
        measurement.error = "the counters were not watched for the whole incast";
    verdict_add(&(struct link){.server = server->nic}, &measurement);

    void *at = json_object_iter(losses.drops);
    for (int named = 0; at && named < DROPS_NAMED;
         named++, at = json_object_iter_next(losses.drops, at))
        verdict_print("      %s +%.0f\n", json_object_iter_key(at),
                      json_number_value(json_object_iter_value(at)));
    if (limit == UNSET && losses.sum > 0 && losses.semi_lossless)
        verdict_note(
            "the incast lost packets, which PFC should prevent; --max-drops 0 fails on that");
    json_decref(losses.drops);
}

/* Every client reports all the flows into its server, so one speaks for them: a failed one first.
 */
static void judge_incast(const struct run *run, const struct process *server)
{
    const struct process *reporter = NULL;

    for (const struct process *client = run->clients; client < run->processes + run->count;
         client++)
        if (client->server == server &&
            (!reporter ||
             (client->job->status && (!reporter->job->status || reporter->job->stopped))))
            reporter = client;
    if (reporter)
        judge(run, &(struct link){.server = server->nic}, reporter, TEST_INCAST);
    judge_drops(run, server);
}

void run_incast(const struct cluster *cluster, const struct batch *batch)
{
    struct run run;

    if (run_bench(&run, cluster, batch, TEST_INCAST))
        for (int i = 0; i < run.server_count; i++)
            judge_incast(&run, &run.processes[i]);
    run_destroy(&run);
}
