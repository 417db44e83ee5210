/* Values of flags. Those named option_* exit with a usage error that names `flag`. */
#ifndef VERVE_BENCH_VALUES_H
#define VERVE_BENCH_VALUES_H

#include <stdint.h>

#include "base/sysfs.h"

#define LIST_MAX 64

struct list {
    const char *items[LIST_MAX];
    int count;
    char text[4096]; /* that the items point into */
};

/* Splits at commas and trims spaces. An empty item is an error. */
void option_list(const char *flag, const char *text, struct list *list);

/* "4096", "4K", "4KiB", "1.5M": powers of 1024. */
uint64_t option_size(const char *flag, const char *text, uint64_t highest);

/* "500", "100k", "2M": powers of 1000. */
uint64_t option_count(const char *flag, const char *text, uint64_t lowest, uint64_t highest);

/* "2", "0.5", "250ms", "1min". */
double option_seconds(const char *flag, const char *text, double lowest, double highest);

double option_number(const char *flag, const char *text, double lowest, double highest);

#endif
