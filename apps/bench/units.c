#include "units.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

const char *format_size(char text[UNITS_SIZE], uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB"};
    int unit = 0;

    for (; unit < 3 && bytes && bytes % 1024 == 0; unit++)
        bytes /= 1024;
    snprintf(text, UNITS_SIZE, "%" PRIu64 " %s", bytes, units[unit]);
    return text;
}

static int decimals_for(double figure)
{
    return figure > 0 ? (int)fmin(6, fmax(0, 2 - floor(log10(figure * 1.0005)))) : 0;
}

const char *format_count(char text[UNITS_SIZE], double count)
{
    static const char *const units[] = {"", "k", "M", "G", "T"};
    int unit = 0;

    for (; unit < 4 && count >= 999.5; unit++)
        count /= 1000;
    snprintf(text, UNITS_SIZE, "%.*f%s", !unit && count == floor(count) ? 0 : decimals_for(count),
             count, units[unit]);
    return text;
}

const char *format_figure(char text[UNITS_SIZE], double figure)
{
    snprintf(text, UNITS_SIZE, "%.*f", decimals_for(figure), figure);
    return text;
}
