/* The library's clock, in the units that the tallies use. clock_init comes first. */
#ifndef VERVE_BENCH_TIMING_H
#define VERVE_BENCH_TIMING_H

#include "base/clock.h"

static inline uint64_t now_ns(void)
{
    return (uint64_t)clock_now();
}

static inline double ns_to_seconds(double ns)
{
    return ns / 1e9;
}

static inline uint64_t ns_from_seconds(double seconds)
{
    return (uint64_t)(seconds * 1e9);
}

#endif
