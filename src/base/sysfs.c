#include "base/sysfs.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int sysfs_read(const char *path, char *line, size_t size)
{
    *line = '\0';
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return -1;
    ssize_t len = read(fd, line, size - 1);
    int error = errno;
    close(fd);
    errno = error;
    line[MAX(len, 0)] = '\0';
    line[strcspn(line, "\n")] = '\0';
    return (int)len;
}

static PRINTF_LIKE(2, 0) bool read_line(char *line, const char *path_format, va_list args)
{
    char path[PATH_MAX];
    vsnprintf(path, sizeof(path), path_format, args);
    return sysfs_read(path, line, SYSFS_LINE_SIZE) > 0;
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

static bool parse_cpu(const char **text, unsigned long *cpu)
{
    char *end;

    *text += strspn(*text, " ");
    if (!isdigit((unsigned char)**text))
        return false;
    *cpu = strtoul(*text, &end, 10);
    *text = end + strspn(end, " \n");
    return *cpu < CPU_SETSIZE;
}

bool cpu_list_parse(const char *text, cpu_set_t *cpus)
{
    CPU_ZERO(cpus);
    for (;; text++) {
        unsigned long first, last;
        if (!parse_cpu(&text, &first))
            return false;
        last = first;
        if (*text == '-') {
            text++;
            if (!parse_cpu(&text, &last) || last < first)
                return false;
        }
        while (first <= last)
            CPU_SET(first++, cpus);
        if (*text != ',')
            return *text == '\0';
    }
}
