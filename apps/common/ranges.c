#include "common/ranges.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/app.h"

#define DIGITS       "0123456789"
#define MAX_DIGITS   9
#define MAX_BRACKETS 8
#define MAX_PATTERN  4096

/* One wheel of an odometer. */
struct bracket {
    const char *open, *close;
    const char *rest; /* the ',' or ']' after the current range */
    long number, last;
    int width;
};

size_t span_outside_brackets(const char *text, const char *stops)
{
    bool inside = false;
    size_t len = 0;

    for (; text[len] && text[len] != '\n' && (inside || !strchr(stops, text[len])); len++)
        inside = text[len] == '[' || (inside && text[len] != ']');
    return len;
}

/* Returns its digits, or 0 if there is no number. */
static int read_number(const char **at, long *number)
{
    *at += strspn(*at, " ");
    size_t digits = strspn(*at, DIGITS);
    *number = strtol(*at, NULL, 10);
    *at += digits;
    *at += strspn(*at, " ");
    return digits <= MAX_DIGITS ? (int)digits : 0;
}

/* Of the range after the '[' or ',' at `at`. */
static bool start_range(struct bracket *bracket, const char *at)
{
    at++;
    bracket->width = read_number(&at, &bracket->number);
    bracket->last = bracket->number;
    if (*at == '-') {
        at++;
        if (!read_number(&at, &bracket->last))
            return false;
    }
    bracket->rest = at;
    return bracket->width && bracket->number <= bracket->last && (*at == ',' || *at == ']');
}

/* Returns how many there are, each at its first number; or -1. */
static int find_brackets(const char *pattern, struct bracket brackets[MAX_BRACKETS])
{
    int count = 0;

    for (const char *at = pattern; (at = strpbrk(at, "[]")); at++) {
        if (*at == ']' || count == MAX_BRACKETS)
            return -1;
        struct bracket *bracket = &brackets[count++];
        bracket->open = at;
        for (; *at != ']'; at = bracket->rest)
            if (!start_range(bracket, at))
                return -1;
        bracket->close = at;
        start_range(bracket, bracket->open);
    }
    return count;
}

/* False when it has gone round to its first number. */
static bool advance(struct bracket *bracket)
{
    if (bracket->number++ < bracket->last)
        return true;
    bool more = *bracket->rest == ',';
    start_range(bracket, more ? bracket->rest : bracket->open);
    return more;
}

void ranges_expand(const char *pattern, const char *where,
                   void (*take)(void *arg, const char *name), void *arg)
{
    struct bracket brackets[MAX_BRACKETS];
    int count = find_brackets(pattern, brackets), turned;

    if (strlen(pattern) >= MAX_PATTERN)
        app_usage_error("%s%.32s... is too long", where, pattern);
    if (count < 0)
        app_usage_error("%s%s is no range; write one such as name[01-16,20]", where, pattern);
    do {
        char name[MAX_PATTERN], *end = name; /* no number is longer than its brackets */
        const char *text = pattern;
        for (const struct bracket *at = brackets; at < brackets + count; text = at++->close + 1)
            end += sprintf(end, "%.*s%0*ld", (int)(at->open - text), text, at->width, at->number);
        memcpy(end, text, strlen(text) + 1);
        take(arg, name);
        for (turned = count - 1; turned >= 0 && !advance(&brackets[turned]);)
            turned--;
    } while (turned >= 0);
}
