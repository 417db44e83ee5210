#include "base/spawn.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

Test(spawn, spawn_program__gives_the_streams_and_the_words_as_they_are)
{
    static const char *const argv[] = {"sh", "-c", "cat; echo \"$0\"; echo lost >&2", "$x *", NULL};
    int output = memfd_create("output", MFD_CLOEXEC);
    pid_t pid = spawn_program(&(struct spawn){
        .argv = argv, .input = SPAWN_DEV_NULL, .output = output, .errors = SPAWN_DEV_NULL});
    int status;
    char text[32] = "";
    cr_assert_eq(waitpid(pid, &status, 0), pid);
    cr_assert_eq(status, 0);
    cr_assert_gt(pread(output, text, sizeof(text) - 1, 0), 0);
    cr_assert_str_eq(text, "$x *\n");
}

Test(spawn, spawn_program__own_session_and_default_sigpipe)
{
    static const char *const argv[] = {"sleep", "60", NULL};
    signal(SIGPIPE, SIG_IGN);
    pid_t pid = spawn_program(
        &(struct spawn){NULL, argv, SPAWN_DEV_NULL, SPAWN_DEV_NULL, SPAWN_DEV_NULL, true});
    int status;
    cr_assert_gt(pid, 0);
    cr_expect_eq(getsid(pid), pid);
    kill(pid, SIGPIPE);
    cr_assert_eq(waitpid(pid, &status, 0), pid);
    cr_assert(WIFSIGNALED(status) && WTERMSIG(status) == SIGPIPE);
}

Test(spawn, spawn_program__missing)
{
    static const char *const argv[] = {"verve-no-such-program", NULL};
    cr_assert_eq(spawn_program(&(struct spawn){NULL, argv, 0, 1, 2, false}), -ENOENT);
}
