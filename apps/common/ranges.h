/* Names with ranges in brackets, as in node[01-16,20] or swp[1-4]s[0-1]. */
#ifndef VERVE_COMMON_RANGES_H
#define VERVE_COMMON_RANGES_H

#include <stddef.h>

/* The bytes before a line's end, or before the first of `stops` that is not between brackets. */
size_t span_outside_brackets(const char *text, const char *stops);

/* Calls `take` with each name, in order; it must bound their number. Numbers are padded as the
 * first of their range is. A bad pattern is a usage error, whose message starts with `where`. */
void ranges_expand(const char *pattern, const char *where,
                   void (*take)(void *arg, const char *name), void *arg);

#endif
