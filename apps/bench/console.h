/* Standard error: notices, and a progress line when it is a terminal. Any thread. */
#ifndef VERVE_BENCH_CONSOLE_H
#define VERVE_BENCH_CONSOLE_H

#include <stdbool.h>

/* Also routes the library's messages through say(). */
void console_open(const char *name, bool with_library_notices);

/* One line, after the program's name. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

/* `fraction` runs from 0 to 1. */
void progress_show(const char *label, double fraction, const char *detail);
void progress_clear(void);

#endif
