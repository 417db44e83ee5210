#include "base/log.h"

#include "base/error.h"

#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <stdio.h>

static void print_to(enum verve_log_level level, const char *message, void *stream)
{
    fprintf(stream, "%d %s;", level, message);
}

Test(log, log_at__reaches_the_logger_up_to_its_level)
{
    char text[64] = "";
    FILE *stream = fmemopen(text, sizeof(text), "w");
    verve_set_logger(VERVE_LOG_WARNING, print_to, stream);
    error_set("kept");
    log_error("a%d", 1);
    log_warning("b");
    log_info("c");
    fclose(stream);
    cr_assert_str_eq(text, "0 a1;1 b;");
    cr_assert_str_eq(verve_errmsg(), "kept");
}

Test(log, log_at__defaults_to_standard_error, .init = cr_redirect_stderr)
{
    log_warning("%s", "100%s");
    log_info("b");
    log_debug("c");
    fflush(stderr);
    cr_assert_stderr_eq_str("verve: warning: 100%s\nverve: b\n");
}
