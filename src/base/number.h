/* Numbers as people type them, with a unit: "4096", "0x1000", "1.5 MiB", "250ms", "1e6". */
#ifndef VERVE_BASE_NUMBER_H
#define VERVE_BASE_NUMBER_H

#include <stdbool.h>
#include <stdint.h>

struct unit {
    const char *names[7]; /* the first is the one printed; "" allows a bare number */
    int64_t scale;        /* 0 ends a list, which runs from large to small */
};

extern const struct unit count_units[]; /* none */
extern const struct unit size_units[];  /* bytes, in powers of 1024 */
extern const struct unit time_units[];  /* ns; only zero may be bare */

/* Exact, and the same in every locale. Units ignore case. False unless all of `text` is a whole
 * multiple of scale 1. Overflow gives INT64_MAX, or its negative. */
bool number_parse(const char *text, const struct unit *units, int64_t *value);

/* The same for a number with up to nine decimal places and no unit. */
bool decimal_parse(const char *text, double *value);

/* A time, in seconds if it has no unit. */
bool seconds_parse(const char *text, double *seconds);

#endif
