/* A log-linear histogram: 128 buckets for each power of two, so a value is known within 0.4%. */
#ifndef VERVE_BENCH_HISTOGRAM_H
#define VERVE_BENCH_HISTOGRAM_H

#include <stdint.h>

#define HISTOGRAM_STEP_BITS  7
#define HISTOGRAM_VALUE_BITS 44 /* over four hours of ns; larger values count as the largest */
#define HISTOGRAM_BUCKETS    ((HISTOGRAM_VALUE_BITS - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS)

struct histogram {
    uint64_t counts[HISTOGRAM_BUCKETS];
};

static inline void histogram_add(struct histogram *histogram, uint64_t value)
{
    const uint64_t largest = (UINT64_C(1) << HISTOGRAM_VALUE_BITS) - 1;

    value = value < largest ? value : largest;
    int shift = 63 - HISTOGRAM_STEP_BITS - __builtin_clzll(value | 1 << HISTOGRAM_STEP_BITS);
    histogram->counts[((uint64_t)shift << HISTOGRAM_STEP_BITS) + (value >> shift)]++;
}

/* The middle of the values that `bucket` counts. */
double histogram_bucket_value(int bucket);

void histogram_merge(struct histogram *into, const struct histogram *from);
uint64_t histogram_total(const struct histogram *histogram);

/* By nearest rank: 0 gives the smallest value and 1 the largest. Both give 0 when it is empty. */
double histogram_quantile(const struct histogram *histogram, double fraction);
double histogram_mean(const struct histogram *histogram);

#endif
