#include "base/clock.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <unistd.h>

Test(clock, convert__slow_and_fast_counters_after_a_year)
{
    const uint64_t rates[] = {25000000, 200000000, 1000000000, 3700000000};
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        uint64_t scale = clock_scale_for(rates[i], SECOND);
        uint64_t year = rates[i] * 365 * 86400;
        int64_t span = clock_convert(year + 5 * rates[i], scale) - clock_convert(year, scale);
        cr_assert_lt(llabs(span - 5 * SECOND), 10);
    }
}

Test(clock, now__keeps_pace_with_the_kernel)
{
    clock_init();
    int64_t outer_start = clock_from_kernel();
    int64_t start = clock_now();
    usleep(20000);
    int64_t span = clock_now() - start;
    cr_assert_geq(span, 19 * MILLISECOND);
    cr_assert_leq(span, (clock_from_kernel() - outer_start) * 21 / 20);
}

Test(clock, time_after__saturates)
{
    cr_assert_eq(time_after(5, 7), 12);
    cr_assert_eq(time_after(5, -1), NEVER);
    cr_assert_eq(time_after(5, NEVER - 1), NEVER);
}
