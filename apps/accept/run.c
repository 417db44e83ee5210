#include "run.h"

#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/console.h"
#include "bench/stop.h"
#include "placement.h"
#include "watch.h"

#define START_SECONDS   60
#define REPORT_SECONDS  30
#define LISTEN_SECONDS  15
#define OVERRUN_SECONDS 60
#define RETRY_SECONDS   0.1
#define SHOW_SECONDS    0.2

/* After one end fails, the other has this long to give its own account. */
#define ERROR_GRACE_SECONDS 1

static struct process *find_server(const struct run *run, const struct nic *nic)
{
    for (int i = run->server_count - 1; i >= 0; i--)
        if (run->processes[i].nic == nic)
            return &run->processes[i];
    return NULL;
}

void run_create(struct run *run, const struct options *options, const struct batch *batch)
{
    size_t most = 2 * (size_t)batch->count;
    int *cores = allocate(most * sizeof(*cores));
    struct nic **nics = allocate(most * sizeof(struct nic *));

    *run = (struct run){
        .options = options,
        .processes = allocate(most * sizeof(struct process)),
    };
    for (int i = 0; i < batch->count; i++)
        if (!find_server(run, batch->links[i].server))
            run->processes[run->server_count++].nic = batch->links[i].server;
    run->clients = run->processes + run->server_count;
    run->count = run->server_count + batch->count;
    for (int i = 0; i < batch->count; i++) {
        run->clients[i].nic = batch->links[i].client;
        run->clients[i].server = find_server(run, batch->links[i].server);
    }
    for (int i = 0; i < run->count; i++)
        nics[i] = run->processes[i].nic;
    place_on_cores(options, nics, run->count, cores);
    for (int i = 0; i < run->count; i++)
        run->processes[i].core = cores[i];
    free(cores);
    free(nics);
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
static bool poll_client(struct process *client, const char *too_early, double now, bool may_retry)
{
    const struct job *server = client->server->job;

    if (client->job->running) {
        if (server->running || !server->status)
            return true;
        client->give_up_at = client->give_up_at ? client->give_up_at : now + ERROR_GRACE_SECONDS;
        return now < client->give_up_at;
    }
    if (!client->job->status || !server->running || !may_retry ||
        !strstr(client->job->errors, too_early))
        return false;
    if (!client->retry_at) {
        client->retry_at = now + RETRY_SECONDS;
    } else if (now >= client->retry_at) {
        client->retry_at = 0;
        launch(client);
    }
    return true;
}

static void wait_for_clients(struct run *run, const char *name, const char *too_early)
{
    double began = seconds_now(), shown = 0, elapsed = 0;
    bool busy = true;

    while (busy && elapsed < run->options->seconds + OVERRUN_SECONDS && !stop_requested()) {
        logins_poll();
        elapsed = seconds_now() - began;
        if (elapsed >= shown + SHOW_SECONDS) {
            progress_show(name, elapsed / run->options->seconds, "");
            shown = elapsed;
        }
        busy = false;
        for (int i = run->server_count; i < run->count; i++)
            busy |= poll_client(&run->processes[i], too_early, began + elapsed,
                                elapsed < LISTEN_SECONDS);
    }
}

static void stop_all(struct run *run)
{
    struct job **jobs = allocate((size_t)run->count * sizeof(struct job *));
    bool failed = false;

    for (int i = 0; i < run->count; i++) {
        jobs[i] = run->processes[i].job;
        failed |= jobs[i] && !jobs[i]->running && jobs[i]->status;
    }
    jobs_finish(jobs, run->count, failed ? ERROR_GRACE_SECONDS : 0);
    free(jobs);
}

static struct job **start_watches(const struct run *run)
{
    struct job **watches = allocate((size_t)run->count * sizeof(struct job *));

    for (int i = 0; i < run->count; i++)
        watches[i] = watch_start(run->options, run->processes[i].nic);
    double deadline = seconds_now() + START_SECONDS;
    for (int i = 0; i < run->count; i++) {
        while (watches[i]->running && !watches[i]->ready && seconds_now() < deadline &&
               !stop_requested())
            logins_poll();
        if (!watches[i]->ready)
            job_stop(watches[i]);
    }
    return watches;
}

static void finish_watches(struct run *run, struct job **watches)
{
    for (int i = 0; i < run->count; i++)
        job_stop(watches[i]);
    jobs_finish(watches, run->count, REPORT_SECONDS);
    for (int i = 0; i < run->count; i++) {
        run->processes[i].drops = watch_take(run->processes[i].nic, watches[i]);
        job_free(watches[i]);
    }
    free(watches);
}

bool run_execute(struct run *run, const char *name, const char *too_early)
{
    progress_show(name, 0, "starting");
    for (int i = 0; i < run->server_count; i++)
        launch(&run->processes[i]);
    struct job **watches = start_watches(run);
    for (int i = run->server_count; i < run->count && !stop_requested(); i++)
        launch(&run->processes[i]);
    wait_for_clients(run, name, too_early);

    bool interrupted = stop_requested();
    stop_all(run);
    finish_watches(run, watches);
    progress_clear();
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
        json_decref(run->processes[i].drops);
    }
    free(run->processes);
}
