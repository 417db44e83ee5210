/* The texts that settings read and write. */
#include "base/error.h"
#include "base/number.h"
#include "host/dcb.h"
#include "host/setting.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void value_set(char *value, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(value, VALUE_SIZE, format, args);
    va_end(args);
}

int value_to_number(const char *value, unsigned long *number)
{
    int64_t parsed;
    if (!isdigit((unsigned char)*value) || !number_parse(value, count_units, &parsed) ||
        parsed > INT32_MAX)
        return fail(-EINVAL, "'%s' is not a number", value);
    *number = (unsigned long)parsed;
    return 0;
}

int value_to_switch(const char *value, bool *on)
{
    *on = !strcmp(value, "on");
    return *on || !strcmp(value, "off") ? 0 : fail(-EINVAL, "'%s' is neither on nor off", value);
}

void value_set_priorities(char *value, uint8_t priorities)
{
    char list[2 * PRIORITY_COUNT + 1];
    size_t used = 0;
    for (int priority = 0; priority < PRIORITY_COUNT; priority++)
        if (priorities & (1U << priority))
            used += (size_t)snprintf(list + used, sizeof(list) - used, ",%d", priority);
    value_set(value, "%s", used ? list + 1 : "off");
}

int value_to_priorities(const char *value, uint8_t *priorities)
{
    *priorities = 0;
    if (!strcmp(value, "off"))
        return 0;
    for (const char *at = value; *at >= '0' && *at < '0' + PRIORITY_COUNT; at += 2) {
        *priorities |= 1U << (*at - '0');
        if (!at[1])
            return 0;
        if (at[1] != ',')
            break;
    }
    return fail(-EINVAL, "'%s' is not a list of priorities", value);
}

void merge_first_wins(char *wanted, const char *request, bool first)
{
    if (first)
        value_set(wanted, "%s", request);
}
