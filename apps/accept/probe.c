/* What each host says about itself. Each question goes to all hosts at once. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/fields.h"
#include "bench/stop.h"
#include "job.h"
#include "placement.h"
#include "verdict.h"

#define PROBE_SECONDS 60

/* Its arguments are the devices. */
static const char facts_script[] =
    "echo; echo ssh $SSH_CONNECTION; "
    "read -r id </proc/sys/kernel/random/boot_id; echo machine $id; "
    "while read -r key value; do [ $key = Cpus_allowed_list: ] && echo allowed $value; "
    "done </proc/self/status; "
    "for file in /sys/devices/system/node/node*/cpulist /sys/devices/system/node/node*/distance; "
    "do read -r value <$file && echo ${file##*/node/} $value; done; "
    "i=0; for device; do link=\"/sys/class/infiniband/$device/device\"; "
    "[ -e \"$link\" ] && echo pci$i $(readlink \"$link\"); i=$((i + 1)); done; exit 0";

struct question {
    bool per_host; /* asked through its first NIC */
    void (*compose)(struct command *command, const struct rack *rack, const struct nic *nic);
    /* Returns an exit status. */
    int (*take)(const struct rack *rack, struct nic *nic, const struct job *job);
};

static int report_failure(const struct job *job)
{
    char *error_text = job_error(job);

    app_error(APP_FAILED, "%s", error_text);
    free(error_text);
    return job->status == APP_BAD_USAGE ? APP_BAD_USAGE : APP_FAILED;
}

bool is_roce(const struct nic *nic)
{
    return strcasecmp(field_text(nic->port, "link_layer"), "InfiniBand") != 0;
}

static void ask_report(struct command *command, const struct rack *rack, const struct nic *nic)
{
    command_for_verve(command, "verve-info", nic, rack->options);
}

static int take_report(const struct rack *rack, struct nic *nic, const struct job *job)
{
    (void)rack;
    nic->report = job_json(job);
    nic->selected = json_object_get(nic->report, "selected");

    const json_t *ports = json_object_get(nic->report, "ports");
    for (size_t i = 0; i < json_array_size(ports); i++)
        if (json_is_true(json_object_get(json_array_get(ports, i), "selected")))
            nic->port = json_array_get(ports, i);
    if (nic->port)
        return APP_OK;
    if (json_is_object(nic->selected))
        return app_error(APP_BAD_USAGE,
                         "the configuration of %s allows only UDP; try --set "
                         "transports=ib",
                         nic->host->name);
    return report_failure(job);
}

static void ask_settings(struct command *command, const struct rack *rack, const struct nic *nic)
{
    ask_report(command, rack, nic);
    command_add(command, "--dump-config");
}

static int take_settings(const struct rack *rack, struct nic *nic, const struct job *job)
{
    (void)rack;
    nic->settings = job_json(job);
    return nic->settings ? APP_OK : report_failure(job);
}

static void ask_plan(struct command *command, const struct rack *rack, const struct nic *nic)
{
    command_for_verve(command, "verve-roce", nic, rack->options);
    command_add(command, "plan");
}

/* The tests can run without it, and the comparison says what it lacks. */
static int take_plan(const struct rack *rack, struct nic *nic, const struct job *job)
{
    json_t *plan = job_json(job);

    (void)rack;
    nic->steps = json_incref(json_object_get(plan, "steps"));
    json_decref(plan);
    if (!nic->steps && is_roce(nic)) {
        char *error_text = job_error(job);
        verdict_note("%s", error_text);
        free(error_text);
    }
    return APP_OK;
}

static void ask_facts(struct command *command, const struct rack *rack, const struct nic *nic)
{
    command_add(command, "sh");
    command_add(command, "-c");
    command_add(command, "%s", facts_script);
    command_add(command, "sh");
    for (int i = 0; i < rack->width; i++)
        command_add(command, "%s", field_text(nic->host->nics[i].selected, "device"));
}

static int take_facts(const struct rack *rack, struct nic *nic, const struct job *job)
{
    struct host *host = nic->host;

    host->facts = job_output(job);
    for (int i = 0; i < rack->width; i++) {
        char *card = host->nics[i].card;
        host_fact(host, card, "pci%d", i);
        char *function = strrchr(card, '.');
        if (function && !strchr(function, '/'))
            *function = '\0';
    }
    return job->status ? report_failure(job) : APP_OK;
}

static void ask_gpus(struct command *command, const struct rack *rack, const struct nic *nic)
{
    (void)rack;
    (void)nic;
    command_add(command, "nvidia-smi");
    command_add(command, "topo");
    command_add(command, "-mp");
}

static int take_gpus(const struct rack *rack, struct nic *nic, const struct job *job)
{
    const struct options *options = rack->options;
    struct host *host = nic->host;
    int given = host == &rack->hosts[0] ? options->client_gpu : options->server_gpu;

    if (!options->hosts_file && given != UNSET)
        return APP_OK;
    if (job->status)
        return report_failure(job);

    char *matrix = job_output(job);
    int status = APP_OK;
    for (int i = 0; i < rack->width; i++) {
        host->nics[i].gpu = nearest_gpu(matrix, field_text(host->nics[i].selected, "device"));
        if (host->nics[i].gpu == UNSET)
            status = app_error(APP_FAILED,
                               "no GPU of %s shares a PCIe switch with %s; choose one "
                               "with --client_cuda and --server_cuda",
                               host->name, host->nics[i].name);
    }
    free(matrix);
    return status;
}

static int ask_everyone(struct rack *rack, const struct question *question)
{
    int count = rack_nic_count(rack), step = question->per_host ? rack->width : 1;
    struct job **jobs = allocate((size_t)count * sizeof(struct job *));
    const struct host *unreachable = NULL;
    int status = APP_OK;

    for (int i = 0; i < count; i += step) {
        struct command command = {0};
        question->compose(&command, rack, rack_nic(rack, i));
        jobs[i] = job_start(rack_nic(rack, i)->host, &command);
        command_free(&command);
    }
    jobs_finish(jobs, count, PROBE_SECONDS);
    for (int i = 0; i < count; i += step) {
        bool skip = stop_requested() || jobs[i]->host == unreachable;
        int outcome = skip ? APP_FAILED : question->take(rack, rack_nic(rack, i), jobs[i]);
        status = status == APP_OK ? outcome : status;
        unreachable = jobs[i]->connected ? NULL : jobs[i]->host;
        job_free(jobs[i]);
    }
    free(jobs);
    return status;
}

int rack_probe(struct rack *rack)
{
    static const struct question questions[] = {
        {false, ask_report, take_report},
        {false, ask_settings, take_settings},
        {false, ask_plan, take_plan},
        {true, ask_facts, take_facts},
    };
    const struct options *options = rack->options;
    int status = APP_OK;

    for (size_t i = 0; status == APP_OK && i < sizeof(questions) / sizeof(questions[0]); i++)
        status = ask_everyone(rack, &questions[i]);
    if (status == APP_OK && options->cuda &&
        (options->client_gpu == UNSET || options->server_gpu == UNSET))
        status = ask_everyone(rack, &(struct question){true, ask_gpus, take_gpus});
    return status;
}
