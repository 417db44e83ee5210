/* The command line of NVIDIA's doRoCE.sh. Like the script, it reads no configuration file. */
#include "base/log.h"
#include "host/conflicts.h"
#include "host/doroce_files.h"
#include "host/files.h"
#include "host/install.h"
#include "host/kernel.h"
#include "host/state.h"
#include "roce.h"

#include <ctype.h>

#define UCX_DEFAULT_TOS 106

enum {
    FLAG_RUN_ONCE = 256,
    FLAG_UNINSTALL
};

static const char usage[] =
    "Usage: verve-roce doroce [OPTION]...\n"
    "Takes the command line of doRoCE.sh. Applies the settings, and installs them for boot.\n\n"
    "  -d A,B                  these RDMA devices (every RoCE device)\n"
    "  -t TOS                  the TOS byte (106)\n"
    "  -m BYTES                the Ethernet MTU (unchanged)\n"
    "  -g N                    NCCL's GID index (found from the GID table)\n"
    "  -l, --lossless_opt      PFC without the lossy accelerations\n"
    "  -s, --lossy_buf         the lossy accelerations without PFC\n"
    "  -c, --rttcc             ZTR-RTTCC congestion control\n"
    "  -r, --selective_repeat  selective repeat\n"
    "  -b, --back_to_def       back to the script's defaults, and out of the boot process\n"
    "  -y, --yes               go on without a tool that is missing\n"
    "  -n, --no                stop if a tool is missing\n"
    "  -v, --verbose           show each write, and the tools' commands and output\n"
    "  -u, --debug             the same\n"
    "      --run_once          leave the boot process as it is\n"
    "      --uninstall         remove the unit, the lines in nccl.conf, and what doRoCE.sh\n"
    "                          installed; leave the NICs\n\n"
    "It reads no configuration file, so --config and --profile are refused.\n";

struct doroce {
    struct app_args args;
    struct names devices;
    verve_config *config;
    bool lossless, lossy, defaults, run_once, uninstall;
    int answer; /* 'y', 'n', or 0 to ask */
    struct list ports;
    struct plan plan;
};

static void set(struct doroce *run, const char *flag, const char *key, const char *value)
{
    if (verve_config_set(run->config, key, value))
        app_usage_error("%s: %s", flag, verve_errmsg());
}

static void on_option(int code, const char *value, void *arg)
{
    static const struct {
        const char *flag, *key;
    } keys[] = {{"-t", "tos"},
                {"-m", "link_mtu"},
                {"-g", "gid_index"},
                {"-c", "rttcc"},
                {"-r", "selective_repeat"}};
    struct doroce *run = arg;
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        if (code == keys[i].flag[1])
            set(run, keys[i].flag, keys[i].key, value ? value : "yes");
    if (code == 'd')
        names_add(&run->devices, "-d", value);
    if (code == 'l' || code == 's')
        set(run, "-l", "roce_mode", code == 'l' ? "lossless" : "lossy");
    if (code == 'y' || code == 'n')
        run->answer = code;
    if (code == 'v' || code == 'u')
        verve_set_logger(VERVE_LOG_DEBUG, NULL, NULL);
    run->lossless |= code == 'l';
    run->lossy |= code == 's';
    run->defaults |= code == 'b';
    run->run_once |= code == FLAG_RUN_ONCE;
    run->uninstall |= code == FLAG_UNINSTALL;
}

static void parse(struct doroce *run, int argc, char **argv)
{
    static const struct option options[] = {
        {"lossless_opt", no_argument, NULL, 'l'},
        {"lossy_buf", no_argument, NULL, 's'},
        {"rttcc", no_argument, NULL, 'c'},
        {"selective_repeat", no_argument, NULL, 'r'},
        {"back_to_def", no_argument, NULL, 'b'},
        {"yes", no_argument, NULL, 'y'},
        {"no", no_argument, NULL, 'n'},
        {"verbose", no_argument, NULL, 'v'},
        {"debug", no_argument, NULL, 'u'},
        {"run_once", no_argument, NULL, FLAG_RUN_ONCE},
        {"uninstall", no_argument, NULL, FLAG_UNINSTALL},
        {"ib-dev", required_argument, NULL, 'd'},
        {0},
    };
    static const struct app app = {"verve-roce",        usage,   NULL,
                                   "d:t:m:g:lscrbynvu", options, on_option};
    set(run, "doroce", "force_tclass", "yes");
    set(run, "doroce", "nccl", "yes");
    set(run, "doroce", "ecn", "unchanged");
    set(run, "doroce", "roce_version", "unchanged");
    app_parse(&app, argc, argv, &run->args, run);

    for (int i = 0; i < run->args.setting_count; i++)
        set(run, "--set", run->args.settings[i].key, run->args.settings[i].value);
    const struct nic_request *nic = &config_settings(run->config)->nic;
    if (run->args.operand_count != 1)
        app_usage_error("doroce takes only flags; devices go after -d, with commas");
    if (run->args.config_path || run->args.profile || nic->by != NIC_BY_DEFAULT || nic->port)
        app_usage_error("doroce reads no configuration and takes its devices from -d; see apply");
    if (run->lossless && run->lossy)
        app_usage_error("-l (lossless) and -s (lossy) exclude each other");
}

