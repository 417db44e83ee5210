#include "base/sysfs.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static PRINTF_LIKE(2, 0) bool read_line(char *line, const char *path_format, va_list args)
{
    char path[PATH_MAX];
    line[0] = '\0';
    vsnprintf(path, sizeof(path), path_format, args);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t len = read(fd, line, SYSFS_LINE_SIZE - 1);
    close(fd);
    line[MAX(len, 0)] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return len > 0;
}

bool sysfs_line(char line[SYSFS_LINE_SIZE], const char *path_format, ...)
{
    va_list args;
    va_start(args, path_format);
    bool found = read_line(line, path_format, args);
    va_end(args);
    return found;
}

long long sysfs_number(long long missing, const char *path_format, ...)
{
    char line[SYSFS_LINE_SIZE];
    va_list args;
    va_start(args, path_format);
    read_line(line, path_format, args);
    va_end(args);
    char *end;
    long long number = strtoll(line, &end, strncmp(line, "0x", 2) == 0 ? 16 : 10);
    return end == line ? missing : number;
}
