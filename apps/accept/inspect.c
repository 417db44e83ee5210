/* What is wrong with a NIC before any test: by its own account, or beside its peers. */
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/fields.h"
#include "checks.h"
#include "verdict.h"

/* verve-info's warnings about the card have the names of the checks. */
void inspect_card(struct nic *nic, const json_t *report, const json_t *port, bool socket_direct)
{
    const json_t *warnings = json_object_get(report, "checks"),
                 *pcie = json_object_get(port, "pcie");
    /* Half of a Socket Direct card carries less than the port by design. */
    bool half = socket_direct &&
                json_equal(json_object_get(pcie, "current"), json_object_get(pcie, "capable"));

    for (size_t i = 0; i < json_array_size(warnings); i++) {
        const json_t *warning = json_array_get(warnings, i);
        enum check check = check_named(field_text(warning, "check"));
        if (strcmp(field_text(warning, "status"), "ok") == 0 || (check == CHECK_PCIE && half))
            continue;
        if (check == CHECK_COUNT || check == CHECK_DEVICE)
            verdict_note("%s %s: %s", nic->host->name, nic->name, field_text(warning, "message"));
        else
            verdict_fail(nic, check, "%s", field_text(warning, "message"));
    }
    if (field_number(json_object_get(report, "gpus"), "count") > 0 &&
        json_is_null(json_object_get(pcie, "acs_redirects")))
        verdict_note("ACS is not checked on %s: only root can read it", nic->host->name);
}

/* Two ends can agree and both be wrong. */
void inspect_plan(struct nic *nic, const json_t *steps)
{
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const json_t *step = json_array_get(steps, i);
        const char *setting = field_text(step, "setting"), *status = field_text(step, "status");
        bool failed = strcmp(status, "failed") == 0;
        /* NCCL's index follows from all of a host's devices, and this plan is of one. */
        if (strcmp(setting, "nccl_gid_index") == 0)
            continue;
        if (strcmp(status, "differs") == 0)
            verdict_fail(nic, CHECK_PLAN,
                         "%s is %s, and its configuration wants %s; run verve-roce apply", setting,
                         field_text(step, "current"), field_text(step, "wanted"));
        else if (failed && strstr(field_text(step, "note"), "run as root"))
            verdict_note("%s is not checked on %s: only root can read it", setting,
                         nic->host->name);
        else if (failed)
            verdict_fail(nic, CHECK_PLAN, "%s: %s", setting, field_text(step, "note"));
    }
}

static const struct {
    enum check check;
    const char *title, *unit;
} rates[RATE_COUNT] = {
    [RATE_SPEED] = {CHECK_SPEED, "the link runs at", "Gb/s"},
    [RATE_LANES] = {CHECK_SPEED, "the link has", "lanes"},
    [RATE_PCIE_SPEED] = {CHECK_PCIE, "PCIe runs at", "GT/s"},
    [RATE_PCIE_LANES] = {CHECK_PCIE, "PCIe has", "lanes"},
};

/* Peers have the same place in their hosts' lists. Other models reach one speed by other means. */
static char *peer_group(const struct nic *nic, enum rate rate)
{
    return text_of("%d %s", nic_position(nic), rate == RATE_SPEED ? "" : nic->model);
}

static void compare_rates(const struct cluster *cluster, enum rate rate)
{
    json_t *best = json_object(); /* {group: the index of a NIC} */

    for (int judging = 0; judging < 2; judging++) {
        for (int i = 0; i < cluster_nic_count(cluster); i++) {
            struct nic *nic = cluster_nic(cluster, i);
            if (!nic->probed || nic->rates[rate] <= 0)
                continue;
            char *group = peer_group(nic, rate);
            const json_t *index = json_object_get(best, group);
            const struct nic *peer = cluster_nic(cluster, (int)json_integer_value(index));
            if (!index || nic->rates[rate] > peer->rates[rate])
                json_object_set_new(best, group, json_integer(i));
            else if (judging && nic->rates[rate] < peer->rates[rate])
                verdict_fail(nic, rates[rate].check, "%s %g %s, against %g on %s %s",
                             rates[rate].title, nic->rates[rate], rates[rate].unit,
                             peer->rates[rate], peer->host->name, peer->name);
            free(group);
        }
    }
    json_decref(best);
}

/* Of {version: count}: the most common, and of those the newest. */
static const char *usual_version(json_t *counts)
{
    const char *usual = "";

    for (void *at = json_object_iter(counts); at; at = json_object_iter_next(counts, at)) {
        const char *version = json_object_iter_key(at);
        double lead = field_number(counts, version) - field_number(counts, usual);
        if (lead > 0 || (lead == 0 && strverscmp(version, usual) > 0))
            usual = version;
    }
    return usual;
}

static void compare_firmware(const struct cluster *cluster)
{
    json_t *models = json_object(); /* {model: {version: count}} */

    for (int i = 0; i < cluster_nic_count(cluster); i++) {
        const struct nic *nic = cluster_nic(cluster, i);
        if (!nic->probed || !*nic->model || !*nic->firmware)
            continue;
        if (!json_object_get(models, nic->model))
            json_object_set_new(models, nic->model, json_object());
        json_t *counts = json_object_get(models, nic->model);
        json_object_set_new(counts, nic->firmware,
                            json_real(field_number(counts, nic->firmware) + 1));
    }
    for (int i = 0; i < cluster_nic_count(cluster); i++) {
        struct nic *nic = cluster_nic(cluster, i);
        json_t *counts = nic->probed && *nic->firmware ? json_object_get(models, nic->model) : NULL;
        const char *usual = usual_version(counts);
        if (counts && strcmp(nic->firmware, usual) != 0)
            verdict_fail(nic, CHECK_FIRMWARE, "it has %s, against %s on %.0f of the model %s",
                         nic->firmware, usual, field_number(counts, usual), nic->model);
    }
    json_decref(models);
}

void inspect_peers(const struct cluster *cluster)
{
    for (enum rate rate = 0; rate < RATE_COUNT; rate++)
        compare_rates(cluster, rate);
    compare_firmware(cluster);
}
