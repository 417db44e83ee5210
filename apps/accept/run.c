#include "run.h"

#include <stdlib.h>

#include "alloc.h"
#include "bench/console.h"
#include "bench/stop.h"
#include "placement.h"
#include "verdict.h"

#define LISTEN_SECONDS  15
#define OVERRUN_SECONDS 60
#define RETRY_SECONDS   0.1
#define SHOW_SECONDS    0.2

/* After one end fails, the other has this long to give its own account. */
#define ERROR_GRACE_SECONDS 1

static struct process *find_server(const struct run *run, const struct nic *nic)
{
    for (int i = 0; i < run->server_count; i++)
        if (run->processes[i].nic == nic)
            return &run->processes[i];
    return NULL;
}

void run_create(struct run *run, const struct options *options, const struct round *round)
{
    size_t most = 2 * (size_t)round->count;
    int *cores = allocate(most * sizeof(*cores));

    *run = (struct run){
        .options = options,
        .processes = allocate(most * sizeof(struct process)),
        .nics = allocate(most * sizeof(struct nic *)),
    };
    for (int i = 0; i < round->count; i++)
        if (!find_server(run, round->links[i].server))
            run->processes[run->server_count++].nic = round->links[i].server;
    run->clients = run->processes + run->server_count;
    run->count = run->server_count + round->count;
    for (int i = 0; i < round->count; i++) {
        run->clients[i].nic = round->links[i].client;
        run->clients[i].server = find_server(run, round->links[i].server);
    }
    for (int i = 0; i < run->count; i++)
        run->nics[i] = run->processes[i].nic;
    place_on_cores(options, run->nics, run->count, cores);
    for (int i = 0; i < run->count; i++)
        run->processes[i].core = cores[i];
    free(cores);
}

int run_port(const struct run *run, const struct process *process)
{
    const struct process *server = process->server ? process->server : process;

    return run->options->first_port + (int)(server - run->processes);
}

static void launch(struct process *process)
{
    job_free(process->job);
    process->job = job_start(process->nic->host, &process->command);
}

/* Returns whether the client is still at work. */
static bool poll_client(struct process *client, const char *too_early, bool may_retry)
{
    const struct job *server = client->server->job;

    if (client->job->pid && !server->pid && server->status)
        jobs_finish(&client->job, 1, ERROR_GRACE_SECONDS);
    if (client->job->pid)
        return true;
    if (!client->job->status || !server->pid || !may_retry || !job_has_said(client->job, too_early))
        return false;
    for (double until = seconds_now() + RETRY_SECONDS; seconds_now() < until;)
        jobs_poll();
    launch(client);
    return true;
}

static void wait_for_clients(struct run *run, const char *name, const char *too_early)
{
    double began = seconds_now(), shown = 0, elapsed = 0;
    bool busy = true;

    while (busy && elapsed < run->options->seconds + OVERRUN_SECONDS && !stop_requested()) {
        jobs_poll();
        elapsed = seconds_now() - began;
        if (elapsed >= shown + SHOW_SECONDS) {
            progress_show(name, elapsed / run->options->seconds, "");
            shown = elapsed;
        }
        busy = false;
        for (int i = run->server_count; i < run->count; i++)
            busy |= poll_client(&run->processes[i], too_early, elapsed < LISTEN_SECONDS);
    }
}

static void stop_all(struct run *run)
{
    struct job **jobs = allocate((size_t)run->count * sizeof(struct job *));
    bool failed = false;

    for (int i = 0; i < run->count; i++) {
        jobs[i] = run->processes[i].job;
        failed |= jobs[i] && !jobs[i]->pid && jobs[i]->status;
    }
    jobs_finish(jobs, run->count, failed ? ERROR_GRACE_SECONDS : 0);
    free(jobs);
}

bool run_execute(struct run *run, const char *name, const char *too_early)
{
    progress_show(name, 0, "starting");
    for (int i = 0; i < run->server_count; i++)
        launch(&run->processes[i]);
    watch_start(&run->watch, run->options, run->nics, run->count);
    for (int i = run->server_count; i < run->count && !stop_requested(); i++)
        launch(&run->processes[i]);
    wait_for_clients(run, name, too_early);

    bool interrupted = stop_requested();
    watch_mark_end(&run->watch);
    stop_all(run);
    progress_clear();
    watch_finish(&run->watch);
    if (!interrupted && run->watch.outlasted)
        verdict_note("the counters miss the end of %s, which took longer than expected", name);
    return !interrupted;
}

char *run_error(const struct process *client)
{
    const struct job *server = client->server->job;

    if (server->stopped || server->status == 0)
        return job_error(client->job);

    char *first = job_error(server);
    if (client->job->stopped)
        return first;
    char *second = job_error(client->job);
    char *both = text_of("%s; %s", first, second);
    free(first);
    free(second);
    return both;
}

void run_destroy(struct run *run)
{
    for (int i = 0; i < run->count; i++) {
        command_free(&run->processes[i].command);
        job_free(run->processes[i].job);
    }
    json_decref(run->watch.drops);
    free(run->processes);
    free(run->nics);
}
