#include "ticks.h"

#include <time.h>

#define CALIBRATION_NS 20000000
#define READINGS       8

static double ticks_per_second;

struct reading {
    uint64_t ticks, ns;
};

uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Keeps the tightest of several tries, since any one may be preempted between the two clocks. */
static struct reading read_both_clocks(void)
{
    struct reading best = {0};
    uint64_t tightest = UINT64_MAX;

    for (int i = 0; i < READINGS; i++) {
        uint64_t before = ticks_now();
        uint64_t ns = monotonic_ns();
        uint64_t span = ticks_now() - before;
        if (span < tightest) {
            tightest = span;
            best = (struct reading){before + span / 2, ns};
        }
    }
    return best;
}

void ticks_calibrate(void)
{
    struct timespec rest = {.tv_nsec = CALIBRATION_NS};
    struct reading first = read_both_clocks();

    while (nanosleep(&rest, &rest) != 0)
        continue;
    struct reading last = read_both_clocks();
    ticks_per_second = 1e9 * (double)(last.ticks - first.ticks) / (double)(last.ns - first.ns);
}

double ticks_to_seconds(double ticks)
{
    return ticks / ticks_per_second;
}

uint64_t ticks_from_seconds(double seconds)
{
    return (uint64_t)(seconds * ticks_per_second);
}
