/* Ctrl-C, SIGTERM and SIGHUP ask the run to stop. A second of the same ends the process at once. */
#ifndef VERVE_BENCH_STOP_H
#define VERVE_BENCH_STOP_H

#include <stdatomic.h>
#include <stdbool.h>

/* The longest that a thread sleeps before it looks at the flag. */
#define STOP_CHECK_NS 100000000

extern atomic_bool stop_flag;

void stop_on_signals(void);

static inline bool stop_requested(void)
{
    return atomic_load_explicit(&stop_flag, memory_order_relaxed);
}

#endif
