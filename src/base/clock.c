#include "base/clock.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

uint64_t clock_scale;

NOINLINE int64_t clock_from_kernel(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

#if defined(__x86_64__)

/* The kernel drops the TSC from this list when it finds it unsteady or unequal between cores. */
static bool counter_is_steady(void)
{
    char sources[256] = "";
    FILE *file = fopen("/sys/devices/system/clocksource/clocksource0/available_clocksource", "re");
    if (!file)
        return false;
    bool steady = fgets(sources, sizeof(sources), file) && strstr(sources, "tsc ");
    fclose(file);
    return steady;
}

struct instant {
    uint64_t ticks;
    int64_t ns;
};

/* The tightest of several tries, in case one is interrupted. */
static struct instant read_both(void)
{
    struct instant best = {0};
    uint64_t tightest = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        uint64_t before = clock_ticks();
        int64_t ns = clock_from_kernel();
        uint64_t spread = clock_ticks() - before;
        if (spread < tightest) {
            tightest = spread;
            best = (struct instant){before + spread / 2, ns};
        }
    }
    return best;
}

static void calibrate(void)
{
    if (!counter_is_steady())
        return;
    struct instant start = read_both();
    struct instant end = start;
    while (end.ns - start.ns < 2 * MILLISECOND) {
        nanosleep(&(struct timespec){.tv_nsec = 2 * MILLISECOND}, NULL);
        end = read_both();
    }
    clock_scale = clock_scale_for(end.ticks - start.ticks, (uint64_t)(end.ns - start.ns));
}

#else

static void calibrate(void)
{
#if defined(__aarch64__)
    uint64_t hertz;
    __asm__ volatile("mrs %0, cntfrq_el0" : "=r"(hertz));
    if (hertz)
        clock_scale = clock_scale_for(hertz, SECOND);
#endif
}

#endif

void clock_init(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, calibrate);
}
