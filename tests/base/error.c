#include "base/error.h"

#include "verve.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>

Test(error, fail__wraps_the_previous_message)
{
    error_set("inner %d", 1);
    cr_assert_eq(fail(-EIO, "outer: %s", verve_errmsg()), -EIO);
    cr_assert_str_eq(verve_errmsg(), "outer: inner 1");
}

Test(error, fail_errno__adds_the_reason_and_never_succeeds)
{
    errno = ENOENT;
    cr_assert_eq(fail_errno("open %s", "x"), -ENOENT);
    cr_assert_str_eq(verve_errmsg(), "open x: No such file or directory");
    errno = 0;
    cr_assert_eq(fail_errno("odd"), -EIO);
}

Test(error, error_set__cuts_a_long_message)
{
    error_set("%*d", 2 * ERROR_TEXT_SIZE, 0);
    cr_assert_eq(strlen(verve_errmsg()), ERROR_TEXT_SIZE - 1);
}

static void *fail_elsewhere(void *arg)
{
    error_set("theirs");
    return arg;
}

Test(error, verve_errmsg__belongs_to_the_thread)
{
    pthread_t thread;
    error_set("ours");
    cr_assert_eq(pthread_create(&thread, NULL, fail_elsewhere, NULL), 0);
    pthread_join(thread, NULL);
    cr_assert_str_eq(verve_errmsg(), "ours");
}
