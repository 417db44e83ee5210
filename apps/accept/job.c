#include "job.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "alloc.h"
#include "base/clock.h"
#include "base/spawn.h"
#include "bench/stop.h"

#define POLL_NS      10000000
#define STOP_SECONDS 5
#define MAX_OUTPUT   (16 << 20)
#define MAX_CAUSE    1000

/* By default sshd starts to drop connections when ten are still logging in. */
#define MAX_CONNECTING 8

#define NOT_FOUND  127
#define SSH_FAILED 255

#define CONNECTED "verve-accept:connected"

/* Runs its arguments after the first two, which go around PATH. A line on its input asks the
 * program to stop, and the end of its input kills it. One line, for login shells such as csh. */
static const char supervisor[] =
    "echo " CONNECTED " >&2; PATH=$1$PATH$2; shift 2; exec 3<&0; "
    "\"$@\" </dev/null 3<&- & job=$! ; "
    "{ read -r line; kill $job; read -r line; kill -9 $job; } <&3 >/dev/null 2>&1 & guard=$! ; "
    "wait $job 2>/dev/null; status=$?; kill $guard 2>/dev/null; wait; exit $status";

static struct job *jobs_alive;
static char path_before[PATH_MAX + 1], path_after[PATH_MAX + 1];

double seconds_now(void)
{
    return (double)clock_from_kernel() / 1e9;
}

void command_add(struct command *command, const char *format, ...)
{
    char **words = allocate((size_t)(command->count + 2) * sizeof(*words));
    va_list arguments;

    for (int i = 0; i < command->count; i++)
        words[i] = command->words[i];
    va_start(arguments, format);
    words[command->count++] = text_of_list(format, arguments);
    va_end(arguments);
    free(command->words);
    command->words = words;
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
    for (int i = 0; i < command->count; i++)
        free(command->words[i]);
    free(command->words);
    *command = (struct command){0};
}

/* Hosts that share a build folder, or an install prefix, then need no --path. */
void jobs_init(const struct options *options)
{
    char self[PATH_MAX] = "";
    struct rlimit files;

    if (options->path)
        snprintf(path_before, sizeof(path_before), "%s:", options->path);
    if (readlink("/proc/self/exe", self, sizeof(self) - 1) > 0)
        snprintf(path_after, sizeof(path_after), ":%s", dirname(self));
    signal(SIGPIPE, SIG_IGN);
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

/* ssh hands the remote shell one string, in which every word stands between single quotes. */
static char *quoted(const struct command *command)
{
    size_t room = 1;

    for (int i = 0; i < command->count; i++)
        room += 4 * strlen(command->words[i]) + 3;
    char *line = allocate(room), *end = line;
    for (int i = 0; i < command->count; i++) {
        end = stpcpy(end, i ? " '" : "'");
        for (const char *at = command->words[i]; *at; at++)
            end = *at == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, at, 1);
        end = stpcpy(end, "'");
    }
    return line;
}

static struct command launcher(const struct host *host, const struct command *command)
{
    static const char *const ssh_words[] = {
        "ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=20", "-oServerAliveInterval=10", "--",
    };
    const char *const supervisor_words[] = {"sh", "-c", supervisor, "sh", path_before, path_after};
    struct command kept = {0}, ssh = {0};

    for (size_t i = 0; i < sizeof(supervisor_words) / sizeof(supervisor_words[0]); i++)
        command_add(&kept, "%s", supervisor_words[i]);
    for (int i = 0; i < command->count; i++)
        command_add(&kept, "%s", command->words[i]);
    if (host->local)
        return kept;

    char *line = quoted(&kept);
    for (size_t i = 0; i < sizeof(ssh_words) / sizeof(ssh_words[0]); i++)
        command_add(&ssh, "%s", ssh_words[i]);
    command_add(&ssh, "%s", host->name);
    command_add(&ssh, "%s", line);
    free(line);
    command_free(&kept);
    return ssh;
}

static _Noreturn void cannot_start(int error)
{
    exit(app_error(APP_FAILED, "cannot start a process: %s", strerror(error)));
}

static int connecting_to(const struct host *host)
{
    int count = 0;

    for (const struct job *job = jobs_alive; job; job = job->next)
        count += job->host == host && !job->connected;
    return count;
}

struct job *job_start(const struct host *host, const struct command *command)
{
    int ends[2];

    while (connecting_to(host) >= MAX_CONNECTING && !stop_requested())
        jobs_poll();
    struct job *job = allocate(sizeof(*job));
    bool pinned = strcmp(command->words[0], "taskset") == 0;
    job->host = host;
    job->program = text_of("%s", command->words[pinned ? 3 : 0]);
    job->output = memfd_create("output", MFD_CLOEXEC);
    job->errors = memfd_create("errors", MFD_CLOEXEC);
    if (job->output < 0 || job->errors < 0 || pipe2(ends, O_CLOEXEC))
        cannot_start(errno);
    job->control = ends[1];

