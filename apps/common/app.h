/*
 * The flags and exit codes that every app shares: --config, --profile, --set, --json, --help,
 * --version, and perftest's -d, -i, -x, --tclass and -c. Link verve_app_common before the library.
 *
 *     static const struct option options[] = {{"size", required_argument, NULL, 's'}, {0}};
 *     static const struct app app = {
 *         .name = "verve-thing",
 *         .usage = "Usage: verve-thing [OPTION]...\n\n  -s, --size BYTES        ...\n",
 *         .short_options = "s:", .long_options = options, .on_option = on_option,
 *     };
 *
 *     struct app_args args;
 *     app_parse(&app, argc, argv, &args, &my_options);
 *     verve_config *config = app_config(&args, args.profile);
 *     ...
 *     return app_finish(passed ? APP_OK : APP_FAILED);
 */
#ifndef VERVE_APPS_COMMON_APP_H
#define VERVE_APPS_COMMON_APP_H

#include "verve.h"

#include <getopt.h>
#include <stdbool.h>

enum app_status {
    APP_OK = 0,
    APP_FAILED = 1,    /* a run or a check */
    APP_BAD_USAGE = 2, /* or a bad configuration */
};

#define APP_OPTIONS_MAX  64 /* long options of an app's own */
#define APP_SETTINGS_MAX 128

struct app {
    const char *name;
    const char *usage;       /* --help prints it, then the shared flags */
    void (*more_help)(void); /* or NULL; runs after that */

    /* The app's own, as for getopt_long, or NULL. They win over a shared flag of the same name.
     * Codes for options without a letter are from 256 to 4095. */
    const char *short_options;
    const struct option *long_options;
    void (*on_option)(int code, const char *value, void *arg);
};

struct app_setting {
    const char *flag; /* that gave it, for messages */
    char key[32];
    const char *value;
};

/* Its strings are argv's. */
struct app_args {
    const char *config_path, *profile; /* NULL if not given */
    bool json;
    char **operands;
    int operand_count;
    struct app_setting settings[APP_SETTINGS_MAX];
    int setting_count;
};

/* Flags and operands may come in any order. Exits after --help, --version or bad usage. */
void app_parse(const struct app *app, int argc, char **argv, struct app_args *args, void *arg);

/* The file, `profile`, the environment and last the flags, laid over `config`, in which the app
 * may have put hints. Exits if any of them is bad. */
void app_configure(const struct app_args *args, const char *profile, verve_config *config);

/* The same over the defaults. The caller frees it. */
verve_config *app_config(const struct app_args *args, const char *profile);

/* Prints "NAME: message" on standard error, and returns `status`. */
__attribute__((format(printf, 2, 3))) int app_error(enum app_status status, const char *format,
                                                    ...);

/* The same, with a pointer to --help, and exits with APP_BAD_USAGE. */
__attribute__((format(printf, 1, 2))) _Noreturn void app_usage_error(const char *format, ...);

/* Returns `status`, or APP_FAILED if the results could not be written. */
int app_finish(int status);

#endif
