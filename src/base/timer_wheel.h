/*
 * Timers that start and stop in constant time and allocate nothing. Each level of the wheel is 64
 * times coarser than the one below, and a timer moves down as its time nears, so none is late by
 * more than 128 ns.
 */
#ifndef VERVE_BASE_TIMER_WHEEL_H
#define VERVE_BASE_TIMER_WHEEL_H

#include "base/list.h"

#include <stdint.h>

#define WHEEL_LEVELS 10
#define WHEEL_SLOTS  64

/* Taking `link` off its list stops the timer. */
struct timer {
    struct list link;
    int64_t at; /* ns */
    void (*expire)(struct timer *timer);
};

struct timer_wheel {
    uint64_t elapsed;                /* ticks; no timer is earlier */
    uint64_t occupied[WHEEL_LEVELS]; /* a bit for each slot that is initialised, and may hold any */
    struct list slots[WHEEL_LEVELS][WHEEL_SLOTS];
};

void timer_wheel_init(struct timer_wheel *wheel);

/* The timer is on no list. A time that has passed is due at once. */
void timer_wheel_add(struct timer_wheel *wheel, struct timer *timer);

/* No timer is due before this time; INT64_MAX if there is none. */
int64_t timer_wheel_next(struct timer_wheel *wheel);

/* Stops and returns the earliest timer that is due; NULL if none is. */
struct timer *timer_wheel_take(struct timer_wheel *wheel, int64_t now);

#endif
