/* The message behind verve_errmsg(), one for each thread. */
#ifndef VERVE_BASE_ERROR_H
#define VERVE_BASE_ERROR_H

#include "base/compiler.h"

/* Bytes, with the terminator. Room for a list of ports or GIDs. */
#define ERROR_TEXT_SIZE 2048

/* The arguments may include verve_errmsg(), to put context around a lower layer's message. */
COLD PRINTF_LIKE(1, 2) void error_set(const char *format, ...);

/* Appends ": " and strerror(errno), and returns -errno. */
COLD PRINTF_LIKE(1, 2) int fail_errno(const char *format, ...);

/* Sets the message and yields `error`, a negative errno: return fail(-EINVAL, "..."). */
#define fail(error, ...) (error_set(__VA_ARGS__), (error))

#endif
