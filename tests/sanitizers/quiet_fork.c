/*
 * GCC 12's AddressSanitizer does not take its allocator's locks around a fork. If another thread
 * holds one then, as a thread that is starting often does, the child waits for it for ever. So in
 * every test program a fork first waits until the other threads sleep.
 */
#include <dirent.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    PAUSE_US = 1000,
    MAX_PAUSES = 30000,
    QUIET_SCANS = 2, /* during one scan, a thread can wake another that was seen asleep */
};

static bool is_busy(long thread)
{
    char path[64];
    char line[64] = "";
    snprintf(path, sizeof(path), "/proc/self/task/%ld/stat", thread);
    FILE *file = fopen(path, "re");
    if (!file)
        return false; /* it has ended */
    const char *name_end = fgets(line, sizeof(line), file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

static bool others_sleep(void)
{
    DIR *threads = opendir("/proc/self/task");
    if (!threads) {
        perror("/proc/self/task");
        abort();
    }
    bool busy = false;
    for (struct dirent *entry; !busy && (entry = readdir(threads));) {
        long thread = strtol(entry->d_name, NULL, 10);
        busy = thread && thread != gettid() && is_busy(thread);
    }
    closedir(threads);
    return !busy;
}

static void await_quiet(void)
{
    for (int pauses = 0, quiet = 0; quiet < QUIET_SCANS;) {
        quiet = others_sleep() ? quiet + 1 : 0;
        if (quiet)
            continue;
        if (pauses++ == MAX_PAUSES) {
            fputs("a test forks beside a thread that never sleeps, which ASan cannot bear\n",
                  stderr);
            abort();
        }
        usleep(PAUSE_US);
    }
}

/* Registered first, so it runs last: by then the library's own handlers hold the locks that stop a
 * thread of theirs that a timer wakes. */
__attribute__((constructor)) static void guard_against_fork(void)
{
    pthread_atfork(await_quiet, NULL, NULL);
}
