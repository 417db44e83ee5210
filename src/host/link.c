/* Settings that any Ethernet driver may have: MTU, global pause, trust and PFC. */
#include "base/error.h"
#include "host/dcb.h"
#include "host/kernel.h"
#include "host/setting.h"

#include <errno.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int ask(const char *netdev, unsigned long request, struct ifreq *interface)
{
    snprintf(interface->ifr_name, sizeof(interface->ifr_name), "%s", netdev);
    return kernel_ioctl(request, interface);
}

static int read_mtu(const struct setting *setting, const char *netdev, char *value)
{
    struct ifreq interface = {0};
    if (ask(netdev, SIOCGIFMTU, &interface))
        return fail_errno("cannot read the %s of %s", setting->name, netdev);
    value_set(value, "%d", interface.ifr_mtu);
    return 0;
}

static int write_mtu(const struct setting *setting, const char *netdev, const char *value)
{
    unsigned long mtu;
    if (value_to_number(value, &mtu))
        return -EINVAL;
    struct ifreq interface = {.ifr_mtu = (int)mtu};
    if (ask(netdev, SIOCSIFMTU, &interface))
        return fail_errno("%s refused %s %lu (`ip -d link` shows its limits)", netdev,
                          setting->name, mtu);
    return 0;
}

const struct setting setting_mtu = {
    .name = "mtu",
    .scope = SCOPE_LINK,
    .read = read_mtu,
    .write = write_mtu,
    .inherited = true,
    .disruption = "restarts the queues, and with some drivers bounces the link",
};

/* Indexed by rx + 2 * tx. */
static const char *const pause_values[] = {"off", "rx", "tx", "on"};

static int ask_pause(const char *netdev, uint32_t command, struct ethtool_pauseparam *pause)
{
    struct ifreq interface = {.ifr_data = (void *)pause};
    pause->cmd = command;
    if (!ask(netdev, SIOCETHTOOL, &interface))
        return 0;
    if (errno == EOPNOTSUPP)
        return fail(-EOPNOTSUPP, "%s has no control over global pause", netdev);
    return fail_errno("the global pause request for %s failed", netdev);
}

static int read_pause(const struct setting *setting, const char *netdev, char *value)
{
    (void)setting;
    struct ethtool_pauseparam pause = {0};
    int error = ask_pause(netdev, ETHTOOL_GPAUSEPARAM, &pause);
    if (!error)
        value_set(value, "%s", pause_values[!!pause.rx_pause + 2 * !!pause.tx_pause]);
    return error;
}

/* Autonegotiation stays as it is: mlx5 refuses it on, and other drivers refuse any change. */
static int write_pause(const struct setting *setting, const char *netdev, const char *value)
{
    struct ethtool_pauseparam pause = {0};
    for (unsigned i = 0; i < COUNT_OF(pause_values); i++) {
        if (strcmp(pause_values[i], value) != 0)
            continue;
        int error = ask_pause(netdev, ETHTOOL_GPAUSEPARAM, &pause);
        pause.rx_pause = i % 2;
        pause.tx_pause = i / 2;
        return error ? error : ask_pause(netdev, ETHTOOL_SPAUSEPARAM, &pause);
    }
    return fail(-EINVAL, "'%s' is not a value of %s", value, setting->name);
}

const struct setting setting_pause = {
    .name = "global_pause",
    .scope = SCOPE_LINK,
    .read = read_pause,
    .write = write_pause,
    .exclusive = true,
    .disruption = "bounces the link with some drivers",
};

static uint8_t usual_priorities(unsigned long dscp)
{
    return 1U << (dscp >> 3);
}

/* "pcp" for an empty map. Otherwise "dscp", then what is unusual: "dscp 0-7:off 59:5". */
static void format_map(char *value, const struct dscp_map *map)
{
    static const struct dscp_map empty;
    bool trusted = memcmp(map, &empty, sizeof(empty)) != 0;
    value_set(value, trusted ? "dscp" : "pcp");
    for (unsigned dscp = 0; trusted && dscp < DSCP_COUNT; dscp++) {
        unsigned first = dscp;
        uint8_t priorities = map->priorities[dscp];
        if (priorities == usual_priorities(dscp))
            continue;
        while (dscp + 1 < DSCP_COUNT && map->priorities[dscp + 1] == priorities)
            dscp++;
        char *end = value + strlen(value);
        end += snprintf(end, 8, first == dscp ? " %u:" : " %u-%u:", first, dscp);
        value_set_priorities(end, priorities);
    }
}