    struct command words = launcher(host, command);
    /* In a session of its own: Ctrl-C reaches only this process, which stops jobs in order. */
    job->pid = spawn_program(&(struct spawn){.argv = (const char *const *)words.words,
                                             .input = ends[0],
                                             .output = job->output,
                                             .errors = job->errors,
                                             .own_session = true});
    close(ends[0]);
    if (job->pid < 0) {
        dprintf(job->errors, "cannot run %s here: %s", words.words[0], strerror(-job->pid));
        job->pid = 0;
        job->status = SSH_FAILED;
    } else {
        job->next = jobs_alive;
        jobs_alive = job;
    }
    command_free(&words);
    return job;
}

static char *read_all(int fd)
{
    struct stat file = {0};

    fstat(fd, &file);
    size_t size = file.st_size < MAX_OUTPUT ? (size_t)file.st_size : MAX_OUTPUT;
    char *text = allocate(size + 1);
    if (pread(fd, text, size, 0) < 0)
        text[0] = '\0';
    return text;
}

bool job_has_said(const struct job *job, const char *text)
{
    char *errors = read_all(job->errors);
    bool said = strstr(errors, text);

    free(errors);
    return said;
}

void jobs_poll(void)
{
    nanosleep(&(struct timespec){.tv_nsec = POLL_NS}, NULL);
    for (struct job **link = &jobs_alive, *job; (job = *link);) {
        int status = 0;
        bool ended = waitpid(job->pid, &status, WNOHANG) != 0;
        job->connected = job->connected || job_has_said(job, CONNECTED);
        if (!ended) {
            link = &job->next;
            continue;
        }
        job->pid = 0;
        job->status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
        *link = job->next;
    }
}

static bool wait_for_all(struct job **jobs, int count, double seconds, bool interruptible)
{
    double deadline = seconds_now() + seconds;

    for (int i = 0; i < count; i++) {
        while (jobs[i] && jobs[i]->pid) {
            if (seconds_now() >= deadline || (interruptible && stop_requested()))
                return false;
            jobs_poll();
        }
    }
    return true;
}

/* Asks, then has the host kill the program, and only then gives up on ssh itself. */
static void escalate(struct job *job, int level)
{
    job->stopped = true;
    if (level == 2 || !job->connected) {
        kill(-job->pid, SIGKILL);
    } else if (level == 1 || write(job->control, "\n", 1) < 0) {
        close(job->control);
        job->control = -1;
    }
}

void jobs_finish(struct job **jobs, int count, double seconds)
{
    bool ended = wait_for_all(jobs, count, seconds, true);

    for (int level = 0; !ended; level += level < 2) {
        for (int i = 0; i < count; i++)
            if (jobs[i] && jobs[i]->pid)
                escalate(jobs[i], level);
        ended = wait_for_all(jobs, count, STOP_SECONDS, false);
    }
}

char *job_output(const struct job *job)
{
    return read_all(job->output);
}

/* A login script may print before the program does. */
json_t *job_json(const struct job *job)
{
    char *output = job_output(job);
    json_t *document = NULL;

    for (const char *line = output; line && !document; line = strchr(line + 1, '\n')) {
        if (line[line[0] == '\n'] == '{')
            document = json_loads(line, 0, NULL);
        if (!line[0])
            break;
    }
    free(output);
    return document;
}

/* In place. What a host prints must not steer the terminal, or break the JSON. */
static void make_one_line(char *text)
{
    char *end = text;

    for (const char *at = text; *at && end - text < MAX_CAUSE; at++) {
        if (isgraph((unsigned char)*at))
            *end++ = *at;
        else if (!isspace((unsigned char)*at))
            *end++ = '?';
        else if (end > text && end[-1] != ' ')
            *end++ = ' ';
    }
    end[end > text && end[-1] == ' ' ? -1 : 0] = '\0';
}

char *job_error(const struct job *job)
{
    char *errors = read_all(job->errors), *error_text;
    char *cause = strstr(errors, CONNECTED);
    const char *host = job->host->name;

    cause = cause ? cause + strlen(CONNECTED) : errors;
    make_one_line(cause);
    if (!job->connected)
        error_text = text_of("cannot log in to %s without a password: %s", host,
                             *cause ? cause : "it did not answer");
    else if (job->stopped)
        error_text = text_of("%s on %s did not finish in time", job->program, host);
    else if (job->status == NOT_FOUND)
        error_text = text_of("%s on %s: %s; install it there, or name its folder with --path",
                             job->program, host, cause);
    else if (*cause)
        error_text = text_of("%s on %s: %s", job->program, host, cause);
    else
        error_text =
            text_of("%s on %s gave no result, and exit status %d", job->program, host, job->status);
    free(errors);
    return error_text;
}

void job_free(struct job *job)
{
    if (!job)
        return;
    if (job->control >= 0)
        close(job->control);
    close(job->output);
    close(job->errors);
    free(job->program);
    free(job);
}
