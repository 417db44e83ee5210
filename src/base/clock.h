/* Monotonic nanoseconds from the CPU's counter, at a third of the cost of clock_gettime. */
#ifndef VERVE_BASE_CLOCK_H
#define VERVE_BASE_CLOCK_H

#include "base/compiler.h"

#include <stdint.h>

#define NEVER INT64_MAX

/* Nanoseconds in a tick, times 2^32; 0 where the kernel does not trust the counter either. */
extern __attribute__((visibility("hidden"))) uint64_t clock_scale;

/* Call before clock_now. The first call takes about 2 ms on x86. */
void clock_init(void);

int64_t clock_from_kernel(void);

static inline uint64_t clock_scale_for(uint64_t ticks, uint64_t nanoseconds)
{
    return (uint64_t)(((unsigned __int128)nanoseconds << 32) / ticks);
}

static inline int64_t clock_convert(uint64_t ticks, uint64_t scale)
{
    return (int64_t)(((unsigned __int128)ticks * scale) >> 32);
}

static inline uint64_t clock_ticks(void)
{
    uint64_t ticks = 0;
#if defined(__x86_64__)
    ticks = __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
#endif
    return ticks;
}

/* clock_now, for a caller that knows clock_scale is set. */
static inline int64_t clock_from_counter(void)
{
    return clock_convert(clock_ticks(), clock_scale);
}

/* Positive, from an arbitrary start. */
static inline int64_t clock_now(void)
{
    return likely(clock_scale) ? clock_from_counter() : clock_from_kernel();
}

/* A negative or enormous span gives NEVER. */
static inline int64_t time_after(int64_t now, int64_t span)
{
    return span < 0 || span > NEVER - now ? NEVER : now + span;
}

#endif
