/* What each host says about itself. Only what the tests need is kept of the answers. */
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/console.h"
#include "bench/fields.h"
#include "bench/stop.h"
#include "checks.h"
#include "job.h"
#include "placement.h"
#include "verdict.h"

#define PROBE_SECONDS 60

/* Its arguments are the devices. Only Soft-RoCE has a file named parent. */
static const char facts_script[] =
    "echo; echo ssh $SSH_CONNECTION; echo uid $(id -u); "
    "read -r id </proc/sys/kernel/random/boot_id; echo machine $id; "
    "case $(ib_write_bw --help) in *--ipv6-addr*) echo perftest_ipv6 yes;; esac; "
    "while read -r key value; do [ $key = Cpus_allowed_list: ] && echo allowed $value; "
    "done </proc/self/status; "
    "for file in /sys/devices/system/node/node*/cpulist /sys/devices/system/node/node*/distance; "
    "do read -r value <$file && echo ${file##*/node/} $value; done; "
    "i=0; for device; do folder=\"/sys/class/infiniband/$device\"; "
    "[ -e \"$folder/device\" ] && echo pci$i $(readlink \"$folder/device\"); "
    "[ -e \"$folder/parent\" ] && echo soft$i yes; i=$((i + 1)); done; exit 0";

struct question {
    bool per_host; /* asked through its first NIC */
    void (*compose)(struct command *command, const struct cluster *cluster, const struct nic *nic);
    void (*take)(const struct cluster *cluster, struct nic *nic, const struct job *job);
};

static bool misnamed;

static void exclude(struct nic *nic, const struct job *job)
{
    char *error = job_error(job);

    verdict_fail(nic, CHECK_DEVICE, "%s", error);
    nic->probed = false;
    misnamed |= job->status == APP_BAD_USAGE;
    free(error);
}

static const char *text_in(const json_t *object, const char *key)
{
    return intern(field_text(object, key));
}

static int optional_in(const json_t *object, const char *key)
{
    return json_is_integer(json_object_get(object, key)) ? (int)field_number(object, key) : UNSET;
}

static void ask_report(struct command *command, const struct cluster *cluster,
                       const struct nic *nic)
{
    command_for_verve(command, "verve-info", nic, cluster->options);
}

static void keep_port(struct nic *nic, const json_t *selected, const json_t *port)
{
    const json_t *pcie = json_object_get(json_object_get(port, "pcie"), "current");
    char *text = json_dumps(selected, JSON_COMPACT | JSON_ENCODE_ANY);

    nic->probed = true;
    nic->selected = intern(text ? text : "null");
    nic->device = text_in(selected, "device");
    nic->netdev = text_in(selected, "netdev");
    nic->gid = text_in(selected, "gid");
    nic->gid_type = text_in(selected, "gid_type");
    nic->port = (int)field_number(selected, "port");
    nic->gid_index = (int)field_number(selected, "gid_index");
    nic->tos = (int)field_number(selected, "tos");
    nic->pkey_index = optional_in(selected, "pkey_index");
    nic->link_layer = text_in(port, "link_layer");
    nic->model = text_in(port, "board_id");
    nic->firmware = text_in(port, "firmware");
    nic->mtu = (int)field_number(port, "mtu");
    nic->numa_node = (int)field_number(port, "numa_node");
    nic->forced_tos = optional_in(port, "forced_tclass");
    nic->rates[RATE_SPEED] = field_number(port, "speed_gbps");
    nic->rates[RATE_LANES] = field_number(port, "width");
    nic->rates[RATE_PCIE_SPEED] = field_number(pcie, "speed_gts");
    nic->rates[RATE_PCIE_LANES] = field_number(pcie, "width");
    free(text);
}

/* As with mlx5_0 and mlx5_0:1. */
static void exclude_if_repeated(struct nic *nic)
{
    for (const struct nic *other = nic->host->nics; nic->probed && other < nic; other++) {
        if (other->probed && other->device == nic->device && other->port == nic->port) {
            verdict_fail(nic, CHECK_DEVICE, "it is the same port as %s", other->name);
            nic->probed = false;
            misnamed = true;
        }
    }
}

static void take_report(const struct cluster *cluster, struct nic *nic, const struct job *job)
{
    json_t *report = job_json(job);
    const json_t *selected = json_object_get(report, "selected"), *port = NULL;
    const json_t *ports = json_object_get(report, "ports");

    for (size_t i = 0; i < json_array_size(ports); i++)
        if (json_is_true(json_object_get(json_array_get(ports, i), "selected")))
            port = json_array_get(ports, i);
    if (port) {
        keep_port(nic, selected, port);
        exclude_if_repeated(nic);
        inspect_card(nic, report, port, cluster->options->socket_direct);
    } else if (json_is_object(selected)) {
        verdict_fail(nic, CHECK_DEVICE,
                     "the configuration allows only UDP; try --set transports=ib");
        misnamed = true;
    } else {
        exclude(nic, job);
    }
    json_decref(report);
}

static void ask_settings(struct command *command, const struct cluster *cluster,
                         const struct nic *nic)
{
    ask_report(command, cluster, nic);
    command_add(command, "--dump-config");
}

