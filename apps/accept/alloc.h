/* Allocations that end the program when they fail. That also ends every job on every host. */
#ifndef VERVE_ACCEPT_ALLOC_H
#define VERVE_ACCEPT_ALLOC_H

#include <stdarg.h>
#include <stddef.h>

/* Zeroed. */
void *allocate(size_t bytes);

__attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...);
__attribute__((format(printf, 1, 0))) char *text_of_list(const char *format, va_list arguments);

#endif
