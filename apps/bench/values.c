#include "values.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/app.h"

struct unit {
    const char *name;
    double factor;
};

static char *trim(char *text)
{
    size_t len = strlen(text);

    while (len && isspace((unsigned char)text[len - 1]))
        text[--len] = '\0';
    return text + strspn(text, " \t");
}

void option_list(const char *flag, const char *text, struct list *list)
{
    char *rest = list->text;

    if (snprintf(list->text, sizeof(list->text), "%s", text) >= (int)sizeof(list->text))
        app_usage_error("%s is longer than %zu characters", flag, sizeof(list->text) - 1);
    for (list->count = 0; rest; list->count++) {
        char *item = trim(strsep(&rest, ","));
        if (!*item)
            app_usage_error("%s has an empty item in '%s'", flag, text);
        if (list->count == LIST_MAX)
            app_usage_error("%s has more than %d items", flag, LIST_MAX);
        list->items[list->count] = item;
    }
}

/* NAN, which lies in no range, if it is not a number and one of `units`. */
static double scaled(const char *text, const struct unit *units)
{
    char *end;
    double number = strtod(text, &end);

    if (end == text)
        return NAN;
    end += strspn(end, " ");
    if (!*end)
        return number;
    for (; units && units->name; units++)
        if (strcasecmp(end, units->name) == 0)
            return number * units->factor;
    return NAN;
}

uint64_t option_size(const char *flag, const char *text, uint64_t highest)
{
    static const struct unit units[] = {
        {"B", 1},        {"K", 0x1p10}, {"KB", 0x1p10},
        {"KiB", 0x1p10}, {"M", 0x1p20}, {"MB", 0x1p20},
        {"MiB", 0x1p20}, {"G", 0x1p30}, {"GB", 0x1p30},
        {"GiB", 0x1p30}, {0},
    };
    double size = scaled(text, units);

    if (!(size >= 0 && size <= (double)highest) || size != floor(size))
        app_usage_error("%s takes a size from 0 to %" PRIu64 " bytes, such as 4096 or 4K, not '%s'",
                        flag, highest, text);
    return (uint64_t)size;
}

uint64_t option_count(const char *flag, const char *text, uint64_t lowest, uint64_t highest)
{
    static const struct unit units[] = {{"k", 1e3}, {"M", 1e6}, {"G", 1e9}, {0}};
    double count = scaled(text, units);

    if (!(count >= (double)lowest && count <= (double)highest) || fabs(count - round(count)) > 1e-4)
        app_usage_error("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag,
                        lowest, highest, text);
    return (uint64_t)round(count);
}

double option_seconds(const char *flag, const char *text, double lowest, double highest)
{
    static const struct unit units[] = {{"ms", 1e-3}, {"s", 1}, {"min", 60}, {"h", 3600}, {0}};
    double seconds = scaled(text, units);

    if (!(seconds >= lowest && seconds <= highest))
        app_usage_error("%s takes %g to %.0f seconds, such as 2 or 250ms, not '%s'", flag, lowest,
                        highest, text);
    return seconds;
}

double option_number(const char *flag, const char *text, double lowest, double highest)
{
    double number = scaled(text, NULL);

    if (!(number >= lowest && number <= highest))
        app_usage_error("%s takes a number from %g to %.0f, not '%s'", flag, lowest, highest, text);
    return number;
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

bool parse_cpu_list(const char *text, cpu_set_t *cpus)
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
