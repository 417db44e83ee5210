/* Reading one-line files, such as those of sysfs. A missing file is normal and sets no error. */
#ifndef VERVE_BASE_SYSFS_H
#define VERVE_BASE_SYSFS_H

#include "base/compiler.h"

#include <sched.h>
#include <stdbool.h>

#define SYSFS_LINE_SIZE 4096 /* the most that sysfs gives, as for a list of CPUs */

/* Puts the first line, without its end, in `line`. Returns the bytes read, or -1 with errno set. */
int sysfs_read(const char *path, char *line, size_t size);

/* The first line, without its end. False, and an empty `line`, if there is none. */
PRINTF_LIKE(2, 3) bool sysfs_line(char line[SYSFS_LINE_SIZE], const char *path_format, ...);

/* The decimal or 0x number that the file starts with, else `missing`. */
PRINTF_LIKE(2, 3) long long sysfs_number(long long missing, const char *path_format, ...);

/* "1-3,8", as the kernel writes it, with or without a newline. */
bool cpu_list_parse(const char *text, cpu_set_t *cpus);

#endif
