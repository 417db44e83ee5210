#include "base/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <unistd.h>

/* These return a positive errno, as posix_spawn does. */

static int add_streams(posix_spawn_file_actions_t *actions, const struct spawn *spawn)
{
    const int sources[] = {spawn->input, spawn->output, spawn->errors};
    int error = 0;
    for (int fd = STDIN_FILENO; !error && fd <= STDERR_FILENO; fd++)
        error = sources[fd] == SPAWN_DEV_NULL
                    ? posix_spawn_file_actions_addopen(actions, fd, "/dev/null", O_RDWR, 0)
                    : posix_spawn_file_actions_adddup2(actions, sources[fd], fd);
    return error;
}

static int start(pid_t *pid, const struct spawn *spawn, const posix_spawn_file_actions_t *actions)
{
    posix_spawnattr_t attributes;
    int error = posix_spawnattr_init(&attributes);
    if (error)
        return error;
    sigset_t defaults;
    sigemptyset(&defaults);
    sigaddset(&defaults, SIGPIPE);
    posix_spawnattr_setsigdefault(&attributes, &defaults);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSIGDEF | (spawn->own_session ? POSIX_SPAWN_SETSID : 0));
    error = posix_spawnp(pid, spawn->program ? spawn->program : spawn->argv[0], actions,
                         &attributes, (char *const *)spawn->argv, environ);
    posix_spawnattr_destroy(&attributes);
    return error;
}

pid_t spawn_program(const struct spawn *spawn)
{
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (error)
        return -error;
    pid_t pid = 0;
    error = add_streams(&actions, spawn);
    if (!error)
        error = start(&pid, spawn, &actions);
    posix_spawn_file_actions_destroy(&actions);
    return error ? -error : pid;
}
