/* The settings on which the two ends of a link must agree. */
#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "bench/fields.h"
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
    copy(value, field_text(nic->port, "link_layer"));
}

static void read_mtu(const struct nic *nic, char *value)
{
    snprintf(value, FACT_SIZE, "%.0f", field_number(nic->port, "mtu"));
}

static void read_version(const struct nic *nic, char *value)
{
    copy(value, field_text(nic->selected, "gid_type"));
}

static void read_family(const struct nic *nic, char *value)
{
    const char *gid = field_text(nic->selected, "gid");

    if (strchr(gid, '.'))
        copy(value, "IPv4");
    else
        copy(value, strncmp(gid, "fe80:", 5) == 0 ? "link-local IPv6" : "IPv6");
}

static bool tos_is_overridden(const struct nic *nic)
{
    const json_t *forced = json_object_get(nic->port, "forced_tclass");

    return json_is_integer(forced) && !json_equal(forced, json_object_get(nic->selected, "tos"));
}

static void read_tos(const struct nic *nic, char *value)
{
    snprintf(value, FACT_SIZE, tos_is_overridden(nic) ? "%.0f (forced to %.0f)" : "%.0f",
             field_number(nic->selected, "tos"), field_number(nic->port, "forced_tclass"));
}

static const json_t *find_step(const struct nic *nic, const char *setting)
{
    for (size_t i = 0; i < json_array_size(nic->steps); i++)
        if (strcmp(field_text(json_array_get(nic->steps, i), "setting"), setting) == 0)
            return json_array_get(nic->steps, i);
    return NULL;
}

static void read_pfc(const struct nic *nic, char *value)
{
    copy(value, field_text(find_step(nic, "pfc"), "current"));
}

static void read_trust(const struct nic *nic, char *value)
{
    copy(value, field_text(find_step(nic, "trust"), "current"));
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

void compare_ends(const struct link *link)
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

/* Two ends can agree and both be wrong. */
static void note_departures(const struct nic *nic)
{
    char pfc[FACT_SIZE], wanted[FACT_SIZE];

    if (tos_is_overridden(nic))
        verdict_note("the driver of %s %s forces TOS %.0f in place of the configured %.0f",
                     nic->host->name, nic->name, field_number(nic->port, "forced_tclass"),
                     field_number(nic->selected, "tos"));
    read_pfc(nic, pfc);
    copy(wanted, field_text(find_step(nic, "pfc"), "wanted"));
    if (pfc[0] && strcmp(field_text(find_step(nic, "pfc"), "status"), "differs") == 0)
        verdict_note("PFC on %s %s is %s, and its configuration wants %s; run verve-roce apply",
                     nic->host->name, nic->name, pfc, wanted);
}

void describe_nics(const struct rack *rack)
{
    json_t *nics = json_array();

    for (int i = 0; i < rack_nic_count(rack); i++) {
        const struct nic *nic = rack_nic(rack, i);
        char type[FACT_SIZE], gid[FACT_SIZE], pfc[FACT_SIZE];
        read_version(nic, type);
        copy(gid, field_text(nic->selected, "gid"));
        read_pfc(nic, pfc);
        verdict_print("%s %s: %g Gb/s, MTU %.0f, %s GID %.0f (%s), TOS %.0f, PFC %s\n",
                      nic->host->name, nic->name, field_number(nic->port, "speed_gbps"),
                      field_number(nic->port, "mtu"), type,
                      field_number(nic->selected, "gid_index"), gid,
                      field_number(nic->selected, "tos"), pfc[0] ? pfc : "unknown");
        json_array_append_new(
            nics, json_pack("{s:s,s:s,s:O,s:O?,s:s?}", "host", nic->host->name, "device", nic->name,
                            "selected", nic->selected, "speed_gbps",
                            json_object_get(nic->port, "speed_gbps"), "pfc", pfc[0] ? pfc : NULL));
    }
    verdict_attach("devices", nics);
    verdict_print("\n");
    for (int i = 0; i < rack_nic_count(rack); i++)
        note_departures(rack_nic(rack, i));
}
