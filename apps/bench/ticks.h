/* The CPU's own counter: a few nanoseconds to read, whichever clock source the kernel uses. */
#ifndef VERVE_BENCH_TICKS_H
#define VERVE_BENCH_TICKS_H

#include <stdint.h>

uint64_t monotonic_ns(void);

static inline uint64_t ticks_now(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t ticks;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#else
    return monotonic_ns();
#endif
}

/* Takes 20 ms. Call it once, before any thread starts and before the conversions below. */
void ticks_calibrate(void);

double ticks_to_seconds(double ticks);
uint64_t ticks_from_seconds(double seconds);

#endif
