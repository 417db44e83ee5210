#include "base/clock.h"
#include "base/sysfs.h"
#include "common/app.h"
#include "common/metrics.h"
#include "config/keys.h"
#include "info/info.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#define SECONDS_DEFAULT 1
#define SECONDS_MAX     86400

enum {
    OPTION_DUMP_CONFIG = 256,
    OPTION_HEALTH,
    OPTION_KEYS,
    OPTION_PROMETHEUS,
    OPTION_SELF_TEST,
};

struct options {
    int mode;       /* one of the above; 0: the report */
    double seconds; /* negative: not given */
    const char *prometheus;
};

static void on_option(int code, const char *value, void *arg)
{
    struct options *options = arg;
    if (code == OPTION_PROMETHEUS) {
        options->prometheus = value;
        return;
    }
    if (code != 'D') {
        if (options->mode && options->mode != code)
            app_usage_error("give only one of --dump-config, --health, --keys and --self-test");
        options->mode = code;
        return;
    }
    if (!seconds_parse(value, &options->seconds) || options->seconds < 0 ||
        options->seconds > SECONDS_MAX)
        app_usage_error("-D takes 0 to %d seconds, not '%s'", SECONDS_MAX, value);
}

static const struct app app = {
    .name = "verve-info",
    .usage =
        "Usage: verve-info [OPTION]...\n"
        "Lists the RDMA ports, says what the configuration selects and why, and checks\n"
        "hugepages and locked memory.\n"
        "\n"
        "      --dump-config       print the effective settings as a configuration file\n"
        "      --keys              describe every configuration key\n"
        "      --self-test         also try each transport in loopback, checking every byte\n"
        "      --health            explain a slow host: link, PCIe, NUMA and counters\n"
        "  -D, --duration SECONDS  how long --health watches the counters (default 1)\n"
        "      --prometheus FILE   with --health: write metrics to FILE, or with - print them\n",
    .short_options = "D:",
    .long_options =
        (const struct option[]){
            {"dump-config", no_argument, NULL, OPTION_DUMP_CONFIG},
            {"health", no_argument, NULL, OPTION_HEALTH},
            {"keys", no_argument, NULL, OPTION_KEYS},
            {"prometheus", required_argument, NULL, OPTION_PROMETHEUS},
            {"self-test", no_argument, NULL, OPTION_SELF_TEST},
            {"duration", required_argument, NULL, 'D'},
            {0},
        },
    .on_option = on_option,
};

/* So that no answer is printed with a part missing. */
static void *allocate_or_exit(size_t size)
{
    void *memory = malloc(size);
    if (!memory)
        exit(app_error(APP_FAILED, "out of memory"));
    return memory;
}

static void print_and_free(json_t *answer, bool json, void (*as_text)(FILE *, const json_t *))
{
    if (json) {
        json_dumpf(answer, stdout, JSON_REAL_PRECISION(6));
        putchar('\n');
    } else {
        as_text(stdout, answer);
    }
    json_decref(answer);
}

static int list_keys(bool json)
{
    json_t *keys = json_array();
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        struct text values = {0};
        key_describe(key, &values);
        json_array_append_new(keys, json_pack("{ss ss ss sb ss}", "key", key->name, "values",
                                              values.chars, "default", key->initial, "per_session",
                                              key->flags & KEY_SESSION, "help", key->help));
    }
    print_and_free(json_pack("{si so}", "format", INFO_FORMAT_VERSION, "keys", keys), json,
                   print_keys);
    return APP_OK;
}

static int dump_config(const struct settings *settings, bool json)
{
    json_t *values = json_object();
    for (const struct config_key *key = config_keys; key < config_keys + config_key_count; key++) {
        struct text text = {0};
        if (json) {
            key_format(key, settings, &text);
            json_object_set_new(values, key->name,
                                text.len ? text_or_null(text.chars) : json_string(""));
            continue;
        }
        if (key->heading)
            printf("%s# %s\n", key == config_keys ? "" : "\n", key->heading);
        key_format_line(key, settings, &text);
        puts(text.chars);
    }
    if (json)
        print_and_free(values, true, NULL);
    else
        json_decref(values);
    return APP_OK;
}

static int refuse(int error, const char *reason)
{
    bool misnamed = error == -EINVAL || error == -ENODEV || error == -EADDRNOTAVAIL;
    return app_error(misnamed ? APP_BAD_USAGE : APP_FAILED, "%s", reason);
}

static int show_report(const struct machine *machine, verve_config *config, bool test, bool json)
{
    const struct settings *settings = config_settings(config);
    const struct survey *survey = machine->survey;
    struct outcome outcome;
    outcome_decide(&outcome, settings, survey);
    json_t *checks = json_array();
    check_unlisted_devices(checks, survey, SURVEY_CLASS_FOLDER);
    check_nic(checks, &outcome);
    check_hugepages(checks, &outcome);
    check_memlock(checks, &outcome, memlock_limit());

    json_t *report = report_outcome(&outcome);
    cards_describe(report, checks, machine);
    bool failed = checks_failed(checks);
    json_object_set_new(report, "checks", checks);
    struct text broken = {0};
    if (test && !outcome.error)
        json_object_set_new(report, "self_test",
                            self_test(config, outcome.first.selection.port, &broken));
    print_and_free(report, json, print_report);
    if (broken.len)
        return app_error(APP_FAILED, "the self-test failed: %s", broken.chars);
    if (outcome.error)
        return refuse(outcome.error, outcome.reason.chars);
    return failed ? APP_FAILED : APP_OK;
}

