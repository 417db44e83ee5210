#include "common/app.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    FLAG_CONFIG = 4096,
    FLAG_PROFILE,
    FLAG_SET,
    FLAG_JSON,
    FLAG_HELP,
    FLAG_VERSION,
    FLAG_SHORTHAND, /* plus the index in `flags` */
};

static const struct flag {
    struct option option;
    const char *letter; /* as "-d", or NULL */
    const char *key;    /* that a shorthand sets */
    const char *value, *help;
} flags[] = {
    /* clang-format off */
    {{"ib-dev", required_argument, NULL, FLAG_SHORTHAND}, "-d", "device", "DEVICE",
     "RDMA device, as mlx5_3 or mlx5_3:1"},
    {{"ib-port", required_argument, NULL, FLAG_SHORTHAND + 1}, "-i", "ib_port", "PORT",
     "port of the device, from 1"},
    {{"gid-index", required_argument, NULL, FLAG_SHORTHAND + 2}, "-x", "gid_index", "N",
     "entry of the GID table, or auto"},
    {{"connection", required_argument, NULL, FLAG_SHORTHAND + 3}, "-c", "transports", "TYPE",
     "RC, UD, DC, UDP or SHM"},
    {{"tclass", required_argument, NULL, FLAG_SHORTHAND + 4}, NULL, "tos", "TOS",
     "the whole TOS byte"},
    {{"config", required_argument, NULL, FLAG_CONFIG}, NULL, NULL, "FILE",
     "instead of $VERVE_CONFIG or /etc/verve.conf"},
    {{"profile", required_argument, NULL, FLAG_PROFILE}, NULL, NULL, "NAME",
     "lay this section of the file over its top"},
    {{"set", required_argument, NULL, FLAG_SET}, NULL, NULL, "KEY=VALUE",
     "any key of verve.conf(5); may be repeated"},
    {{"json", no_argument, NULL, FLAG_JSON}, NULL, NULL, "", "print the results as JSON"},
    {{"help", no_argument, NULL, FLAG_HELP}, "-h", NULL, "", "print this help"},
    {{"version", no_argument, NULL, FLAG_VERSION}, NULL, NULL, "", "print the version"},
    /* clang-format on */
};

#define DSCP_TEXT_SIZE 4
#define FLAG_COUNT     (sizeof(flags) / sizeof(flags[0]))

static const char *app_name = "verve";

static __attribute__((format(printf, 1, 0))) void complain(const char *format, va_list args)
{
    fflush(stdout);
    fprintf(stderr, "%s: ", app_name);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
}

int app_error(enum app_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    complain(format, args);
    va_end(args);
    return status;
}

void app_usage_error(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    complain(format, args);
    va_end(args);
    fprintf(stderr, "Try '%s --help'.\n", app_name);
    exit(APP_BAD_USAGE);
}

int app_finish(int status)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return status;
    return app_error(APP_FAILED, "cannot write the results: %s", strerror(errno));
}

static bool has_shared_letter(const struct app *app, const struct flag *flag)
{
    return flag->letter && !(app->short_options && strchr(app->short_options, flag->letter[1]));
}

static void print_help(const struct app *app)
{
    printf("%s\nOptions of every Verve app:\n", app->usage);
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++) {
        char name[32];
        bool letter = has_shared_letter(app, flag);
        snprintf(name, sizeof(name), "%s %s", flag->option.name, flag->value);
        printf("  %s --%-17s %s\n", letter ? (char[]){'-', flag->letter[1], ',', 0} : "   ", name,
               flag->help);
    }
    if (app->more_help)
        app->more_help();
    printf("\nExit status: 0 success, 1 a failed run or check, 2 bad usage or configuration.\n");
}

static void add_setting(struct app_args *args, const struct flag *flag, const char *value)
{
    if (args->setting_count == APP_SETTINGS_MAX)
        app_usage_error("more than %d settings; put them in a file", APP_SETTINGS_MAX);
    struct app_setting *setting = &args->settings[args->setting_count++];
    setting->flag = flag->option.name;
    setting->value = value;
    if (flag->key) {
        snprintf(setting->key, sizeof(setting->key), "%s", flag->key);
        return;
    }
    const char *equals = strchr(value, '=');
    if (!equals)
        app_usage_error("--set takes KEY=VALUE, not '%s'", value);
    int len = (int)(equals - value);
    while (len && value[len - 1] == ' ')
        len--;
    snprintf(setting->key, sizeof(setting->key), "%.*s", len, value);
    setting->value = equals + 1;
}

