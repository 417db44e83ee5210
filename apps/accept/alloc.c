#include "alloc.h"

#include <ctype.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/app.h"

static void *checked(void *memory)
{
    if (!memory)
        exit(app_error(APP_FAILED, "out of memory"));
    return memory;
}

void *allocate(size_t bytes)
{
    return checked(calloc(1, bytes ? bytes : 1));
}

void *reallocate(void *memory, size_t bytes)
{
    return checked(realloc(memory, bytes ? bytes : 1));
}

char *text_of_list(const char *format, va_list arguments)
{
    char *text;

    if (vasprintf(&text, format, arguments) < 0)
        exit(app_error(APP_FAILED, "out of memory"));
    return text;
}

char *text_of(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = text_of_list(format, arguments);
    va_end(arguments);
    return text;
}

void text_append(char **text, const char *separator, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *more = text_of_list(format, arguments);
    va_end(arguments);
    char *whole = text_of("%s%s%s", *text ? *text : "", *text ? separator : "", more);
    free(*text);
    free(more);
    *text = whole;
}

const char *intern(const char *text)
{
    static json_t *known;
    char *plain = text_of("%s", text);

    if (!known)
        known = json_object();
    for (char *at = plain; *at; at++)
        *at = iscntrl((unsigned char)*at) ? '?' : *at;
    if (!json_object_get(known, plain))
        json_object_set_new_nocheck(known, plain, json_null());
    const char *copy = json_object_iter_key(json_object_iter_at(known, plain));
    free(plain);
    return copy;
}
