#include "base/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define COMPARED_MAX 64 /* characters of a name that count towards its distance */

void text_add(struct text *text, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    int len = vsnprintf(text->chars + text->len, TEXT_SIZE - text->len, format, args);
    va_end(args);
    text->len += (size_t)MAX(len, 0);
    if (text->len >= TEXT_SIZE) {
        text->len = TEXT_SIZE - 1;
        memcpy(text->chars + TEXT_SIZE - sizeof("..."), "...", sizeof("..."));
    }
}

void text_separate(struct text *text, const char *separator)
{
    if (text->len)
        text_add(text, "%s", separator);
}

static bool same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t a_len = strnlen(a, COMPARED_MAX);
    size_t b_len = strnlen(b, COMPARED_MAX);
    unsigned char cost[COMPARED_MAX + 1][COMPARED_MAX + 1] = {{0}};
    for (size_t i = 0; i <= COMPARED_MAX; i++)
        cost[i][0] = cost[0][i] = (unsigned char)i;
    for (size_t i = 1; i <= a_len; i++) {
        for (size_t j = 1; j <= b_len; j++) {
            int best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = MIN(best, cost[i - 1][j - 1] + !same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[a_len][b_len];
}

void nearest_offer(struct nearest *nearest, const char *name)
{
    size_t distance = edit_distance(nearest->typed, name);
    /* "timeout" means call_timeout, although shorter names are fewer edits away. */
    if (distance > 2 && strlen(nearest->typed) > 2 && strcasestr(name, nearest->typed))
        distance = 2;
    /* "upd" means udp, although ud is as near. */
    bool likelier =
        distance == 1 && nearest->distance == 1 && strlen(name) == strlen(nearest->typed);
    if (!nearest->name || distance < nearest->distance || likelier) {
        nearest->name = name;
        nearest->distance = distance;
    }
}
