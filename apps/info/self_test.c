/* Tries each transport in a process of its own, so that a crash or a hang is a result too. */
#include "base/sysfs.h"
#include "info/info.h"
#include "info/loopback.h"
#include "verbs/device/quirks.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

/* Those that the library does not know are left out. */
static const struct transport {
    const char *name;
    bool needs_nic;
} transports[] = {
    {"rc", true},   {"rc_v", true}, {"rc_x", true}, {"ud", true},   {"ud_v", true},
    {"ud_x", true}, {"dc", true},   {"shm", false}, {"udp", false},
};

/* What would keep two endpoints of one host from trying every size, or from doing so without
 * a copy. A certificate would not name the loopback address. */
static const char *const overrides[][2] = {
    {"allow", "127.0.0.1"}, {"allow_tos", "all"},     {"udp_port", "0"},
    {"peer_endpoint", ""},  {"max_message", "64MiB"}, {"max_reassembly", "1GiB"},
    {"max_queued", "1024"}, {"key_file", ""},         {"accept_key_file", ""},
    {"cert_file", ""},      {"cert_key_file", ""},    {"ca_file", ""},
    {"encrypt", "auto"},    {"allow_identities", ""}, {"peer_identity", ""},
};

/* Shared with the child. */
struct trial {
    struct loopback_result result;
    struct text log; /* lines */
};

static void keep_message(enum verve_log_level level, const char *message, void *log)
{
    (void)level;
    if (!strstr(((struct text *)log)->chars, message))
        text_add(log, "%s\n", message);
}

static void run_in_child(const verve_config *config, struct trial *trial)
{
    struct loopback_result *result = &trial->result;
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        signal(SIGALRM, SIG_DFL);
        verve_set_logger(VERVE_LOG_INFO, keep_message, &trial->log);
        loopback_run(config, config_settings(config)->peer_timeout, result);
        _exit(0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0)
        text_add(&result->reason, "cannot run a process: %s", strerror(errno));
    else if (!status || result->error)
        return;
    else if (WIFEXITED(status))
        text_add(&result->reason, "the process exited with status %d", WEXITSTATUS(status));
    else if (WTERMSIG(status) == SIGALRM)
        text_add(&result->reason, "the process hung");
    else
        text_add(&result->reason, "the process died: %s", strsignal(WTERMSIG(status)));
    result->error = -ECHILD;
}

static json_t *lines_of(struct text *text)
{
    json_t *lines = json_array();
    char *rest;
    for (char *line = strtok_r(text->chars, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        json_array_append_new(lines, text_or_null(line));
    return lines;
}

static json_t *describe_trial(const char *name, struct trial *trial)
{
    const struct loopback_result *result = &trial->result;
    bool not_offered =
        !result->opened && (result->error == -EOPNOTSUPP || result->error == -EPROTONOSUPPORT);
    json_t *json = json_pack("{ss ss so so so}", "transport", name, "status",
                             not_offered     ? "skipped"
                             : result->error ? "failed"
                                             : "passed",
                             "step", text_or_null(result->error ? result->step : ""), "error",
                             text_or_null(result->reason.chars), "log", lines_of(&trial->log));
    if (!result->error)
        json_object_update_new(json, json_pack("{si sI sI sI sf sf sf sf}", "mtu", result->mtu,
                                               "calls", (json_int_t)result->calls, "retransmits",
                                               (json_int_t)result->retransmits, "largest_body",
                                               (json_int_t)result->largest_body, "median_us",
                                               result->median_us, "p99_us", result->p99_us,
                                               "calls_per_second", result->calls_per_second, "gbps",
                                               result->gbps));
    return json;
}

static bool is_listed(const char *list, const char *name)
{
    size_t len = strlen(name);
    for (const char *at = list; *at; at += strcspn(at, ", "), at += strspn(at, ", "))
        if (strcspn(at, ", ") == len && strncmp(at, name, len) == 0)
            return true;
    return false;
}

static json_t *describe_host(const struct surveyed_port *port)
{
    struct utsname host = {0};
    uname(&host);
    char driver[SYSFS_LINE_SIZE] = "", version[SYSFS_LINE_SIZE] = "", board[SYSFS_LINE_SIZE] = "";
    char pci_id[16] = "";
    if (port) {
        struct text link = {0};
        text_add(&link, "%s/device/driver", port->path);
        if (readlink(link.chars, driver, sizeof(driver) - 1) > 0)
            sysfs_line(version, "%s/module/version", link.chars);
        sysfs_line(board, "%s/board_id", port->path);
        long long vendor = sysfs_number(-1, "%s/device/vendor", port->path);
        if (vendor >= 0)
            snprintf(pci_id, sizeof(pci_id), "%04x:%04x", (uint16_t)vendor,
                     (uint16_t)sysfs_number(0, "%s/device/device", port->path));
    }
    int release = rdma_core_release();
    return json_pack("{ss so so so so so so so}", "verve", verve_version(), "kernel",
                     text_or_null(host.release), "architecture", text_or_null(host.machine),
                     "rdma_core", number_or_null(release ? release : -1), "pci_id",
                     text_or_null(pci_id), "board_id", text_or_null(board), "driver",
                     text_or_null(basename(driver)), "driver_version", text_or_null(version));
}

static const char *status_of(const json_t *trial)
{
    return json_string_value(json_object_get(trial, "status"));
}

/* Returns the trials. Each that should not have ended as it did is named in `failed`. */
static json_t *try_transports(verve_config *config, bool has_nic, struct trial *trial,
                              struct text *failed)
{
    char wanted[256] = "";
    verve_config_get(config, "transports", wanted, sizeof(wanted));
    bool all = strcmp(wanted, "auto") == 0;
    bool nic_passed = false;
    json_t *trials = json_array();
    for (const struct transport *transport = transports;
         transport < transports + COUNT_OF(transports); transport++) {
        if (!(all ? has_nic || !transport->needs_nic : is_listed(wanted, transport->name)) ||
            verve_config_set(config, "transports", transport->name))
            continue;
        fprintf(stderr, "verve-info: testing %s\n", transport->name);
        memset(trial, 0, sizeof(*trial));
        run_in_child(config, trial);
        json_t *json = describe_trial(transport->name, trial);
        json_array_append_new(trials, json);
        nic_passed |= transport->needs_nic && !trial->result.error;
        if (trial->result.error && (!all || strcmp(status_of(json), "skipped") != 0)) {
            text_separate(failed, ", ");
            text_add(failed, "%s", transport->name);
        }
    }
    if (!failed->len && (all ? !nic_passed : !json_array_size(trials)))
        text_add(failed, "%s", all ? "no RDMA transport could be tried" : wanted);
    return trials;
}

json_t *self_test(verve_config *config, const struct surveyed_port *port, struct text *failed)
{
    int error = 0;
    for (size_t i = 0; i < COUNT_OF(overrides) && !error; i++)
        error = verve_config_set(config, overrides[i][0], overrides[i][1]);
    struct trial *trial =
        mmap(NULL, sizeof(*trial), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    json_t *trials = NULL;
    if (error || trial == MAP_FAILED) {
        text_add(failed, "%s", error ? verve_errmsg() : "out of memory");
    } else {
        signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would lose the exit status */
        trials = try_transports(config, port != NULL, trial, failed);
    }
    if (trial != MAP_FAILED)
        munmap(trial, sizeof(*trial));
    return json_pack("{so so sb}", "host", describe_host(port), "transports",
                     trials ? trials : json_array(), "passed", !failed->len);
}
