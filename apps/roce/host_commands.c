/* plan, apply, check, restore, install and uninstall. */
#include "base/log.h"
#include "common/metrics.h"
#include "host/conflicts.h"
#include "host/files.h"
#include "host/install.h"
#include "host/state.h"
#include "roce.h"

#include <errno.h>
#include <string.h>

enum {
    FLAG_ALL = 256,
    FLAG_INSTALLED,
    FLAG_HOTPLUG,
    FLAG_PROMETHEUS,
};

struct run {
    struct app_args args;
    struct names devices;
    bool all, installed, hotplug;
    const char *prometheus;
    struct list ports;
    struct plan plan;
};

static void on_option(int code, const char *value, void *arg)
{
    struct run *run = arg;
    if (code == 'd')
        names_add(&run->devices, "-d", value);
    if (code == 'v')
        verve_set_logger(VERVE_LOG_DEBUG, NULL, NULL);
    if (code == FLAG_PROMETHEUS)
        run->prometheus = value;
    run->all |= code == FLAG_ALL;
    run->installed |= code == FLAG_INSTALLED;
    run->hotplug |= code == FLAG_HOTPLUG;
}

static int failure(void)
{
    return app_error(APP_FAILED, "%s", verve_errmsg());
}

/* Takes the lock before it reads anything that it may then act on. */
static int make_plan(struct run *run, bool writing)
{
    bool excuse_missing = false;
    int error =
        run->installed ? 0 : choose_port_settings(&run->ports, &run->args, &run->devices, run->all);
    if (!error && !run->installed)
        error = check_classes(&run->ports);
    if (!error && state_lock(writing))
        return failure();
    if (!error && run->installed)
        error = installed_load(&run->ports, run->hotplug, &excuse_missing);
    if (!error) {
        desire_configured(&run->ports, &run->plan);
        error = plan_finish(&run->plan);
    }
    if (error)
        return report_refusal(error);
    if (excuse_missing)
        plan_excuse_missing(&run->plan);
    conflicts_warn(&run->ports, &run->plan);
    conflicts_warn_of_boot_hook();
    if (!run->installed)
        warn_of_default_class(&run->ports, &run->args);
    return APP_OK;
}

static int run_plan(struct run *run)
{
    int status = make_plan(run, false);
    if (status)
        return status;
    report_disruptions(&run->plan);
    return report_plan(&run->plan, run->args.json);
}

static int run_check(struct run *run)
{
    if (run->prometheus)
        metrics_begin(run->prometheus, run->args.json, "verve_roce_ok",
                      "Whether verve-roce check found the host as its configuration asks.");
    int status = make_plan(run, false);
    if (!status) {
        report_metrics(&run->plan);
        status = report_plan(&run->plan, run->args.json);
    }
    unsigned drifted = plan_count(&run->plan, STEP_DIFFERS);
    if (status || !drifted)
        return status;
    return app_error(APP_FAILED, "%u %s; `verve-roce apply` corrects that", drifted,
                     drifted == 1 ? "setting differs" : "settings differ");
}

int apply_plan(struct plan *plan, bool json)
{
    struct state state;
    int error = state_load(&state);
    if (!error)
        error = state_remember(&state, plan);
    state_destroy(&state);
    if (error)
        return app_error(APP_FAILED, "%s; nothing was changed", verve_errmsg());
    report_disruptions(plan);
    plan_execute(plan);
    return report_plan(plan, json);
}

static int run_apply(struct run *run)
{
    int status = make_plan(run, true);
    return status ? status : apply_plan(&run->plan, run->args.json);
}

static bool is_chosen(const char *device, const void *ports)
{
    return list_empty(ports) || port_settings_have_device(device, ports);
}

