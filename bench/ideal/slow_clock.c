/*
 * For LD_PRELOAD under callgrind: slows the monotonic clock as callgrind and a busy machine slow
 * the program, so that timers fire after about as many calls as they do at full speed. A library
 * that reads the CPU's counter follows, since it measures the counter against this clock.
 */
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define SECOND 1000000000

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    int error = (int)syscall(SYS_clock_gettime, clock, now);
    if (!error && clock == CLOCK_MONOTONIC) {
        int64_t ns = (now->tv_sec * SECOND + now->tv_nsec) / SLOWDOWN;
        *now = (struct timespec){.tv_sec = ns / SECOND, .tv_nsec = ns % SECOND};
    }
    return error;
}