/* Lays entries such as "0-7:off 59:5" over `map`. */
static int overlay_map(struct dscp_map *map, const char *entries)
{
    for (const char *at = entries; *(at += strspn(at, " ")); at += strcspn(at, " ")) {
        char *end;
        char list[2 * PRIORITY_COUNT + 1] = "";
        uint8_t priorities;
        unsigned long first = strtoul(at, &end, 10);
        unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        if (*end == ':')
            snprintf(list, sizeof(list), "%.*s", (int)strcspn(end + 1, " "), end + 1);
        if (first > last || last >= DSCP_COUNT || value_to_priorities(list, &priorities))
            return fail(-EINVAL, "'%s' is not a DSCP map", entries);
        memset(&map->priorities[first], priorities, last - first + 1);
    }
    return 0;
}

static int parse_map(const char *value, struct dscp_map *map)
{
    *map = (struct dscp_map){0};
    if (!strcmp(value, "pcp"))
        return 0;
    if (strncmp(value, "dscp", strlen("dscp")) != 0)
        return fail(-EINVAL, "'%s' is neither pcp nor dscp", value);
    for (unsigned dscp = 0; dscp < DSCP_COUNT; dscp++)
        map->priorities[dscp] = usual_priorities(dscp);
    return overlay_map(map, value + strlen("dscp"));
}

static int read_trust(const struct setting *setting, const char *netdev, char *value)
{
    (void)setting;
    struct dscp_map map;
    int error = dcb_get_dscp_map(netdev, &map);
    if (!error)
        format_map(value, &map);
    return error;
}

static int write_trust(const struct setting *setting, const char *netdev, const char *value)
{
    (void)setting;
    struct dscp_map map;
    return parse_map(value, &map) ? -EINVAL : dcb_set_dscp_map(netdev, &map);
}

/* The request is the entries that RoCE needs. Other entries stay, and the gaps are filled, because
 * mlx5 leaves a DSCP that once had an entry on priority 0. */
static void merge_trust(char *wanted, const char *request, bool first)
{
    (void)first;
    struct dscp_map map;
    parse_map(wanted, &map);
    for (unsigned dscp = 0; dscp < DSCP_COUNT; dscp++)
        if (!map.priorities[dscp])
            map.priorities[dscp] = usual_priorities(dscp);
    overlay_map(&map, request);
    format_map(wanted, &map);
}

const struct setting setting_trust = {
    .name = "trust",
    .scope = SCOPE_LINK,
    .read = read_trust,
    .write = write_trust,
    .merge = merge_trust,
    .disruption = "may restart the queues",
};

static int read_pfc(const struct setting *setting, const char *netdev, char *value)
{
    (void)setting;
    uint8_t priorities;
    int error = dcb_get_pfc(netdev, &priorities);
    if (!error)
        value_set_priorities(value, priorities);
    return error;
}

static int write_pfc(const struct setting *setting, const char *netdev, const char *value)
{
    (void)setting;
    uint8_t priorities;
    return value_to_priorities(value, &priorities) ? -EINVAL : dcb_set_pfc(netdev, priorities);
}

/* Exactly the priorities that some profile asks for. */
static void merge_pfc(char *wanted, const char *request, bool first)
{
    uint8_t before = 0;
    uint8_t asked;
    if (!first)
        value_to_priorities(wanted, &before);
    value_to_priorities(request, &asked);
    value_set_priorities(wanted, before | asked);
}

const struct setting setting_pfc = {
    .name = "pfc",
    .scope = SCOPE_LINK,
    .read = read_pfc,
    .write = write_pfc,
    .merge = merge_pfc,
    .exclusive = true,
    .disruption = "bounces the link",
};
