#include "base/sysfs.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define PATH "/proc/self/fd/%d"

static int file_with(const char *text)
{
    int fd = memfd_create("sysfs", 0);
    cr_assert_eq(write(fd, text, strlen(text)), (ssize_t)strlen(text));
    return fd;
}

Test(sysfs, sysfs_line__the_first_line_or_nothing)
{
    char line[SYSFS_LINE_SIZE];
    cr_assert(sysfs_line(line, PATH, file_with("4: ACTIVE\nmore\n")));
    cr_assert_str_eq(line, "4: ACTIVE");
    cr_assert(!sysfs_line(line, PATH, -1));
    cr_assert_str_empty(line);
    cr_assert(!sysfs_line(line, PATH, file_with("")));

    char long_line[2 * SYSFS_LINE_SIZE] = {0};
    memset(long_line, 'x', sizeof(long_line) - 1);
    cr_assert(sysfs_line(line, PATH, file_with(long_line)));
    cr_assert_eq(strlen(line), SYSFS_LINE_SIZE - 1);
}

Test(sysfs, sysfs_number__decimal_hex_or_missing)
{
    cr_assert_eq(sysfs_number(7, PATH, file_with("-1\n")), -1);
    cr_assert_eq(sysfs_number(7, PATH, file_with("010 Gb/sec\n")), 10);
    cr_assert_eq(sysfs_number(7, PATH, file_with("0x15b3\n")), 0x15b3);
    cr_assert_eq(sysfs_number(7, PATH, file_with("max\n")), 7);
    cr_assert_eq(sysfs_number(7, PATH, -1), 7);
}

Test(sysfs, cpu_list_parse__refuses_what_is_not_one)
{
    static const char *const bad[] = {"", "1,", "3-1", "-1", "1-", "x", "1 2", "0-99999"};
    cpu_set_t cpus;

    for (size_t i = 0; i < sizeof(bad) / sizeof(bad[0]); i++)
        cr_assert_not(cpu_list_parse(bad[i], &cpus), "'%s'", bad[i]);
}
