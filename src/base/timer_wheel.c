#include "base/timer_wheel.h"

#include <string.h>

#define TICK_BITS  7
#define LEVEL_BITS 6

/* The wheel's earliest slot that holds a timer. */
struct first_slot {
    struct list *timers; /* NULL: the wheel is empty */
    int level;
    uint64_t start; /* ticks */
};

void timer_wheel_init(struct timer_wheel *wheel)
{
    wheel->elapsed = 0;
    memset(wheel->occupied, 0, sizeof(wheel->occupied));
}

static struct timer *first_timer(const struct list *timers)
{
    return container_of(timers->next, struct timer, link);
}

static uint64_t tick_of(const struct timer *timer)
{
    return ((uint64_t)MAX(timer->at, 0) + (1 << TICK_BITS) - 1) >> TICK_BITS;
}

/* The level is that of the highest digit in which the timer's tick differs from the present one. */
void timer_wheel_add(struct timer_wheel *wheel, struct timer *timer)
{
    uint64_t tick = MAX(tick_of(timer), wheel->elapsed);
    int level = (63 - __builtin_clzll((tick ^ wheel->elapsed) | 1)) / LEVEL_BITS;
    uint64_t slot = (tick >> (level * LEVEL_BITS)) % WHEEL_SLOTS;
    if (!(wheel->occupied[level] >> slot & 1))
        list_init(&wheel->slots[level][slot]);
    wheel->occupied[level] |= 1ull << slot;
    list_append(&wheel->slots[level][slot], &timer->link);
}

static struct first_slot find_first(struct timer_wheel *wheel)
{
    for (int level = 0; level < WHEEL_LEVELS; level++) {
        for (uint64_t *bits = &wheel->occupied[level]; *bits; *bits &= *bits - 1) {
            uint64_t slot = (uint64_t)__builtin_ctzll(*bits);
            int shift = level * LEVEL_BITS;
            uint64_t above = wheel->elapsed >> shift & ~(uint64_t)(WHEEL_SLOTS - 1);
            if (!list_empty(&wheel->slots[level][slot]))
                return (struct first_slot){&wheel->slots[level][slot], level,
                                           (above | slot) << shift};
        }
    }
    return (struct first_slot){0};
}

int64_t timer_wheel_next(struct timer_wheel *wheel)
{
    struct first_slot first = find_first(wheel);
    if (!first.timers)
        return INT64_MAX;
    /* A lone timer need not wake its owner at each level on its way down. */
    bool is_lone = first.timers->next == first.timers->prev;
    uint64_t tick = is_lone ? MAX(tick_of(first_timer(first.timers)), first.start) : first.start;
    return (int64_t)MIN(tick << TICK_BITS, INT64_MAX);
}

struct timer *timer_wheel_take(struct timer_wheel *wheel, int64_t now)
{
    uint64_t tick = MAX((uint64_t)now >> TICK_BITS, wheel->elapsed);
    for (;;) {
        struct first_slot first = find_first(wheel);
        if (!first.timers || first.start > tick) {
            wheel->elapsed = tick;
            return NULL;
        }
        wheel->elapsed = first.start;
        if (first.level == 0) {
            struct timer *timer = first_timer(first.timers);
            list_remove(&timer->link);
            return timer;
        }
        list_for_each (node, first.timers)
            timer_wheel_add(wheel, container_of(node, struct timer, link));
        list_init(first.timers);
    }
}
