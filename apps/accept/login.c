#include "login.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent.h"
#include "alloc.h"
#include "base/clock.h"
#include "base/spawn.h"
#include "bench/fields.h"
#include "bench/stop.h"
#include "channel.h"

/* Key exchanges at once, which load this machine and any jump host. */
#define MAX_CONNECTING 32

#define LOGIN_SECONDS 60
#define CLOSE_SECONDS 30
#define POLL_MS       20
#define EXIT_POLL_MS  1

#define FILES_PER_LOGIN 2
#define OTHER_FILES     32

#define MAX_CAUSE  1000
#define KEY_DIGITS 32
#define SSH_FAILED 255

struct login {
    struct host *host; /* NULL once it is being closed */
    pid_t pid;
    int socket; /* -1 after its end */
    int errors;
    bool ready;      /* the agent has answered */
    double deadline; /* for that, or for the process to exit; else 0 */
    struct backlog in, out;
};

/* $1 and $2 go around PATH. One line, for login shells such as csh. */
static const char launcher[] = "PATH=$1$PATH$2; export PATH; exec \"$3\" " AGENT_FLAG;

static const struct login_handlers *handlers;
static struct login **logins;
static struct pollfd *polled;
static int login_count, login_limit, connecting;
static char self[PATH_MAX] = "verve-accept";
static char *path_before, *path_after;

double seconds_now(void)
{
    return (double)clock_from_kernel() / 1e9;
}

char *printable_line(char *text)
{
    char *end = text;

    for (const char *at = text; *at && end - text < MAX_CAUSE; at++) {
        size_t digits = strspn(at, "0123456789abcdef");
        if (digits >= KEY_DIGITS) {
            end = mempcpy(end, "...", 3);
            at += digits - 1;
        } else if (!isspace((unsigned char)*at)) {
            *end++ = isgraph((unsigned char)*at) ? *at : '?';
        } else if (end > text && end[-1] != ' ') {
            *end++ = ' ';
        }
    }
    end[end > text && end[-1] == ' ' ? -1 : 0] = '\0';
    return text;
}

static void reserve_files(int hosts)
{
    rlim_t needed = (rlim_t)hosts * FILES_PER_LOGIN + OTHER_FILES;
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) || files.rlim_cur >= needed)
        return;
    files.rlim_cur = needed;
    if (setrlimit(RLIMIT_NOFILE, &files))
        app_usage_error("%d logins at once need %ju open files; raise `ulimit -n`, or lower "
                        "--parallel",
                        hosts, (uintmax_t)needed);
}

/* With this program's folder on PATH, hosts that share a build or a prefix need no --path. */
void logins_init(const struct cluster *cluster, const struct login_handlers *new_handlers)
{
    const struct options *options = cluster->options;
    ssize_t len = readlink("/proc/self/exe", self, sizeof(self) - 1);

    if (len > 0)
        self[len] = '\0';
    char *folder = text_of("%s", self);
    path_before = options->path ? text_of("%s:", options->path) : text_of("%s", "");
    path_after = len > 0 ? text_of(":%s", dirname(folder)) : text_of("%s", "");
    free(folder);

    handlers = new_handlers;
    login_limit = options->parallel < cluster->host_count ? options->parallel : cluster->host_count;
    reserve_files(login_limit);
    logins = allocate((size_t)login_limit * sizeof(struct login *));
    polled = allocate((size_t)login_limit * sizeof(*polled));
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* ignored, it would hide the end of every login */
}

/* ssh hands the remote shell one string, in which every word stands between single quotes. */
static char *quoted(const char *const *words)
{
    size_t room = 1;

    for (int i = 0; words[i]; i++)
        room += 4 * strlen(words[i]) + 3;
    char *line = allocate(room), *end = line;
    for (int i = 0; words[i]; i++) {
        end = stpcpy(end, i ? " '" : "'");
        for (const char *at = words[i]; *at; at++)
            end = *at == '\'' ? stpcpy(end, "'\\''") : mempcpy(end, at, 1);
        end = stpcpy(end, "'");
    }
    return line;
}

/* In a session of its own: Ctrl-C reaches only this process, which stops the jobs in order. */
static pid_t spawn_agent(const struct host *host, int socket, int errors)
{
    const char *const shell[] = {
        "sh", "-c", launcher, "sh", path_before, path_after, host->local ? self : "verve-accept",
        NULL,
    };
    char *line = quoted(shell);
    const char *const ssh[] = {
        "ssh",
        "-T",
        "-oBatchMode=yes",
        "-oConnectTimeout=20",
        "-oServerAliveInterval=10",
        "--",
        host->name,
        line,
        NULL,
    };
    pid_t pid = spawn_program(&(struct spawn){.argv = host->local ? shell : ssh,
                                              .input = socket,
                                              .output = socket,
                                              .errors = errors,
                                              .own_session = true});

    free(line);
    return pid;
}

