#include "config/rig.h"

#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

verve_config *config;
const struct settings *settings;

static int file;

void rig_up(void)
{
    clearenv();
    file = memfd_create("verve.conf", MFD_CLOEXEC);
    config = verve_config_new();
    cr_assert(config && file >= 0);
    settings = config_settings(config);
}

void rig_down(void)
{
    verve_config_free(config);
    close(file);
}

const char *file_of(const char *contents, size_t len)
{
    static char path[32];
    cr_assert_eq(ftruncate(file, 0), 0);
    cr_assert_eq(pwrite(file, contents, len, 0), (ssize_t)len);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    return path;
}

int load(const char *contents, const char *profile)
{
    return verve_config_load(config, file_of(contents, strlen(contents)), profile);
}

void must_load(const char *contents, const char *profile)
{
    cr_assert_eq(load(contents, profile), 0, "%s", verve_errmsg());
}

void must_set(const char *key, const char *value)
{
    cr_assert_eq(verve_config_set(config, key, value), 0, "%s", verve_errmsg());
}

const char *get(const char *key)
{
    static char value[TEXT_SIZE];
    cr_assert_geq(verve_config_get(config, key, value, sizeof(value)), 0, "%s", verve_errmsg());
    return value;
}

void expect_error(int result, const char *text)
{
    cr_expect_lt(result, 0, "wanted an error with '%s'", text);
    cr_expect(strstr(verve_errmsg(), text), "wanted '%s' in: %s", text, verve_errmsg());
}

void expect_values(const char *const cases[][3], size_t count)
{
    for (size_t i = 0; i < count; i++) {
        must_set(cases[i][0], cases[i][1]);
        cr_expect_str_eq(get(cases[i][0]), cases[i][2], "%s = %s", cases[i][0], cases[i][1]);
    }
}

void expect_refusals(const char *const cases[][3], size_t count)
{
    struct settings before;
    memcpy(&before, settings, sizeof(before));
    for (size_t i = 0; i < count; i++) {
        expect_error(verve_config_set(config, cases[i][0], cases[i][1]), cases[i][2]);
        cr_expect(strstr(verve_errmsg(), cases[i][0]) == verve_errmsg(), "%s", verve_errmsg());
    }
    cr_expect_arr_eq(settings, &before, sizeof(before));
}
