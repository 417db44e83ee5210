#include "agent.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "alloc.h"
#include "base/clock.h"
#include "base/spawn.h"
#include "bench/fields.h"
#include "bench/stop.h"
#include "channel.h"
#include "common/app.h"

/* A child's end interrupts the wait, so the longer one only covers a race. */
#define BUSY_POLL_MS 5
#define IDLE_POLL_MS 100

#define TERM_SECONDS     1
#define DEFERRED_SECONDS 20

#define STATUS_CANNOT_RUN 126

struct child {
    struct child *next;
    json_t *request;
    pid_t pid; /* 0 while it is deferred */
    int output, errors;
    bool awaited; /* it has yet to print the request's `ready` */
};

static struct child *children;
static struct backlog outgoing;

static json_t *id_of(const struct child *child)
{
    return json_object_get(child->request, "id");
}

static void finish(struct child *child, int status, const char *output, const char *errors)
{
    struct child **link = &children;

    channel_queue(&outgoing, json_pack("{s:O?,s:i,s:s,s:s}", "id", id_of(child), "status", status,
                                       "output", output, "errors", errors));
    while (*link != child)
        link = &(*link)->next;
    *link = child->next;
    if (child->output >= 0)
        close(child->output);
    if (child->errors >= 0)
        close(child->errors);
    json_decref(child->request);
    free(child);
}

/* Its input is in memory, so a key that is part of it reaches no disk and no command line. */
static pid_t spawn_child(struct child *child, const char *const *argv)
{
    const char *text = field_text(child->request, "input");
    int input = memfd_create("input", MFD_CLOEXEC);

    if (input < 0)
        return -errno;
    child->output = memfd_create("output", MFD_CLOEXEC);
    child->errors = memfd_create("errors", MFD_CLOEXEC);
    pid_t pid = child->output < 0 || child->errors < 0 || pwrite(input, text, strlen(text), 0) < 0
                    ? -errno
                    : spawn_program(&(struct spawn){.argv = argv,
                                                    .input = input,
                                                    .output = child->output,
                                                    .errors = child->errors,
                                                    .own_session = true});
    close(input);
    return pid;
}

static void start(struct child *child)
{
    const json_t *words = json_object_get(child->request, "argv");
    const char **argv = allocate((json_array_size(words) + 1) * sizeof(*argv));

    for (size_t i = 0; i < json_array_size(words); i++)
        argv[i] = json_string_value(json_array_get(words, i));
    child->pid = argv[0] ? spawn_child(child, argv) : -EINVAL;
    child->awaited = *field_text(child->request, "ready");
    free(argv);
    if (child->pid == -ENOENT)
        finish(child, STATUS_NOT_FOUND, "", "not found");
    else if (child->pid < 0)
        finish(child, STATUS_CANNOT_RUN, "", strerror(-child->pid));
}

static void take_request(void *arg, const json_t *request)
{
    struct child *child = children;

    (void)arg;
    if (json_object_get(request, "argv")) {
        child = allocate(sizeof(*child));
        *child = (struct child){children, json_deep_copy(request), 0, -1, -1, false};
        children = child;
        if (!json_is_true(json_object_get(request, "deferred")))
            start(child);
        return;
    }
    while (child && !json_equal(id_of(child), json_object_get(request, "id")))
        child = child->next;
    if (child && child->pid)
        kill(-child->pid, (int)field_number(request, "signal"));
    else if (child)
        start(child);
}

static void look_at(struct child *child)
{
    int status = 0;
    bool ended = waitpid(child->pid, &status, WNOHANG) != 0;

    if (!ended && !child->awaited)
        return;
    char *errors = captured_text(child->errors);
    if (ended) {
        char *output = captured_text(child->output);
        finish(child, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), output,
               errors);
        free(output);
    } else if (strstr(errors, field_text(child->request, "ready"))) {
        child->awaited = false;
        channel_queue(&outgoing, json_pack("{s:O?,s:b}", "id", id_of(child), "ready", true));
    }
    free(errors);
}

/* Returns how many still run. */
static int look_at_children(bool *awaited)
{
    int running = 0;

    for (struct child *child = children, *next; child; child = next) {
        next = child->next;
        if (child->pid)
            look_at(child);
    }
    for (const struct child *child = children; child; child = child->next) {
        running += child->pid != 0;
        *awaited |= child->awaited;
    }
    return running;
}

static void signal_and_wait(int number, int seconds)
{
    int64_t deadline = clock_from_kernel() + seconds * SECOND;
    bool awaited = false;

    for (const struct child *child = children; child; child = child->next)
        if (child->pid)
            kill(-child->pid, number);
    while (look_at_children(&awaited) && clock_from_kernel() < deadline)
        poll(NULL, 0, BUSY_POLL_MS);
}

static void clean_up(void)
{
    signal_and_wait(SIGTERM, TERM_SECONDS);
    signal_and_wait(SIGKILL, TERM_SECONDS);
    for (struct child *child = children, *next; child; child = next) {
        next = child->next;
        if (!child->pid)
            start(child);
    }
    signal_and_wait(0, DEFERRED_SECONDS);
}

static void wake(int number)
{
    (void)number;
}

int agent_main(void)
{
    struct backlog incoming = {0};

    stop_on_signals();
    signal(SIGPIPE, SIG_IGN);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = wake}, NULL);
    channel_queue(&outgoing, json_pack("{s:i}", "agent", AGENT_VERSION));
    while (!stop_requested()) {
        struct pollfd input = {STDIN_FILENO, POLLIN, 0};
        bool awaited = false;
        look_at_children(&awaited);
        channel_write(&outgoing, STDOUT_FILENO);
        if (poll(&input, 1, awaited || outgoing.size ? BUSY_POLL_MS : IDLE_POLL_MS) > 0 &&
            channel_read(&incoming, STDIN_FILENO, take_request, NULL) < 0)
            break;
    }
    clean_up();
    free(incoming.bytes);
    return APP_OK;
}
