#include "bench/histogram.h"

#include <criterion/criterion.h>
#include <math.h>

static struct histogram histogram;

Test(histogram, quantile__knows_every_value_within_half_a_percent)
{
    for (uint64_t value = 0; value < UINT64_C(1) << HISTOGRAM_VALUE_BITS; value += value / 37 + 1) {
        histogram = (struct histogram){0};
        histogram_add(&histogram, value);
        cr_assert_leq(fabs(histogram_quantile(&histogram, 0.5) - (double)value),
                      0.004 * (double)value, "%lu", (unsigned long)value);
    }
}

Test(histogram, quantile__goes_by_nearest_rank)
{
    for (uint64_t value = 1; value <= 100; value++)
        histogram_add(&histogram, value);
    cr_assert_eq(histogram_quantile(&histogram, 0), 1);
    cr_assert_eq(histogram_quantile(&histogram, 0.07), 7);
    cr_assert_eq(histogram_quantile(&histogram, 0.5), 50);
    cr_assert_eq(histogram_quantile(&histogram, 0.999), 100);
    cr_assert_eq(histogram_mean(&histogram), 50.5);
}

Test(histogram, add__counts_a_huge_value_as_the_largest)
{
    histogram_add(&histogram, UINT64_MAX);
    cr_assert_eq(histogram.counts[HISTOGRAM_BUCKETS - 1], 1);
}

Test(histogram, merge__adds_the_counts)
{
    static struct histogram other;

    histogram_add(&histogram, 5);
    histogram_add(&other, 5);
    histogram_add(&other, 9);
    histogram_merge(&histogram, &other);
    cr_assert_eq(histogram_total(&histogram), 3);
    cr_assert_eq(histogram_quantile(&histogram, 0.6), 5);
    cr_assert_eq(histogram_quantile(&histogram, 1), 9);
}
