#include "base/thread.h"

#include "base/error.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FLAG_RESET_ON_FORK 1

/* The kernel's struct sched_attr, which glibc declares only from 2.41. */
struct scheduling {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t runtime, deadline, period;
};

/* What the process was given (by taskset, say), before any of its threads pinned itself. */
static cpu_set_t process_cpus;

/* The main thread counts too, since a pinned thread may be the one that loads the library. */
__attribute__((constructor)) static void note_process_cpus(void)
{
    cpu_set_t own = {0};
    sched_getaffinity(0, sizeof(own), &own);
    sched_getaffinity(getpid(), sizeof(process_cpus), &process_cpus);
    CPU_OR(&process_cpus, &process_cpus, &own);
}

static int create(pthread_t *thread, void *(*run)(void *), void *arg)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, run, arg);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* The kernel lets a deadline thread start another only if that one does not inherit its class. */
static int create_from_deadline_thread(pthread_t *thread, void *(*run)(void *), void *arg)
{
    struct scheduling own = {0};
    syscall(SYS_sched_getattr, 0, &own, sizeof(own), 0);
    struct scheduling resetting = own;
    resetting.flags |= FLAG_RESET_ON_FORK;
    syscall(SYS_sched_setattr, 0, &resetting, 0);
    int error = create(thread, run, arg);
    syscall(SYS_sched_setattr, 0, &own, 0);
    return error;
}

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg)
{
    int policy = sched_getscheduler(0) & ~SCHED_RESET_ON_FORK;
    errno = (policy == SCHED_DEADLINE ? create_from_deadline_thread : create)(thread, run, arg);
    if (errno)
        return fail_errno("cannot start the %s thread (see ulimit -u)", name);
    pthread_setname_np(*thread, name);
    if (policy != SCHED_OTHER)
        pthread_setschedparam(*thread, SCHED_OTHER, &(struct sched_param){0});

    /* A real-time thread that polls never gives its CPU up. The kernel keeps to the cpuset. */
    cpu_set_t cpus = process_cpus;
    if ((policy == SCHED_FIFO || policy == SCHED_RR) && CPU_COUNT(&cpus) == 1)
        memset(&cpus, 0xff, sizeof(cpus));
    pthread_setaffinity_np(*thread, sizeof(cpus), &cpus);
    return 0;
}

void thread_keep_code_loaded(void)
{
    static atomic_flag done = ATOMIC_FLAG_INIT; /* waiting for another caller could deadlock */
    Dl_info info;
    struct link_map *object = NULL;
    if (!atomic_flag_test_and_set(&done) &&
        dladdr1(&done, &info, (void **)&object, RTLD_DL_LINKMAP) && object->l_name[0])
        dlopen(object->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}
