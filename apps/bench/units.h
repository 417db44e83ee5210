/* Numbers for people. Each returns `text`. */
#ifndef VERVE_BENCH_UNITS_H
#define VERVE_BENCH_UNITS_H

#include <stdint.h>

#define UNITS_SIZE 32

/* Exact: "32 B", "1500 B", "4 KiB". */
const char *format_size(char text[UNITS_SIZE], uint64_t bytes);

/* To three digits: "950", "12.3k", "4.56M". */
const char *format_count(char text[UNITS_SIZE], double count);

/* To three digits or more, with no exponent: "0.00123", "4.56", "7890". */
const char *format_figure(char text[UNITS_SIZE], double figure);

#endif
