#include "base/error.h"

#include "verve.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[ERROR_TEXT_SIZE];

const char *verve_errmsg(void)
{
    return message;
}

static PRINTF_LIKE(1, 0) void set_message(const char *format, va_list args)
{
    char text[ERROR_TEXT_SIZE]; /* an argument may be `message` itself */
    vsnprintf(text, sizeof(text), format, args);
    memcpy(message, text, strlen(text) + 1);
}

void error_set(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    set_message(format, args);
    va_end(args);
}

int fail_errno(const char *format, ...)
{
    int error = errno > 0 ? errno : EIO;
    char reason[128];
    va_list args;
    va_start(args, format);
    set_message(format, args);
    va_end(args);
    return fail(-error, "%s: %s", message, strerror_r(error, reason, sizeof(reason)));
}