static void start(struct host *host)
{
    int ends[2], errors = memfd_create("errors", MFD_CLOEXEC);

    if (errors < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) ||
        fcntl(ends[0], F_SETFL, O_NONBLOCK))
        exit(app_error(APP_FAILED, "cannot start a process: %s", strerror(errno)));
    pid_t pid = spawn_agent(host, ends[1], errors);
    close(ends[1]);
    if (pid < 0) {
        host->failure = text_of("cannot log in to %s: cannot run %s here: %s", host->name,
                                host->local ? "sh" : "ssh", strerror(-pid));
        close(ends[0]);
        close(errors);
        return;
    }
    host->login = logins[login_count++] = allocate(sizeof(struct login));
    *host->login = (struct login){.host = host,
                                  .pid = pid,
                                  .socket = ends[0],
                                  .errors = errors,
                                  .deadline = seconds_now() + LOGIN_SECONDS};
    connecting++;
}

static void begin_closing(struct login *login)
{
    login->host->login = NULL;
    login->host = NULL;
    login->deadline = login->ready ? seconds_now() + CLOSE_SECONDS : seconds_now();
    if (login->socket >= 0)
        shutdown(login->socket, SHUT_WR);
}

bool login_open(struct host *host)
{
    while (!host->login && !host->failure && !stop_requested()) {
        if (login_count < login_limit && connecting < MAX_CONNECTING) {
            start(host);
            break;
        }
        bool room_coming = login_count < login_limit;
        for (int i = 0; i < login_count; i++)
            room_coming |= !logins[i]->host;
        for (int i = 0; !room_coming && i < login_count; i++)
            if (!logins[i]->host->jobs)
                begin_closing(logins[i]);
        logins_poll();
    }
    return host->login;
}

void login_send(struct host *host, json_t *message)
{
    channel_queue(&host->login->out, message);
    channel_write(&host->login->out, host->login->socket);
}

bool login_is_ready(const struct host *host)
{
    return host->login->ready;
}

void login_abort(struct host *host)
{
    if (!host->failure && host->login->ready)
        host->failure = text_of("%s stopped answering", host->name);
    kill(-host->login->pid, SIGKILL);
}

static void take_message(void *arg, const json_t *message)
{
    struct login *login = arg;

    if (!login->host)
        return;
    if (login->ready) {
        handlers->on_message(login->host, message);
    } else if (field_number(message, "agent") == AGENT_VERSION) {
        login->ready = true;
        login->deadline = 0;
        connecting--;
    } else if (json_object_get(message, "agent") && !login->host->failure) {
        login->host->failure =
            text_of("%s has another version of verve-accept; install this one", login->host->name);
        login_abort(login->host);
    }
}

static bool receive(struct login *login)
{
    int size = login->socket < 0 ? 0 : channel_read(&login->in, login->socket, take_message, login);

    if (size < 0) {
        close(login->socket);
        login->socket = -1;
        login->deadline = seconds_now() + CLOSE_SECONDS;
    }
    return size > 0;
}

static char *describe_end(const struct login *login, int status)
{
    char *cause = printable_line(captured_text(login->errors)), *why;
    const char *host = login->host->name;

    if (login->ready)
        why = text_of("lost the connection to %s%s%s", host, *cause ? ": " : "", cause);
    else if (WIFEXITED(status) && WEXITSTATUS(status) != SSH_FAILED)
        why = text_of("verve-accept on %s: %s; install this version there, or name its folder "
                      "with --path",
                      host, *cause ? cause : "it did not start");
    else
        why = text_of("cannot log in to %s without a password: %s", host,
                      *cause ? cause : "it did not answer");
    free(cause);
    return why;
}

static void end(int index, int status)
{
    struct login *login = logins[index];
    struct host *host = login->host;

    while (receive(login))
        continue;
    if (host) {
        char *why = describe_end(login, status);
        if (!login->ready && !host->failure && !stop_requested())
            host->failure = text_of("%s", why);
        host->login = NULL;
        handlers->on_end(host, host->failure ? host->failure : why);
        free(why);
    }
    connecting -= !login->ready;
    logins[index] = logins[--login_count];
    if (login->socket >= 0)
        close(login->socket);
    close(login->errors);
    free(login->in.bytes);
    free(login->out.bytes);
    free(login);
}

void logins_poll(void)
{
    double now = seconds_now();
    int timeout = POLL_MS, status;

    for (int i = 0; i < login_count; i++) {
        const struct login *login = logins[i];
        polled[i] = (struct pollfd){login->socket, POLLIN | (login->out.size ? POLLOUT : 0), 0};
        timeout = login->socket < 0 ? EXIT_POLL_MS : timeout;
        if (login->deadline && now >= login->deadline)
            kill(-login->pid, SIGKILL);
    }
    poll(polled, (nfds_t)login_count, timeout);
    for (int i = 0; i < login_count; i++) {
        if (!polled[i].revents)
            continue;
        channel_write(&logins[i]->out, logins[i]->socket);
        receive(logins[i]);
    }
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
        for (int i = 0; i < login_count; i++)
            if (logins[i]->pid == pid)
                end(i, status);
}

void logins_close(void)
{
    for (int i = 0; i < login_count; i++)
        if (logins[i]->host)
            begin_closing(logins[i]);
    while (login_count)
        logins_poll();
}
