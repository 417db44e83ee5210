#include "host/tool.h"

#include "base/error.h"
#include "base/log.h"
#include "base/spawn.h"
#include "host/files.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define USUAL_DIRECTORIES "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define SILENCE_LIMIT_S   60

static bool find_in(const char *directories, const char *name, struct path *found)
{
    for (const char *at = directories; at && *at; at += strspn(at, ":")) {
        int len = (int)strcspn(at, ":");
        *found = host_path("%.*s/%s", len, at, name);
        if (*at == '/' && access(found->text, X_OK) == 0)
            return true;
        at += len;
    }
    return false;
}

static bool find(const char *name, struct path *found)
{
    return find_in(getenv("PATH"), name, found) || find_in(USUAL_DIRECTORIES, name, found);
}

bool tool_present(const char *name)
{
    struct path found;
    return find(name, &found);
}

/* False if the tool fell silent without ending. */
static bool collect(int fd, struct tool_output *output)
{
    struct pollfd readable = {.fd = fd, .events = POLLIN};
    size_t used = 0;
    while (poll(&readable, 1, SILENCE_LIMIT_S * 1000) > 0) {
        char piece[4096];
        ssize_t len = read(fd, piece, sizeof(piece));
        if (len <= 0)
            return true;
        size_t kept = MIN((size_t)len, sizeof(output->text) - 1 - used);
        memcpy(output->text + used, piece, kept);
        used += kept;
        output->text[used] = '\0';
    }
    return false;
}

static void log_command(const char *const argv[])
{
    char line[512] = "";
    for (size_t used = 0; *argv && used < sizeof(line); argv++)
        used += (size_t)snprintf(line + used, sizeof(line) - used, " %s", *argv);
    log_debug("running%s", line);
}

/* Mellanox's tools mark the line that matters with -E-. */
static int tool_error(const char *name, const struct tool_output *output)
{
    const char *mark = strstr(output->text, "-E- ");
    const char *line = mark ? mark + strlen("-E- ") : output->text + strspn(output->text, "\n");
    return fail(-EIO, "%s failed: %.*s", name, (int)strcspn(line, "\n"), line);
}

int tool_run(const char *const argv[], struct tool_output *output)
{
    struct path program;
    int ends[2];
    output->text[0] = '\0';
    if (!find(argv[0], &program))
        return fail(-ENOPKG, "%s is not installed", argv[0]);
    if (pipe2(ends, O_CLOEXEC))
        return fail_errno("cannot start %s", argv[0]);
    log_command(argv);
    pid_t pid = spawn_program(&(struct spawn){.program = program.text,
                                              .argv = argv,
                                              .input = SPAWN_DEV_NULL,
                                              .output = ends[1],
                                              .errors = ends[1]});
    close(ends[1]);
    bool ended = pid < 0 || collect(ends[0], output);
    close(ends[0]);
    if (pid < 0)
        return fail(pid, "cannot start %s: %s", program.text, strerror(-pid));

    int status;
    if (!ended)
        kill(pid, SIGKILL);
    if (waitpid(pid, &status, 0) < 0)
        return fail_errno("cannot wait for %s", argv[0]);
    log_debug("%s printed:\n%s", argv[0], output->text);
    if (!ended)
        return fail(-ETIMEDOUT, "%s was silent for %d s and was ended", argv[0], SILENCE_LIMIT_S);
    return status ? tool_error(argv[0], output) : 0;
}
