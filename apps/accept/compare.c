/* The settings on which the two ends of a link must agree. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "checks.h"
#include "verdict.h"

/* Each writes "" if the host could not tell. */
typedef void reader(const struct nic *nic, char *value);

static void copy(char *value, const char *text)
{
    snprintf(value, FACT_SIZE, "%s", text);
    for (; *value; value++)
        *value = isprint((unsigned char)*value) ? *value : '?';
}

static void read_link_layer(const struct nic *nic, char *value)
{
    copy(value, nic->link_layer);
}

static void read_mtu(const struct nic *nic, char *value)
{
    snprintf(value, FACT_SIZE, "%d", nic->mtu);
}

static void read_version(const struct nic *nic, char *value)
{
    copy(value, nic->gid_type);
}

static void read_family(const struct nic *nic, char *value)
{
    const char *gid = nic->gid;

    if (strchr(gid, '.'))
        copy(value, "IPv4");
    else
        copy(value, strncmp(gid, "fe80:", 5) == 0 ? "link-local IPv6" : "IPv6");
}

static bool tos_is_overridden(const struct nic *nic)
{
    return nic->forced_tos != UNSET && nic->forced_tos != nic->tos;
}

static void read_tos(const struct nic *nic, char *value)
{
    snprintf(value, FACT_SIZE, tos_is_overridden(nic) ? "%d (forced to %d)" : "%d", nic->tos,
             nic->forced_tos);
}

static void read_pfc(const struct nic *nic, char *value)
{
    copy(value, nic->pfc);
}

static void read_trust(const struct nic *nic, char *value)
{
    copy(value, nic->trust);
}

static const struct {
    const char *key, *title;
    reader *read;
    bool roce_only;
} settings[] = {
    {"link_layer", "link layer", read_link_layer, false},
    {"mtu", "MTU", read_mtu, false},
    {"roce_version", "RoCE version", read_version, true},
    {"address_family", "address family", read_family, true},
    {"tos", "TOS", read_tos, true},
    {"pfc", "PFC priority", read_pfc, true},
    {"trust", "priority trust", read_trust, true},
};

#define SETTING_COUNT (sizeof(settings) / sizeof(settings[0]))

void compare_ends(struct link *link)
{
    char client[FACT_SIZE], server[FACT_SIZE];
    bool same = true;

    for (size_t i = 0; i < SETTING_COUNT; i++) {
        if (settings[i].roce_only && (!is_roce(link->client) || !is_roce(link->server)))
            continue;
        settings[i].read(link->client, client);
        settings[i].read(link->server, server);
        const struct nic *silent = client[0] ? link->server : link->client;
        if (client[0] && server[0])
            same &= verdict_compare(link, settings[i].key, settings[i].title, client, server);
        else
            verdict_note("%s is not compared: %s %s does not report it", settings[i].title,
                         silent->host->name, silent->name);
    }
    if (same)
        verdict_print("pass  settings agree: %s %s > %s %s\n", link->client->host->name,
                      link->client->name, link->server->host->name, link->server->name);
}

void describe_nics(const struct cluster *cluster)
{
    for (int i = 0; i < cluster_nic_count(cluster); i++) {
        const struct nic *nic = cluster_nic(cluster, i);
        if (!nic->probed)
            continue;
        verdict_print("%s %s: %g Gb/s, MTU %d, %s GID %d (%s), TOS %d, PFC %s\n", nic->host->name,
                      nic->name, nic->rates[RATE_SPEED], nic->mtu, nic->gid_type, nic->gid_index,
                      nic->gid, nic->tos, *nic->pfc ? nic->pfc : "unknown");
        if (tos_is_overridden(nic))
            verdict_note("the driver of %s %s forces TOS %d in place of the configured %d",
                         nic->host->name, nic->name, nic->forced_tos, nic->tos);
    }
}

void report_nics(const struct cluster *cluster)
{
    verdict_section("devices");
    for (int i = 0; i < cluster_nic_count(cluster); i++) {
        const struct nic *nic = cluster_nic(cluster, i);
        double speed = nic->rates[RATE_SPEED];
        if (nic->probed)
            verdict_item(json_pack("{s:s,s:s,s:o?,s:o?,s:s?}", "host", nic->host->name, "device",
                                   nic->name, "selected", json_loads(nic->selected, 0, NULL),
                                   "speed_gbps", speed > 0 ? json_real(speed) : NULL, "pfc",
                                   *nic->pfc ? nic->pfc : NULL));
    }
}
