/* The six tests of raw verbs. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/stop.h"
#include "checks.h"
#include "placement.h"
#include "run.h"
#include "verdict.h"

#define MAX_ATTEMPTS   4
#define NOT_CALIBRATED "Correlation coefficient"

struct trial {
    const struct cluster *cluster;
    enum test test;
    enum connection connection;
    uint64_t size;
};

static bool is_bandwidth(enum test test)
{
    return test <= TEST_SEND_BW;
}

/* A datagram is one packet. */
static uint64_t size_on(const struct trial *trial, const struct link *link)
{
    uint64_t mtu = (uint64_t)fmin(link->client->mtu, link->server->mtu);

    return trial->connection == CONNECTION_UD && trial->size > mtu ? mtu : trial->size;
}

static void add_path_flags(struct command *command, const struct nic *nic)
{
    command_add(command, "--ib-dev=%s", nic->device);
    command_add(command, "--ib-port=%d", nic->port);
    if (is_roce(nic)) {
        command_add(command, "--gid-index=%d", nic->gid_index);
        command_add(command, "--tclass=%d", nic->tos);
    }
    if (nic->pkey_index != UNSET)
        command_add(command, "--pkey_index=%d", nic->pkey_index);
    if (*nic->service_level && strcmp(nic->service_level, "0") != 0)
        command_add(command, "--sl=%s", nic->service_level);
}

static void compose(const struct run *run, struct process *process, const struct trial *trial,
                    const struct link *link)
{
    const struct options *options = run->options;
    struct command *command = &process->command;
    int gpu = process->server ? options->client_gpu : options->server_gpu;
    char address[FACT_SIZE];

    if (process->core != UNSET) {
        command_add(command, "taskset");
        command_add(command, "-c");
        command_add(command, "%d", process->core);
    }
    command_add(command, "%s", test_names[trial->test]);
    add_path_flags(command, process->nic);
    command_add(command, "--connection=%s", connection_names[trial->connection]);
    command_add(command, "--size=%" PRIu64, size_on(trial, link));
    command_add(command, "--duration=%d", options->seconds);
    command_add(command, "--port=%d", run_port(run, process));
    command_add(command, "--CPU-freq");
    command_add(command, "--output=%s", is_bandwidth(trial->test) ? "bandwidth" : "latency");
    if (is_bandwidth(trial->test)) {
        command_add(command, "--report_gbits");
        command_add(command, "--qp=%d", queue_pairs_for(trial->cluster, link));
        if (!options->one_way)
            command_add(command, "--bidirectional");
    }
    if (options->cuda)
        command_add(command, "--use_cuda=%d", gpu == UNSET ? process->nic->gpu : gpu);
    if (options->cuda_dmabuf)
        command_add(command, "--use_cuda_dmabuf");
    if (strchr(server_address(link->client, link->server, true, address), ':'))
        command_add(command, "--ipv6-addr");
    if (process->server) {
        command_add(command, "--");
        command_add(command, "%s", address);
    }
}

/* --output prints the figure alone on a line, among whatever CUDA prints. */
static double last_figure(const struct job *job)
{
    char *output = text_of("%s", job->output), *rest = output;
    double figure = NAN;

    while (rest) {
        char *line = strsep(&rest, "\n"), *end;
        double number = strtod(line, &end);
        if (end != line && !end[strspn(end, " \t\r")])
            figure = number;
    }
    free(output);
    return figure;
}

/* Adds the client's figure to `*sum`. Returns NULL, or why there is none; the caller frees that. */
static char *collect(const struct process *client, double *sum)
{
    const struct job *job = client->job;
    double figure = last_figure(job);

    if (job->status || isnan(figure) || strstr(job->errors, NOT_CALIBRATED))
        return run_error(client);
    if (figure <= 0 || isinf(figure)) /* the latency of no message is infinite */
        return text_of("%s on %s completed no message", job->program, job->host->name);
    *sum += figure;
    return NULL;
}

