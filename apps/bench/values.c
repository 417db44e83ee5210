#include "values.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/number.h"
#include "common/app.h"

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

uint64_t option_size(const char *flag, const char *text, uint64_t highest)
{
    int64_t size;

    if (!number_parse(text, size_units, &size) || size < 0 || (uint64_t)size > highest)
        app_usage_error("%s takes a size from 0 to %" PRIu64 " bytes, such as 4096 or 4K, not '%s'",
                        flag, highest, text);
    return (uint64_t)size;
}

uint64_t option_count(const char *flag, const char *text, uint64_t lowest, uint64_t highest)
{
    static const struct unit units[] = {
        {{"G"}, 1000000000}, {{"M"}, 1000000}, {{"k"}, 1000}, {{""}, 1}, {{NULL}, 0},
    };
    int64_t count;

    if (!number_parse(text, units, &count) || count < 0 || (uint64_t)count < lowest ||
        (uint64_t)count > highest)
        app_usage_error("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag,
                        lowest, highest, text);
    return (uint64_t)count;
}

double option_seconds(const char *flag, const char *text, double lowest, double highest)
{
    double seconds;

    if (!seconds_parse(text, &seconds) || seconds < lowest || seconds > highest)
        app_usage_error("%s takes %g to %.0f seconds, such as 2 or 250ms, not '%s'", flag, lowest,
                        highest, text);
    return seconds;
}

double option_number(const char *flag, const char *text, double lowest, double highest)
{
    double number;

    if (!decimal_parse(text, &number) || number < lowest || number > highest)
        app_usage_error("%s takes a number from %g to %.0f, not '%s'", flag, lowest, highest, text);
    return number;
}