static void take_shared(const struct app *app, const struct flag *flag, struct app_args *args)
{
    switch (flag->option.val) {
    case FLAG_CONFIG:
        args->config_path = optarg;
        break;
    case FLAG_PROFILE:
        args->profile = optarg;
        break;
    case FLAG_JSON:
        args->json = true;
        break;
    case FLAG_HELP:
        print_help(app);
        exit(app_finish(APP_OK));
    case FLAG_VERSION:
        printf("%s %s\n", app->name, VERVE_VERSION);
        exit(app_finish(APP_OK));
    default:
        add_setting(args, flag, optarg);
    }
}

static const struct flag *shared_flag(const struct app *app, int code)
{
    for (const struct flag *flag = flags; flag < flags + FLAG_COUNT; flag++)
        if (code == flag->option.val || (has_shared_letter(app, flag) && code == flag->letter[1]))
            return flag;
    return NULL;
}

void app_parse(const struct app *app, int argc, char **argv, struct app_args *args, void *arg)
{
    app_name = app->name;
    memset(args, 0, sizeof(*args));

    /* getopt_long takes the first match, so the app's own come first. */
    char letters[256];
    snprintf(letters, sizeof(letters), "%sd:i:x:c:h", app->short_options ? app->short_options : "");
    struct option options[APP_OPTIONS_MAX + FLAG_COUNT + 1] = {{0}};
    size_t count = 0;
    for (; app->long_options && app->long_options[count].name && count < APP_OPTIONS_MAX; count++)
        options[count] = app->long_options[count];
    for (size_t i = 0; i < FLAG_COUNT; i++)
        options[count + i] = flags[i].option;

    optind = 0;
    for (int code; (code = getopt_long(argc, argv, letters, options, NULL)) != -1;) {
        const struct flag *flag = shared_flag(app, code);
        if (code == '?') {
            fprintf(stderr, "Try '%s --help'.\n", app_name);
            exit(APP_BAD_USAGE);
        }
        if (flag)
            take_shared(app, flag, args);
        else
            app->on_option(code, optarg, arg);
    }
    args->operands = argv + optind;
    args->operand_count = argc - optind;
}

/* Each of these replaces the others, so two of them would silently drop one. */
static const char *nic_key(const char *key)
{
    static const char *const spellings[] = {"device", "port_index", "port-index",
                                            "netdev", "subnet",     "rails"};
    for (size_t i = 0; i < sizeof(spellings) / sizeof(spellings[0]); i++)
        if (strcasecmp(key, spellings[i]) == 0)
            return spellings[i];
    return NULL;
}

/* `earlier` is the flag that last set the class, or NULL; `dscp` is what that gave. */
static void check_class(const verve_config *config, const struct app_setting *setting,
                        const struct app_setting **earlier, char dscp[DSCP_TEXT_SIZE])
{
    if (strcasecmp(setting->key, "tos") != 0 && strcasecmp(setting->key, "dscp") != 0)
        return;
    char now[DSCP_TEXT_SIZE];
    verve_config_get(config, "dscp", now, sizeof(now));
    if (*earlier && strcasecmp((*earlier)->key, setting->key) != 0 && strcmp(dscp, now) != 0)
        app_usage_error("the flags for tos and dscp disagree: they give dscp %s and %s; give one",
                        dscp, now);
    memcpy(dscp, now, sizeof(now));
    *earlier = setting;
}

void app_configure(const struct app_args *args, const char *profile, verve_config *config)
{
    if (verve_config_load(config, args->config_path, profile))
        exit(app_error(APP_BAD_USAGE, "%s", verve_errmsg()));
    const char *chosen_by = NULL;
    const struct app_setting *class_from = NULL;
    char dscp[DSCP_TEXT_SIZE] = "";
    for (int i = 0; i < args->setting_count; i++) {
        const struct app_setting *setting = &args->settings[i];
        if (verve_config_set(config, setting->key, setting->value))
            exit(app_error(APP_BAD_USAGE, "--%s: %s", setting->flag, verve_errmsg()));
        check_class(config, setting, &class_from, dscp);
        const char *key = nic_key(setting->key);
        if (key && chosen_by && strcmp(chosen_by, "rails") == 0 && strcmp(key, "subnet") == 0)
            continue; /* it narrows them */
        if (key && chosen_by && key != chosen_by)
            app_usage_error("the flags choose the NIC by both %s and %s; give one", chosen_by, key);
        chosen_by = key ? key : chosen_by;
    }
}

verve_config *app_config(const struct app_args *args, const char *profile)
{
    verve_config *config = verve_config_new();
    if (!config)
        exit(app_error(APP_FAILED, "%s", verve_errmsg()));
    app_configure(args, profile, config);
    return config;
}