static void set_threshold(struct measurement *measurement, const struct trial *trial,
                          const struct link *link)
{
    const struct options *options = trial->cluster->options;
    double line_rate = fmin(link->client->rates[RATE_SPEED], link->server->rates[RATE_SPEED]) *
                       (options->one_way ? 1 : 2);

    if (!is_bandwidth(trial->test)) {
        measurement->unit = "us";
        measurement->bound = BOUND_AT_MOST;
        measurement->threshold =
            trial->test == TEST_READ_LAT ? options->max_read_lat : options->max_lat;
        return;
    }
    measurement->unit = "Gb/s";
    measurement->bound = BOUND_AT_LEAST;
    measurement->threshold =
        options->min_bw_is_share ? round(line_rate * options->min_bw / 100) : options->min_bw;
    if (options->min_bw_is_share && line_rate <= 0 && !measurement->error)
        measurement->error = "the port reports no line rate; give --min-bw in Gb/s";
}

/* Socket Direct: adds the figure of the link through the second half of this link's card. */
static char *collect_half(const struct run *run, const struct batch *batch, int index, int half,
                          double *sum)
{
    for (int i = index + 1; i < batch->count; i++)
        if (batch->links[i].client == batch->links[index].client + half)
            return collect(&run->clients[i], sum);
    return text_of("the second half of the card could not be tested");
}

static void keep_figure(struct link *link, const struct trial *trial,
                        const struct measurement *measurement)
{
    struct raw_figure figure = {measurement->value, measurement->size};
    struct raw_figure *latency = &link->send_latency[trial->connection];

    if (trial->test == TEST_SEND_LAT && (!latency->value || figure.size < latency->size))
        *latency = figure;
    if (trial->test == TEST_WRITE_BW && trial->connection == CONNECTION_RC &&
        figure.size > link->write_bandwidth.size)
        link->write_bandwidth = figure;
}

static void judge(const struct run *run, const struct batch *batch, const struct trial *trial)
{
    int half =
        run->options->socket_direct && is_bandwidth(trial->test) ? trial->cluster->width / 2 : 0;

    for (int i = 0; i < batch->count; i++) {
        struct link *link = &batch->links[i];
        if (half && nic_position(link->client) >= half)
            continue;
        struct measurement measurement = {
            .test = test_names[trial->test],
            .connection = connection_names[trial->connection],
            .size = size_on(trial, link),
        };
        char *error = collect(&run->clients[i], &measurement.value);
        if (half && !error)
            error = collect_half(run, batch, i, half, &measurement.value);
        if (!error)
            keep_figure(link, trial, &measurement);
        measurement.error = error;
        set_threshold(&measurement, trial, link);
        verdict_add(link, &measurement);
        free(error);
    }
}

/* perftest times the CPU's counter first. If it is preempted meanwhile it says so, and goes on to
 * print nonsense, which says nothing about the link. */
static bool lost_calibration(const struct run *run)
{
    for (int i = 0; i < run->count; i++)
        if (strstr(run->processes[i].job->errors, NOT_CALIBRATED))
            return true;
    return false;
}

static void run_trial(const struct batch *batch, const struct trial *trial)
{
    bool again = true;

    for (int attempt = 1; again; attempt++) {
        struct run run;
        run_create(&run, trial->cluster->options, batch);
        for (int i = 0; i < batch->count; i++) {
            compose(&run, run.clients[i].server, trial, &batch->links[i]);
            compose(&run, &run.clients[i], trial, &batch->links[i]);
        }
        bool finished = run_execute(&run, test_names[trial->test], "Couldn't connect to");
        again = finished && attempt < MAX_ATTEMPTS && lost_calibration(&run);
        if (again)
            verdict_note("%s was repeated: perftest could not time a busy CPU",
                         test_names[trial->test]);
        else if (finished)
            judge(&run, batch, trial);
        run_destroy(&run);
    }
}

void run_perftest(const struct cluster *cluster, const struct batch *batch, enum test test)
{
    const struct options *options = cluster->options;
    const struct sizes *sizes = is_bandwidth(test) ? &options->bw_sizes : &options->lat_sizes;
    unsigned connections = options->connections & connections_of(test);

    if (options->cuda &&
        (test == TEST_SEND_BW || test == TEST_WRITE_LAT || test == TEST_SEND_LAT)) {
        verdict_note("%s is skipped with --use_cuda", test_names[test]);
        return;
    }
    if (!connections)
        verdict_note("%s is skipped: it has none of the chosen connection types", test_names[test]);
    for (int connection = 0; connection < CONNECTION_COUNT; connection++)
        for (int i = 0; connections & BIT(connection) && i < sizes->count && !stop_requested(); i++)
            run_trial(batch, &(struct trial){cluster, test, connection, sizes->bytes[i]});
}