/* Returns the seconds that it waited, which are fewer after SIGINT or SIGTERM. */
static double pause_for(double seconds)
{
    int64_t began = clock_from_kernel(), end = began + (int64_t)(seconds * SECOND);
    sigset_t stops;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigprocmask(SIG_BLOCK, &stops, NULL);
    fprintf(stderr, "verve-info: watching the counters for %g s\n", seconds);
    for (int64_t left; (left = end - clock_from_kernel()) > 0;)
        if (sigtimedwait(&stops, NULL, &(struct timespec){left / SECOND, left % SECOND}) > 0)
            return (double)(clock_from_kernel() - began) / SECOND;
    return seconds;
}

/* A port may go down while its counters are watched. */
static void refresh_state(struct surveyed_port *port)
{
    port->attr.state = (enum ibv_port_state)sysfs_number(port->attr.state, "%s/ports/%u/state",
                                                         port->path, port->number);
}

/* Returns the answer, and adds each port's last counters_read to `totals`. */
static json_t *watch_ports(const struct machine *machine, const struct surveyed_port *ports,
                           size_t count, double seconds, json_t *totals)
{
    json_t *before = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(before, counters_read(&ports[i]));
    if (count)
        seconds = pause_for(seconds);
    for (size_t i = 0; i < count; i++)
        json_array_append_new(totals, counters_read(&ports[i]));
    json_t *healths = json_array();
    for (size_t i = 0; i < count; i++) {
        struct surveyed_port port = ports[i];
        refresh_state(&port);
        json_array_append_new(healths, health_of_port(&port, machine, json_array_get(before, i),
                                                      json_array_get(totals, i)));
    }
    json_decref(before);
    return json_pack("{si sf so so}", "format", INFO_FORMAT_VERSION, "seconds", seconds, "gpus",
                     gpus_json(&machine->gpus), "ports", healths);
}

/* Of the ports that the configuration names, even if they are down; else of every port. */
static int show_health(const struct machine *machine, const struct settings *settings,
                       double seconds, bool json)
{
    const struct surveyed_port *ports = machine->survey->ports;
    size_t count = machine->survey->count;
    struct surveyed_port named[RAILS_MAX];
    if (settings->nic.by != NIC_BY_DEFAULT && !settings->rails.all) {
        struct rail rails[RAILS_MAX] = {0};
        int result = choose_rails(machine->survey, settings, rails);
        count = MAX(settings->rails.count, 1);
        for (size_t i = 0; i < count; i++) {
            if (!rails[i].selection.port)
                return refuse(result, verve_errmsg());
            named[i] = *rails[i].selection.port;
        }
        ports = named;
    }

    json_t *totals = json_array();
    json_t *health = watch_ports(machine, ports, count, seconds, totals);
    struct text failed = {0};
    for (size_t i = 0; i < count; i++) {
        const json_t *port = json_array_get(json_object_get(health, "ports"), i);
        if (!checks_failed(json_object_get(port, "checks")))
            continue;
        text_separate(&failed, ", ");
        text_add(&failed, "%s:%u", ports[i].device, ports[i].number);
    }
    health_metrics(health, totals);
    json_decref(totals);
    if (metrics_on_stdout())
        json_decref(health);
    else
        print_and_free(health, json, print_health);
    if (!count)
        return app_error(APP_FAILED, "this machine has no RDMA port to look at");
    return failed.len ? app_error(APP_FAILED, "down or unusable: %s", failed.chars) : APP_OK;
}

static int inspect_host(verve_config *config, const struct options *options, bool json)
{
    struct survey survey;
    if (survey_take(&survey, NULL))
        return app_error(APP_FAILED, "%s", verve_errmsg());
    struct machine machine = {.survey = &survey};
    gpus_find(&machine.gpus, "");
    int status;
    if (options->mode == OPTION_HEALTH) {
        double seconds = options->seconds < 0 ? SECONDS_DEFAULT : options->seconds;
        status = show_health(&machine, config_settings(config), seconds, json);
    } else {
        status = show_report(&machine, config, options->mode == OPTION_SELF_TEST, json);
    }
    gpus_free(&machine.gpus);
    survey_free(&survey);
    return status;
}

int main(int argc, char **argv)
{
    struct options options = {.seconds = -1};
    struct app_args args;
    app_parse(&app, argc, argv, &args, &options);
    if (args.operand_count)
        app_usage_error("unexpected argument '%s'; a device is named with -d, a file with --config",
                        args.operands[0]);
    if (options.seconds >= 0 && options.mode != OPTION_HEALTH)
        app_usage_error("-D goes with --health");
    if (options.prometheus && options.mode != OPTION_HEALTH)
        app_usage_error("--prometheus goes with --health");
    if (options.prometheus)
        metrics_begin(options.prometheus, args.json, "verve_health_ok",
                      "Whether verve-info --health found every port that it looked at usable.");
    json_set_alloc_funcs(allocate_or_exit, free);
    if (options.mode == OPTION_KEYS)
        return app_finish(list_keys(args.json));

    verve_config *config = app_config(&args, args.profile);
    int status = options.mode == OPTION_DUMP_CONFIG
                     ? dump_config(config_settings(config), args.json)
                     : inspect_host(config, &options, args.json);
    verve_config_free(config);
    return app_finish(metrics_end(status));
}
