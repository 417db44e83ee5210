/* Reading one-line files, such as those of sysfs. A missing file is normal and sets no error. */
#ifndef VERVE_BASE_SYSFS_H
#define VERVE_BASE_SYSFS_H

#include "base/compiler.h"

#include <stdbool.h>

#define SYSFS_LINE_SIZE 1024 /* room for a list of CPUs */

/* The first line, without its end. False, and an empty `line`, if there is none. */
PRINTF_LIKE(2, 3) bool sysfs_line(char line[SYSFS_LINE_SIZE], const char *path_format, ...);

/* The decimal or 0x number that the file starts with, else `missing`. */
PRINTF_LIKE(2, 3) long long sysfs_number(long long missing, const char *path_format, ...);

#endif
