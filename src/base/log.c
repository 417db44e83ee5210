#include "base/log.h"

#include "base/error.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t fork_guard = PTHREAD_ONCE_INIT;
static _Atomic enum verve_log_level threshold = VERVE_LOG_INFO;
static verve_logger *sink;
static void *sink_arg;

/* The thread that held the lock does not exist in the child. */
static void reset_lock_in_child(void)
{
    pthread_mutex_init(&lock, NULL);
}

static void guard_against_fork(void)
{
    pthread_atfork(NULL, NULL, reset_lock_in_child);
}

static void lock_sink(void)
{
    pthread_once(&fork_guard, guard_against_fork);
    pthread_mutex_lock(&lock);
}

void verve_set_logger(enum verve_log_level level, verve_logger *logger, void *arg)
{
    lock_sink();
    threshold = level;
    sink = logger;
    sink_arg = arg;
    pthread_mutex_unlock(&lock);
}

void log_at(enum verve_log_level level, const char *format, ...)
{
    static const char *const prefixes[] = {"error: ", "warning: ", "", "debug: "};
    if (level > threshold)
        return;

    char message[ERROR_TEXT_SIZE];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof(message), format, args);
    va_end(args);

    lock_sink();
    if (sink)
        sink(level, message, sink_arg);
    else
        fprintf(stderr, "verve: %s%s\n", prefixes[level], message);
    pthread_mutex_unlock(&lock);
}
