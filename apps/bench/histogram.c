#include "histogram.h"

#include <math.h>

double histogram_bucket_value(int bucket)
{
    int shift = (bucket >> HISTOGRAM_STEP_BITS) - 1;

    if (shift <= 0)
        return bucket;
    double width = ldexp(1, shift);
    return (bucket - (shift << HISTOGRAM_STEP_BITS)) * width + (width - 1) / 2;
}

void histogram_merge(struct histogram *into, const struct histogram *from)
{
    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        into->counts[i] += from->counts[i];
}

uint64_t histogram_total(const struct histogram *histogram)
{
    uint64_t total = 0;

    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        total += histogram->counts[i];
    return total;
}

double histogram_quantile(const struct histogram *histogram, double fraction)
{
    /* The epsilon keeps a product such as 0.07 * 100 from rounding up to the next rank. */
    double rank = fmax(1, ceil(fraction * (double)histogram_total(histogram) - 1e-6));
    uint64_t seen = 0;

    for (int i = 0; i < HISTOGRAM_BUCKETS; i++) {
        seen += histogram->counts[i];
        if ((double)seen >= rank)
            return histogram_bucket_value(i);
    }
    return 0;
}

double histogram_mean(const struct histogram *histogram)
{
    uint64_t total = histogram_total(histogram);
    double sum = 0;

    for (int i = 0; i < HISTOGRAM_BUCKETS; i++)
        sum += (double)histogram->counts[i] * histogram_bucket_value(i);
    return total ? sum / (double)total : 0;
}
