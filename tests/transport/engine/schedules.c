#include "sim/schedule.h"

#include <criterion/criterion.h>

/* `bench-sim faults COUNT` runs more of them. */
Test(schedules, every_call_completes_once_and_every_buffer_comes_back)
{
    struct schedule_tally tally = {0};
    for (uint64_t seed = 1; seed <= 1500; seed++)
        schedule_run(seed, &tally, NULL, NULL);
    cr_assert_gt(tally.succeeded, tally.calls / 2);
    cr_assert(tally.cancelled && tally.timed_out && tally.reset && tally.never_ran);
    cr_assert(tally.retransmits && tally.strangers && tally.forgeries);
    cr_assert(tally.paths_lost && tally.striped);
}
