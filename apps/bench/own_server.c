#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/app.h"
#include "console.h"
#include "server.h"

#define STOP_POLL_NS 5000000
#define STOP_POLLS   1000

static _Noreturn void become_server(struct options *options, pid_t parent, int announcements)
{
    /* A group of its own keeps Ctrl-C from failing the calls that the client is about to count. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent || setpgid(0, 0) ||
        dup2(announcements, STDOUT_FILENO) < 0)
        _exit(APP_FAILED);
    close(announcements);
    signal(SIGTTOU, SIG_IGN);
    console_open("verve-bench serve", false);

    options->format = FORMAT_JSON;
    for (int i = 0; i < options->nic_count; i++)
        options->addresses.items[options->addresses.count++] = "127.0.0.1:0";
    int status = serve(options);
    options_free(options);
    exit(status);
}

static bool read_addresses(int announcements, struct list *addresses)
{
    json_t *line = json_loadfd(announcements, JSON_DISABLE_EOF_CHECK, NULL);
    const json_t *listed = json_object_get(line, "addresses");
    char *next = addresses->text;

    /* LIST_MAX loopback addresses fit. */
    for (size_t i = 0; i < json_array_size(listed); i++) {
        addresses->items[addresses->count++] = next;
        next = stpcpy(next, json_string_value(json_array_get(listed, i))) + 1;
    }
    json_decref(line);
    return addresses->count > 0;
}

int own_server_start(struct options *options, pid_t *child)
{
    pid_t parent = getpid();
    int ends[2];

    if (CPU_COUNT(&options->cores) < 2 * options->threads) {
        if (!options->events)
            say("%d threads share %d core%s, so they will sleep as with --events",
                2 * options->threads, CPU_COUNT(&options->cores),
                CPU_COUNT(&options->cores) == 1 ? "" : "s");
        options->events = true;
        options->pinned = false;
    }
    if (pipe2(ends, O_CLOEXEC))
        return app_error(APP_FAILED, "cannot start a server: %s", strerror(errno));
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        become_server(options, parent, ends[1]);
    }
    int error = errno;
    close(ends[1]);
    bool ready = pid > 0 && read_addresses(ends[0], &options->addresses);
    close(ends[0]);
    if (pid < 0)
        return app_error(APP_FAILED, "cannot start a server: %s", strerror(error));
    if (ready) {
        *child = pid;
        return APP_OK;
    }
    int status = own_server_stop(pid);
    return status == APP_OK ? APP_FAILED : status;
}

int own_server_stop(pid_t child)
{
    const struct timespec pause = {.tv_nsec = STOP_POLL_NS};
    int status = 0;

    kill(child, SIGTERM);
    for (int polls = 0; waitpid(child, &status, WNOHANG) == 0; polls++) {
        if (polls == STOP_POLLS)
            kill(child, SIGKILL);
        nanosleep(&pause, NULL);
    }
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    say("the server process ended by signal: %s", strsignal(WTERMSIG(status)));
    return APP_FAILED;
}
