/* Allocations that end the program when they fail. That also ends every job on every host. */
#ifndef VERVE_ACCEPT_ALLOC_H
#define VERVE_ACCEPT_ALLOC_H

#include <stdarg.h>
#include <stddef.h>

/* Zeroed. */
void *allocate(size_t bytes);
void *reallocate(void *memory, size_t bytes);

__attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...);
__attribute__((format(printf, 1, 0))) char *text_of_list(const char *format, va_list arguments);

/* Extends `*text`, after `separator` unless it was NULL. */
__attribute__((format(printf, 3, 4))) void text_append(char **text, const char *separator,
                                                       const char *format, ...);

/* A copy that lasts for ever, with '?' for control characters. Equal texts give equal pointers. */
const char *intern(const char *text);

#endif
