#include "base/timer_wheel.h"

#include "base/clock.h"

#include <criterion/criterion.h>

#define TIMERS     2000
#define RESOLUTION 128 /* ns */

static struct timer_wheel wheel;
static struct timer timers[TIMERS];

static uint64_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return state >> 16;
}

/* From a nanosecond to a day, so that every level gets some. */
static void start_at_random(struct timer *timer, int64_t now)
{
    timer->at = now + (int64_t)(next_random() >> (1 + next_random() % 47));
    timer_wheel_add(&wheel, timer);
}

Test(timer_wheel, each_timer__fires_once_and_on_time)
{
    int64_t now = 1000 * SECOND;
    timer_wheel_init(&wheel);
    cr_assert_null(timer_wheel_take(&wheel, now));
    for (size_t i = 0; i < TIMERS; i++)
        start_at_random(&timers[i], now);
    int fired = 0;
    int restarts = TIMERS;
    while ((now = timer_wheel_next(&wheel)) != INT64_MAX) {
        for (struct timer *timer; (timer = timer_wheel_take(&wheel, now)); fired++) {
            cr_assert(timer->at <= now && now - timer->at < RESOLUTION);
            if (restarts-- > 0)
                start_at_random(timer, now);
        }
    }
    cr_assert_eq(fired, 2 * TIMERS);
}

Test(timer_wheel, a_long_pause__gives_the_due_timers_in_order_and_no_stopped_one)
{
    timer_wheel_init(&wheel);
    for (size_t i = 0; i < TIMERS; i++)
        start_at_random(&timers[i], 0);
    int due = 0;
    for (size_t i = 0; i < TIMERS; i += 2) {
        list_remove(&timers[i].link);
        due += timers[i + 1].at <= 128 * SECOND;
    }
    int64_t last = 0;
    for (struct timer *timer; (timer = timer_wheel_take(&wheel, 128 * SECOND)); due--) {
        cr_assert((timer - timers) % 2 && timer->at > last - RESOLUTION);
        last = timer->at;
    }
    cr_assert_eq(due, 0);
    cr_assert_gt(timer_wheel_next(&wheel), 128 * SECOND);
}

Test(timer_wheel, a_time_that_has_passed__is_due_at_once)
{
    timer_wheel_init(&wheel);
    cr_assert_null(timer_wheel_take(&wheel, SECOND));
    timers[0].at = -1;
    timers[1].at = INT64_MAX - 1;
    timer_wheel_add(&wheel, &timers[0]);
    timer_wheel_add(&wheel, &timers[1]);
    cr_assert_leq(timer_wheel_next(&wheel), SECOND);
    cr_assert_eq(timer_wheel_take(&wheel, SECOND), &timers[0]);
    cr_assert_null(timer_wheel_take(&wheel, 1000000 * SECOND));
}
