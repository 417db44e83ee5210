#include "job.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "agent.h"
#include "alloc.h"
#include "bench/fields.h"
#include "bench/stop.h"

#define STOP_SECONDS 5
#define STATUS_LOST  255

void command_add(struct command *command, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = text_of_list(format, arguments);
    va_end(arguments);
    if (!command->words)
        command->words = json_array();
    if (json_array_append_new(command->words, json_string(text)))
        app_usage_error("'%s' is not UTF-8", printable_line(text));
    free(text);
}

void command_for_verve(struct command *command, const char *program, const struct nic *nic,
                       const struct options *options)
{
    const struct app_args *args = &options->args;

    command_add(command, "%s", program);
    command_add(command, "--json");
    command_add(command, "--ib-dev=%s", nic->name);
    if (args->config_path)
        command_add(command, "--config=%s", args->config_path);
    if (args->profile)
        command_add(command, "--profile=%s", args->profile);
    for (int i = 0; i < args->setting_count; i++)
        command_add(command, "--set=%s=%s", args->settings[i].key, args->settings[i].value);
}

void command_free(struct command *command)
{
    json_decref(command->words);
    *command = (struct command){0};
}

static void set_result(struct job *job, int status, const char *output, const char *errors)
{
    job->running = false;
    job->status = status;
    job->output = text_of("%s", output);
    job->errors = text_of("%s", errors);
}

static void on_message(struct host *host, const json_t *message)
{
    struct job **link = &host->jobs, *job;

    while ((job = *link) && job->id != field_number(message, "id"))
        link = &job->next;
    if (job && json_object_get(message, "status")) {
        *link = job->next;
        set_result(job, (int)field_number(message, "status"), field_text(message, "output"),
                   field_text(message, "errors"));
    } else if (job) {
        job->ready = true;
    }
}

static void on_end(struct host *host, const char *why)
{
    for (; host->jobs; host->jobs = host->jobs->next) {
        host->jobs->lost = true;
        set_result(host->jobs, STATUS_LOST, "", why);
    }
}

void jobs_init(const struct cluster *cluster)
{
    static const struct login_handlers handlers = {on_message, on_end};

    logins_init(cluster, &handlers);
}

static const char *program_of(const struct command *command)
{
    const char *first = json_string_value(json_array_get(command->words, 0));

    return intern(strcmp(first, "taskset") == 0
                      ? json_string_value(json_array_get(command->words, 3))
                      : first);
}

struct job *job_start(struct host *host, const struct command *command)
{
    struct job *job = allocate(sizeof(*job));
    bool open = login_open(host);

    *job = (struct job){.next = host->jobs,
                        .host = host,
                        .id = ++host->last_job,
                        .program = program_of(command),
                        .running = true};
    host->jobs = job;
    if (open)
        login_send(host, json_pack("{s:i,s:O,s:s*,s:s*,s:b}", "id", job->id, "argv", command->words,
                                   "input", command->input, "ready", command->ready, "deferred",
                                   command->deferred));
    else
        on_end(host, host->failure ? host->failure : "interrupted");
    return job;
}

void job_release(struct job *job)
{
    if (job->running)
        login_send(job->host, json_pack("{s:i}", "id", job->id));
}

static void send_signal(struct job *job, int number)
{
    job->stopped = true;
    login_send(job->host, json_pack("{s:i,s:i}", "id", job->id, "signal", number));
}

/* Only once, since a second signal would keep a program from reporting. */
void job_stop(struct job *job)
{
    if (job && job->running && !job->stopped)
        send_signal(job, SIGTERM);
}

static bool wait_for_all(struct job **jobs, int count, double seconds, bool interruptible)
{
    double deadline = seconds_now() + seconds;

    for (int i = 0; i < count; i++) {
        while (jobs[i] && jobs[i]->running) {
            if (seconds_now() >= deadline || (interruptible && stop_requested()))
                return false;
            logins_poll();
        }
    }
    return true;
}

/* Asks, then has the host kill the program, and only then gives up on the host. */
static void stop_by_force(struct job **jobs, int count)
{
    for (int level = 0;; level += level < 2) {
        for (int i = 0; i < count; i++) {
            if (!jobs[i] || !jobs[i]->running)
                continue;
            if (level == 2 || !login_is_ready(jobs[i]->host))
                login_abort(jobs[i]->host);
            else if (level == 1)
                send_signal(jobs[i], SIGKILL);
            else
                job_stop(jobs[i]);
        }
        if (wait_for_all(jobs, count, STOP_SECONDS, false))
            return;
    }
}

void jobs_finish(struct job **jobs, int count, double seconds)
{
    if (!wait_for_all(jobs, count, seconds, true))
        stop_by_force(jobs, count);
}

void jobs_finish_cleanup(struct job **jobs, int count, double seconds)
{
    if (!wait_for_all(jobs, count, seconds, false))
        stop_by_force(jobs, count);
}

json_t *job_json(const struct job *job)
{
    return json_loads(job->output, 0, NULL);
}

char *job_error(const struct job *job)
{
    char *cause = printable_line(text_of("%s", job->errors)), *error;
    const char *host = job->host->name;

    if (job->lost)
        error = text_of("%s", job->errors);
    else if (job->stopped)
        error = text_of("%s on %s did not finish in time", job->program, host);
    else if (job->status == STATUS_NOT_FOUND)
        error = text_of("%s on %s: %s; install it there, or name its folder with --path",
                        job->program, host, cause);
    else if (*cause)
        error = text_of("%s on %s: %s", job->program, host, cause);
    else
        error =
            text_of("%s on %s gave no result, and exit status %d", job->program, host, job->status);
    free(cause);
    return error;
}

void job_free(struct job *job)
{
    if (!job)
        return;
    free(job->output);
    free(job->errors);
    free(job);
}
