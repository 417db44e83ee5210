#ifndef VERVE_BASE_LOG_H
#define VERVE_BASE_LOG_H

#include "base/compiler.h"
#include "verve.h"

/* Any thread. Leaves verve_errmsg() as it was. */
COLD PRINTF_LIKE(2, 3) void log_at(enum verve_log_level level, const char *format, ...);

#define log_error(...)   log_at(VERVE_LOG_ERROR, __VA_ARGS__)
#define log_warning(...) log_at(VERVE_LOG_WARNING, __VA_ARGS__)
#define log_info(...)    log_at(VERVE_LOG_INFO, __VA_ARGS__)
#define log_debug(...)   log_at(VERVE_LOG_DEBUG, __VA_ARGS__)

#endif
