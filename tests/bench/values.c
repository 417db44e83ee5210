#include "bench/values.h"

#include <criterion/criterion.h>

#include "bench/units.h"

Test(values, option__takes_what_people_type)
{
    struct list list;

    cr_assert_eq(option_size("-s", "0", 1), 0);
    cr_assert_eq(option_size("-s", "4k", 1 << 30), 4096);
    cr_assert_eq(option_size("-s", "1.5 MiB", 1 << 30), 1572864);
    cr_assert_eq(option_count("-n", "1.1M", 1, 1 << 30), 1100000);
    cr_assert_eq(option_count("-n", "1e6", 1, 1 << 30), 1000000);
    cr_assert_eq(option_seconds("-D", "250ms", 0, 1), 0.25);
    option_list("-d", " a, b c ", &list);
    cr_assert_eq(list.count, 2);
    cr_assert_str_eq(list.items[0], "a");
    cr_assert_str_eq(list.items[1], "b c");
}

Test(values, format__keeps_three_digits_across_each_step)
{
    char text[UNITS_SIZE];

    cr_assert_str_eq(format_size(text, 0), "0 B");
    cr_assert_str_eq(format_size(text, 1500), "1500 B");
    cr_assert_str_eq(format_size(text, 8 << 20), "8 MiB");
    cr_assert_str_eq(format_count(text, 7), "7");
    cr_assert_str_eq(format_count(text, 12345), "12.3k");
    cr_assert_str_eq(format_count(text, 999999), "1.00M");
    cr_assert_str_eq(format_figure(text, 9.999), "10.0");
    cr_assert_str_eq(format_figure(text, 0.001234), "0.00123");
}
