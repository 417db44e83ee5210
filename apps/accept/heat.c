#include "heat.h"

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
#define LAST_WORDS_SECONDS 1

static struct runner *find_server(const struct heat *heat, const struct nic *nic)
{
    for (int i = 0; i < heat->server_count; i++)
        if (heat->runners[i].nic == nic)
            return &heat->runners[i];
    return NULL;
}

void heat_create(struct heat *heat, const struct options *options, const struct round *round)
{
    size_t most = 2 * (size_t)round->count;
    int *cores = allocate(most * sizeof(*cores));

    *heat = (struct heat){
        .options = options,
        .runners = allocate(most * sizeof(struct runner)),
        .nics = allocate(most * sizeof(struct nic *)),
    };
    for (int i = 0; i < round->count; i++)
        if (!find_server(heat, round->links[i].server))
            heat->runners[heat->server_count++].nic = round->links[i].server;
    heat->clients = heat->runners + heat->server_count;
    heat->count = heat->server_count + round->count;
    for (int i = 0; i < round->count; i++) {
        heat->clients[i].nic = round->links[i].client;
        heat->clients[i].server = find_server(heat, round->links[i].server);
    }
    for (int i = 0; i < heat->count; i++)
        heat->nics[i] = heat->runners[i].nic;
    place_on_cores(options, heat->nics, heat->count, cores);
    for (int i = 0; i < heat->count; i++)
        heat->runners[i].core = cores[i];
    free(cores);
}

int heat_port(const struct heat *heat, const struct runner *runner)
{
    const struct runner *server = runner->server ? runner->server : runner;

    return heat->options->first_port + (int)(server - heat->runners);
}

static void launch(struct runner *runner)
{
    job_free(runner->job);
    runner->job = job_start(runner->nic->host, &runner->command);
}

/* Returns whether the client is still at work. */
static bool attend(struct runner *client, const char *too_early, bool may_retry)
{
    const struct job *server = client->server->job;

    if (client->job->pid && !server->pid && server->status)
        jobs_finish(&client->job, 1, LAST_WORDS_SECONDS);
    if (client->job->pid)
        return true;
    if (!client->job->status || !server->pid || !may_retry || !job_has_said(client->job, too_early))
        return false;
    for (double until = seconds_now() + RETRY_SECONDS; seconds_now() < until;)
        jobs_poll();
    launch(client);
    return true;
}

static void wait_for_clients(struct heat *heat, const char *name, const char *too_early)
{
    double began = seconds_now(), shown = 0, elapsed = 0;
    bool busy = true;

    while (busy && elapsed < heat->options->seconds + OVERRUN_SECONDS && !stop_requested()) {
        jobs_poll();
        elapsed = seconds_now() - began;
        if (elapsed >= shown + SHOW_SECONDS) {
            progress_show(name, elapsed / heat->options->seconds, "");
            shown = elapsed;
        }
        busy = false;
        for (int i = heat->server_count; i < heat->count; i++)
            busy |= attend(&heat->runners[i], too_early, elapsed < LISTEN_SECONDS);
    }
}

static void stop_all(struct heat *heat)
{
    struct job **jobs = allocate((size_t)heat->count * sizeof(struct job *));
    bool failed = false;

    for (int i = 0; i < heat->count; i++) {
        jobs[i] = heat->runners[i].job;
        failed |= jobs[i] && !jobs[i]->pid && jobs[i]->status;
    }
    jobs_finish(jobs, heat->count, failed ? LAST_WORDS_SECONDS : 0);
    free(jobs);
}

bool heat_run(struct heat *heat, const char *name, const char *too_early)
{
    progress_show(name, 0, "starting");
    for (int i = 0; i < heat->server_count; i++)
        launch(&heat->runners[i]);
    watch_start(&heat->watch, heat->options, heat->nics, heat->count);
    for (int i = heat->server_count; i < heat->count && !stop_requested(); i++)
        launch(&heat->runners[i]);
    wait_for_clients(heat, name, too_early);

    bool interrupted = stop_requested();
    watch_mark_end(&heat->watch);
    stop_all(heat);
    progress_clear();
    watch_finish(&heat->watch);
    if (!interrupted && heat->watch.outlasted)
        verdict_note("the counters miss the end of %s, which took longer than expected", name);
    return !interrupted;
}

char *heat_complaint(const struct runner *client)
{
    const struct job *server = client->server->job;

    if (server->stopped || server->status == 0)
        return job_complaint(client->job);

    char *first = job_complaint(server);
    if (client->job->stopped)
        return first;
    char *second = job_complaint(client->job);
    char *both = text_of("%s; %s", first, second);
    free(first);
    free(second);
    return both;
}

void heat_destroy(struct heat *heat)
{
    for (int i = 0; i < heat->count; i++) {
        command_free(&heat->runners[i].command);
        job_free(heat->runners[i].job);
    }
    json_decref(heat->watch.drops);
    free(heat->runners);
    free(heat->nics);
}
