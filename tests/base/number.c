#include "base/number.h"

#include "base/compiler.h"

#include <criterion/criterion.h>

Test(number, number_parse__is_exact)
{
    static const struct {
        const char *text;
        const struct unit *units;
        int64_t value;
    } cases[] = {
        {"010", count_units, 10},
        {"0x1e", count_units, 30},
        {"-3", count_units, -3},
        {"1e6", count_units, 1000000},
        {"2.5E+3", count_units, 2500},
        {"1.5 MiB", size_units, 1572864},
        {".5k", size_units, 512},
        {"0.0009765625T", size_units, GIB},
        {"0", time_units, 0},
        {"1e-3s", time_units, MILLISECOND},
        {"9007199254740993", count_units, 9007199254740993},
        {"99999999999999999999", count_units, INT64_MAX},
        {"1e999999999999999999999 TiB", size_units, INT64_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        int64_t value;
        cr_assert(number_parse(cases[i].text, cases[i].units, &value), "%s", cases[i].text);
        cr_assert_eq(value, cases[i].value, "%s", cases[i].text);
    }
}

Test(number, number_parse__refuses_what_is_doubtful)
{
    static const char *const bad[] = {"",    ".",    "1.000", "1,5K", "0.3K", "1e-1",
                                      "nan", "4 4K", "0x",    "1e",   "- 1",  "4Q"};
    int64_t value;
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_assert_not(number_parse(bad[i], size_units, &value), "'%s'", bad[i]);
    cr_assert_not(number_parse("5", time_units, &value));
}

Test(number, seconds_parse__with_or_without_a_unit)
{
    double seconds;
    cr_assert(seconds_parse("0.5", &seconds) && seconds == 0.5);
    cr_assert(seconds_parse("250ms", &seconds) && seconds == 0.25);
    cr_assert(seconds_parse("2 min", &seconds) && seconds == 120);
    cr_assert_not(seconds_parse("inf", &seconds));
}
