/* Building sentences and lists in a fixed buffer, and suggesting what a typo meant. */
#ifndef VERVE_BASE_TEXT_H
#define VERVE_BASE_TEXT_H

#include "base/compiler.h"

/* Bytes, with the terminator. What does not fit is dropped, and the text then ends in "...". */
#define TEXT_SIZE 2000

/* Start from {0}. */
struct text {
    size_t len;
    char chars[TEXT_SIZE];
};

PRINTF_LIKE(2, 3) void text_add(struct text *text, const char *format, ...);

/* Adds `separator` unless the text is empty. */
void text_separate(struct text *text, const char *separator);

/* Start from {.typed = ...}, offer every valid name, then read `name`. */
struct nearest {
    const char *typed;
    const char *name; /* borrowed; NULL until one is offered */
    size_t distance;  /* edits from `typed`, ignoring case */
};

void nearest_offer(struct nearest *nearest, const char *name);

#endif