/* The end of the input is a no. */
static bool may_go_on(const struct doroce *run, const struct step *missing)
{
    if (run->answer)
        return run->answer == 'y';
    char line[16];
    fprintf(stderr, "%s.\nGo on without what is missing? [y/N] ", missing->note);
    return fgets(line, sizeof(line), stdin) && tolower((unsigned char)*line) == 'y';
}

static const struct step *first_missing(const struct plan *plan)
{
    list_for_each (node, &plan->steps)
        if (step_of(node)->missing)
            return step_of(node);
    return NULL;
}

/* What has no known default, such as the MTU, goes back to its saved value. */
static int plan_defaults(struct doroce *run)
{
    struct state state;
    int error = state_load(&state);
    desire_defaults(&run->ports, &run->plan);
    desire_no_nccl(&run->plan);
    if (!error)
        state_plan_restore(&state, &run->plan, port_settings_have_device, &run->ports);
    state_destroy(&state);
    return error;
}

static int make_plan(struct doroce *run)
{
    int error = 0;
    plan_destroy(&run->plan); /* of an earlier call */
    if (!configfs_mounted() && kernel_configfs_mount(AT(CONFIGFS)))
        log_debug("cannot mount configfs; the steps that need it will say so");
    if (run->defaults)
        error = plan_defaults(run);
    else
        desire_configured(&run->ports, &run->plan);
    return error ? error : plan_finish(&run->plan);
}

static int configure(struct doroce *run)
{
    const struct settings *settings = config_settings(run->config);
    int error = choose_devices(&run->ports, &run->devices, settings, "the command line");
    if (!error && !run->defaults)
        error = check_classes(&run->ports);
    if (error)
        return report_refusal(error);
    if (state_lock(true) || make_plan(run))
        return app_error(APP_FAILED, "%s", verve_errmsg());
    const struct step *missing = first_missing(&run->plan);
    if (missing && !may_go_on(run, missing))
        return app_error(APP_FAILED, "%s, or give -y; nothing was changed", missing->note);
    bool excuse_missing = missing || run->answer == 'y';
    bool removed = false; /* if so, the plan has read lines that are gone */
    if (run->defaults && (doroce_remove_nccl_lines(&removed) || (removed && make_plan(run))))
        return app_error(APP_FAILED, "%s", verve_errmsg());
    plan_excuse_missing(&run->plan);
    conflicts_warn(&run->ports, &run->plan);

    int status = apply_plan(&run->plan, run->args.json);
    if (!run->defaults && settings->session.tos != UCX_DEFAULT_TOS)
        log_info("UCX programs need UCX_IB_TRAFFIC_CLASS=%u", settings->session.tos);
    if (run->run_once) {
        conflicts_warn_of_boot_hook();
        return status;
    }
    error = run->defaults ? uninstall_devices(&run->ports) : install(&run->ports, excuse_missing);
    error = error ? error : doroce_remove_boot_hook();
    return error ? app_error(APP_FAILED, "%s (--run_once leaves the boot process alone)",
                             verve_errmsg())
                 : status;
}

static int remove_from_host(struct doroce *run)
{
    bool removed;
    if (state_lock(true) || uninstall() || doroce_remove_boot_hook() || doroce_remove_copy() ||
        doroce_remove_nccl_lines(&removed))
        return app_error(APP_FAILED, "%s", verve_errmsg());
    desire_no_nccl(&run->plan);
    int error = plan_finish(&run->plan);
    return error ? report_refusal(error) : apply_plan(&run->plan, run->args.json);
}

int run_doroce(int argc, char **argv)
{
    static struct doroce run; /* so that its config is still in reach at a usage error */
    run.config = verve_config_new();
    if (!run.config)
        return app_error(APP_FAILED, "%s", verve_errmsg());
    list_init(&run.ports);
    plan_init(&run.plan);
    parse(&run, argc, argv);
    int status = run.uninstall ? remove_from_host(&run) : configure(&run);
    plan_destroy(&run.plan);
    port_settings_destroy(&run.ports);
    verve_config_free(run.config);
    return status;
}
