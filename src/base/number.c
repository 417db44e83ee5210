#include "base/number.h"

#include "base/compiler.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS       " \t"
#define PLACES_MAX   18 /* decimal digits that fit 63 bits */
#define EXPONENT_MAX 99
#define BILLION      1000000000

__extension__ typedef __int128 wide;

const struct unit count_units[] = {{{""}, 1}, {{NULL}, 0}};

const struct unit size_units[] = {
    {{"TiB", "TB", "Ti", "T"}, 1LL << 40},
    {{"GiB", "GB", "Gi", "G"}, 1LL << 30},
    {{"MiB", "MB", "Mi", "M"}, 1LL << 20},
    {{"KiB", "KB", "Ki", "K"}, 1LL << 10},
    {{"", "B", "bytes"}, 1},
    {{NULL}, 0},
};

const struct unit time_units[] = {
    {{"h", "hour", "hours"}, 3600 * SECOND},
    {{"min", "m", "minute", "minutes"}, 60 * SECOND},
    {{"s", "sec", "secs", "second", "seconds"}, SECOND},
    {{"ms", "msec"}, MILLISECOND},
    {{"us", "usec", "\u00b5s", "\u03bcs"}, MICROSECOND},
    {{"ns", "nsec"}, 1},
    {{NULL}, 0},
};

/* `digits` times ten to the `exponent`. */
struct decimal {
    int64_t digits; /* INT64_MAX: too many */
    long exponent;
    bool bare_fraction; /* a point and digits, with no exponent */
};

/* Returns 0 if `name` is none of `units`. */
static int64_t scale_of(const struct unit *units, const char *name)
{
    for (const struct unit *unit = units; unit->scale; unit++)
        for (const char *const *spelling = unit->names; *spelling; spelling++)
            if (strcasecmp(*spelling, name) == 0)
                return unit->scale;
    return 0;
}

static bool is_digit(char c)
{
    return isdigit((unsigned char)c);
}

/* Returns what follows the number, or NULL if there is none. */
static const char *scan(const char *text, struct decimal *number)
{
    *number = (struct decimal){0};
    if (!is_digit(text[*text == '.']))
        return NULL;
    bool hex = strncasecmp(text, "0x", 2) == 0;
    char *rest;
    number->digits = strtoll(text, &rest, hex ? 16 : 10);
    if (hex)
        return rest;
    if (*rest == '.') {
        for (rest++; is_digit(*rest) && number->exponent > -PLACES_MAX; rest++) {
            number->bare_fraction = true;
            if (number->digits < INT64_MAX / 10) {
                number->digits = number->digits * 10 + (*rest - '0');
                number->exponent--;
            } else if (*rest != '0' && number->digits != INT64_MAX) {
                return NULL;
            }
        }
    }
    if ((*rest == 'e' || *rest == 'E') && is_digit(rest[1 + (rest[1] == '-' || rest[1] == '+')])) {
        long exponent = strtol(rest + 1, &rest, 10);
        number->exponent += MAX(MIN(exponent, EXPONENT_MAX), -EXPONENT_MAX);
        number->bare_fraction = false;
    }
    return rest;
}

bool number_parse(const char *text, const struct unit *units, int64_t *value)
{
    text += strspn(text, BLANKS);
    bool negative = *text == '-';
    struct decimal number;
    const char *rest = scan(text + (negative || *text == '+'), &number);
    if (!rest)
        return false;
    int64_t scale = scale_of(units, rest + strspn(rest, BLANKS));
    if (!scale && !*rest && !number.digits)
        scale = 1; /* zero needs no unit */
    /* "1.000" is a thousand in much of the world, so a fraction needs a unit. */
    if (!scale || (number.bare_fraction && scale == 1))
        return false;

    wide product = (wide)number.digits * scale;
    for (; number.exponent < 0; number.exponent++, product /= 10)
        if (product % 10)
            return false;
    for (; number.exponent > 0 && product < INT64_MAX; number.exponent--)
        product *= 10;
    *value = (int64_t)MIN(product, INT64_MAX);
    *value = negative ? -*value : *value;
    return true;
}

bool decimal_parse(const char *text, double *value)
{
    static const struct unit billionths[] = {{{""}, BILLION}, {{NULL}, 0}};
    int64_t scaled;
    if (!number_parse(text, billionths, &scaled))
        return false;
    *value = (double)scaled / BILLION;
    return true;
}

bool seconds_parse(const char *text, double *seconds)
{
    int64_t ns;
    if (!number_parse(text, time_units, &ns))
        return decimal_parse(text, seconds);
    *seconds = (double)ns / SECOND;
    return true;
}
