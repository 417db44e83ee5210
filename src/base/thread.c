#include "base/thread.h"

#include "base/error.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>

/* What the process was given (by taskset, say), before any of its threads pinned itself. */
static cpu_set_t process_cpus;

__attribute__((constructor)) static void note_process_cpus(void)
{
    sched_getaffinity(0, sizeof(process_cpus), &process_cpus);
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        errno = error;
        return fail_errno("cannot start the %s thread (see ulimit -u)", name);
    }
    pthread_setname_np(*thread, name);
    pthread_setaffinity_np(*thread, sizeof(process_cpus), &process_cpus);
    return 0;
}