static void take_settings(const struct cluster *cluster, struct nic *nic, const struct job *job)
{
    json_t *settings = job_json(job);

    (void)cluster;
    nic->roce_mode = text_in(settings, "roce_mode");
    nic->service_level = text_in(settings, "service_level");
    if (!settings)
        exclude(nic, job);
    json_decref(settings);
}

static void ask_plan(struct command *command, const struct cluster *cluster, const struct nic *nic)
{
    command_for_verve(command, "verve-roce", nic, cluster->options);
    command_add(command, "plan");
}

static const char *current_value(const json_t *steps, const char *setting)
{
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (strcmp(field_text(json_array_get(steps, i), "setting"), setting) == 0)
            return text_in(json_array_get(steps, i), "current");
    return "";
}

static void take_plan(const struct cluster *cluster, struct nic *nic, const struct job *job)
{
    json_t *plan = job_json(job);
    const json_t *steps = json_object_get(plan, "steps");

    (void)cluster;
    nic->pfc = current_value(steps, "pfc");
    nic->trust = current_value(steps, "trust");
    inspect_plan(nic, steps);
    if (!steps && is_roce(nic)) {
        char *error = job_error(job);
        verdict_fail(nic, CHECK_PLAN, "%s", error);
        free(error);
    }
    json_decref(plan);
}

static void ask_facts(struct command *command, const struct cluster *cluster, const struct nic *nic)
{
    command_add(command, "sh");
    command_add(command, "-c");
    command_add(command, "%s", facts_script);
    command_add(command, "sh");
    for (int i = 0; i < cluster->width; i++)
        command_add(command, "%s", nic->host->nics[i].probed ? nic->host->nics[i].device : "");
}

static void take_facts(const struct cluster *cluster, struct nic *first, const struct job *job)
{
    struct host *host = first->host;
    char value[FACT_SIZE];

    host->facts = text_of("%s", job->output);
    host->machine = intern(host_fact(host, value, "machine"));
    for (int i = 0; i < cluster->width; i++) {
        struct nic *nic = &host->nics[i];
        nic->soft_roce = *host_fact(host, value, "soft%d", i);
        host_fact(host, value, "pci%d", i);
        char *function = strrchr(value, '.');
        if (function && !strchr(function, '/'))
            *function = '\0';
        nic->card = intern(value);
        if (job->status && nic->probed)
            exclude(nic, job);
    }
}

static void ask_gpus(struct command *command, const struct cluster *cluster, const struct nic *nic)
{
    (void)cluster;
    (void)nic;
    command_add(command, "nvidia-smi");
    command_add(command, "topo");
    command_add(command, "-mp");
}

static void take_gpus(const struct cluster *cluster, struct nic *first, const struct job *job)
{
    const struct options *options = cluster->options;
    struct host *host = first->host;
    int given = host == cluster->hosts ? options->client_gpu : options->server_gpu;

    if (!options->hosts_file && given != UNSET)
        return;
    place_on_gpus(job->output, host->nics, cluster->width);
    for (struct nic *nic = host->nics; nic < host->nics + cluster->width; nic++) {
        if (nic->probed && job->status) {
            exclude(nic, job);
        } else if (nic->probed && nic->gpu == UNSET) {
            verdict_fail(nic, CHECK_DEVICE,
                         "no GPU shares a PCIe switch with it; choose one with --client_cuda and "
                         "--server_cuda");
            nic->probed = false;
        }
    }
}

/* Of the NICs from index `first` up to `end`. */
static void ask_each(const struct cluster *cluster, int first, int end,
                     const struct question *question)
{
    struct job **jobs = allocate((size_t)(end - first) * sizeof(struct job *));

    for (int i = first; i < end; i += question->per_host ? cluster->width : 1) {
        const struct nic *nic = cluster_nic(cluster, i);
        struct command command = {0};
        if (!nic->probed && !question->per_host && question->take != take_report)
            continue;
        question->compose(&command, cluster, nic);
        jobs[i - first] = job_start(nic->host, &command);
        command_free(&command);
    }
    jobs_finish(jobs, end - first, PROBE_SECONDS);
    for (int i = first; i < end; i++) {
        struct nic *nic = cluster_nic(cluster, i);
        struct job *job = jobs[i - first];
        if (job && job->lost && !nic->host->failure && !stop_requested())
            nic->host->failure = text_of("%s", job->errors);
        if (stop_requested() || nic->host->failure)
            nic->probed = false;
        else if (job)
            question->take(cluster, nic, job);
        verdict_fail_if_unreachable(nic->host, cluster->width);
        job_free(job);
    }
    free(jobs);
}

bool probe_hosts(struct cluster *cluster)
{
    static const struct question questions[] = {
        {false, ask_report, take_report}, {false, ask_settings, take_settings},
        {false, ask_plan, take_plan},     {true, ask_facts, take_facts},
        {true, ask_gpus, take_gpus},
    };
    const struct options *options = cluster->options;
    bool gpus = options->cuda && (options->client_gpu == UNSET || options->server_gpu == UNSET);
    int count = cluster_nic_count(cluster), step = options->parallel * cluster->width;

    for (int first = 0; first < count && !stop_requested(); first += step) {
        progress_show("asking the hosts", (double)first / count, "");
        for (size_t i = 0; i < COUNT_OF(questions) - !gpus; i++)
            ask_each(cluster, first, first + step < count ? first + step : count, &questions[i]);
    }
    progress_clear();
    return misnamed;
}
