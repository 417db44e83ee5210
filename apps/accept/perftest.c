/* The six tests of raw verbs. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/fields.h"
#include "bench/stop.h"
#include "checks.h"
#include "placement.h"
#include "run.h"
#include "verdict.h"

struct trial {
    const struct rack *rack;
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
    double mtu =
        fmin(field_number(link->client->port, "mtu"), field_number(link->server->port, "mtu"));

    return trial->connection == CONNECTION_UD && (double)trial->size > mtu ? (uint64_t)mtu
                                                                           : trial->size;
}

static void add_path_flags(struct command *command, const struct nic *nic)
{
    const char *service_level = field_text(nic->settings, "service_level");

    command_add(command, "--ib-dev=%s", field_text(nic->selected, "device"));
    command_add(command, "--ib-port=%.0f", field_number(nic->selected, "port"));
    if (is_roce(nic)) {
        command_add(command, "--gid-index=%.0f", field_number(nic->selected, "gid_index"));
        command_add(command, "--tclass=%.0f", field_number(nic->selected, "tos"));
    }
    if (*service_level && strcmp(service_level, "0") != 0)
        command_add(command, "--sl=%s", service_level);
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
        command_add(command, "--qp=%d", queue_pairs_for(trial->rack, link));
        if (!options->one_way)
            command_add(command, "--bidirectional");
    }
    if (options->cuda)
        command_add(command, "--use_cuda=%d", gpu == UNSET ? process->nic->gpu : gpu);
    if (process->server) {
        command_add(command, "--");
        command_add(command, "%s", server_address(link, address));
    }
}

/* --output prints the figure alone on a line, among whatever CUDA and login scripts print. */
static double last_figure(const struct job *job)
{
    char *output = job_output(job), *rest = output;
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

    if (job->status || !isfinite(figure))
        return run_error(client);
    if (figure <= 0)
        return text_of("%s on %s completed no message", job->program, job->host->name);
    *sum += figure;
    return NULL;
}

static void set_threshold(struct measurement *measurement, const struct trial *trial,
                          const struct link *link)
{
    const struct options *options = trial->rack->options;
    double line_rate = field_number(link->client->port, "speed_gbps") * (options->one_way ? 1 : 2);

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

static void judge(const struct run *run, const struct round *round, const struct trial *trial)
{
    int width = trial->rack->width;
    bool halves = run->options->socket_direct && is_bandwidth(trial->test);

    for (int i = 0; i < round->count; i++) {
        if (halves && i % width >= width / 2)
            continue;
        struct measurement measurement = {
            .test = test_names[trial->test],
            .connection = connection_names[trial->connection],
            .size = size_on(trial, &round->links[i]),
        };
        char *error = collect(&run->clients[i], &measurement.value);
        if (halves && !error)
            error = collect(&run->clients[i + width / 2], &measurement.value);
        measurement.error = error;
        set_threshold(&measurement, trial, &round->links[i]);
        verdict_add(&round->links[i], &measurement);
        free(error);
    }
}

static void run_trial(const struct round *round, const struct trial *trial)
{
    struct run run;

    run_create(&run, trial->rack->options, round);
    for (int i = 0; i < round->count; i++) {
        compose(&run, run.clients[i].server, trial, &round->links[i]);
        compose(&run, &run.clients[i], trial, &round->links[i]);
    }
    if (run_execute(&run, test_names[trial->test], "Couldn't connect to"))
        judge(&run, round, trial);
    run_destroy(&run);
}

void run_perftest(const struct rack *rack, const struct round *round, enum test test)
{
    const struct options *options = rack->options;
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
            run_trial(round, &(struct trial){rack, test, connection, sizes->bytes[i]});
}