static int restore_from(struct state *state, struct run *run)
{
    state_plan_restore(state, &run->plan, is_chosen, &run->ports);
    if (plan_finish(&run->plan))
        return failure();
    if (list_empty(&run->plan.steps))
        log_info("there is nothing to restore");
    report_disruptions(&run->plan);
    plan_execute(&run->plan);
    int status = state_forget(state, &run->plan) ? failure() : APP_OK;
    status |= report_plan(&run->plan, run->args.json);

    size_t left = json_array_size(state->saved);
    if (left)
        log_info("%zu saved %s in " STATE_FILE "; see `verve-roce restore --all`", left,
                 left == 1 ? "value remains" : "values remain");
    if (file_exists(AT(INSTALLED_FILE)))
        log_warning("the unit will apply its settings again; see `verve-roce uninstall`");
    return plan_count(&run->plan, STEP_UNSUPPORTED) ? APP_FAILED : status;
}

/* With no device named it takes all that was saved, which an earlier apply had named. */
static int run_restore(struct run *run)
{
    bool everything = run->all && !run->devices.count;
    int error =
        everything ? 0 : choose_port_settings(&run->ports, &run->args, &run->devices, run->all);
    if (error && error != -ENOENT)
        return report_refusal(error);
    struct state state = {0};
    int status = state_lock(true) || state_load(&state) ? failure() : restore_from(&state, run);
    state_destroy(&state);
    return status;
}

/* The plan is made so that profiles that disagree are refused now rather than at boot. */
static int run_install(struct run *run)
{
    int status = make_plan(run, true);
    if (status)
        return status;
    if (install(&run->ports, false))
        return failure();
    log_info("installed; `verve-roce apply --installed` applies it now");
    return report_plan(&run->plan, run->args.json);
}

static int run_uninstall(struct run *run)
{
    if (state_lock(true) || uninstall())
        return failure();
    log_info("nothing is installed now; `verve-roce restore` brings back the earlier settings");
    return report_plan(&run->plan, run->args.json);
}

static const struct command {
    const char *name;
    int (*run)(struct run *run);
    bool replays; /* takes --installed */
} commands[] = {
    {"plan", run_plan, true},        {"apply", run_apply, true},
    {"check", run_check, true},      {"restore", run_restore, false},
    {"install", run_install, false}, {"uninstall", run_uninstall, false},
};

static const struct command *find_command(const struct run *run)
{
    const struct app_args *args = &run->args;
    if (!args->operand_count)
        app_usage_error("give a command, such as plan");
    if (args->operand_count > 1)
        app_usage_error("unexpected '%s'; devices go after -d, with commas", args->operands[1]);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(commands[i].name, args->operands[0]))
            return &commands[i];
    app_usage_error(
        "cannot run '%s'; the first argument must be plan, apply, check, restore, install, "
        "uninstall, doroce, switch or headroom",
        args->operands[0]);
}

static void check_flags(const struct run *run, const struct command *command)
{
    const struct app_args *args = &run->args;
    bool chooses = run->devices.count || args->profile || args->setting_count;
    if (run->prometheus && command->run != run_check)
        app_usage_error("--prometheus goes with check");
    if (run->hotplug && !run->installed)
        app_usage_error("--hotplug needs --installed");
    if (run->installed && !command->replays)
        app_usage_error("--installed goes with plan, apply and check");
    if (run->installed && (chooses || run->all || args->config_path))
        app_usage_error("--installed takes the devices and settings from " INSTALLED_FILE " alone");
    if (command->run == run_uninstall && chooses)
        app_usage_error("uninstall removes the unit for all devices; to keep some, install those");
}

int run_host_command(int argc, char **argv)
{
    static const struct option options[] = {
        {"ib-dev", required_argument, NULL, 'd'},
        {"verbose", no_argument, NULL, 'v'},
        {"all", no_argument, NULL, FLAG_ALL},
        {"installed", no_argument, NULL, FLAG_INSTALLED},
        {"hotplug", no_argument, NULL, FLAG_HOTPLUG},
        {"prometheus", required_argument, NULL, FLAG_PROMETHEUS},
        {0},
    };
    static const struct app app = {"verve-roce", roce_usage, NULL, "d:v", options, on_option};
    struct run run = {0};
    list_init(&run.ports);
    plan_init(&run.plan);
    app_parse(&app, argc, argv, &run.args, &run);
    const struct command *command = find_command(&run);
    check_flags(&run, command);
    int status = metrics_end(command->run(&run));
    plan_destroy(&run.plan);
    port_settings_destroy(&run.ports);
    return status;
}
