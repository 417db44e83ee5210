#include "alloc.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/app.h"

void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes ? bytes : 1);

    if (!memory)
        exit(app_error(APP_FAILED, "out of memory"));
    return memory;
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
