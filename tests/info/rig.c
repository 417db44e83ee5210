#include "info/rig.h"

#include <linux/ethtool.h>
#include <linux/sockios.h>

#define MODE_WORDS 2

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap fixes the name. */

static const char statistics[][ETH_GSTRING_LEN] = {"rx_bytes", "rx3_dropped", "rx_prio3_pause",
                                                   "a_name_without_terminator_errors"};
static const __u64 totals[] = {1000, 2, 5000000000, 4};

static const char modes[34][ETH_GSTRING_LEN] = {
    "25000baseCR/Full",   "Autoneg", "400000baseLR8_ER8_FR8/Full", [32] = "400000baseCR4/Full",
    "800000baseCR8/Full",
};
static const uint32_t supported[MODE_WORDS] = {0x7, 0x1};

static void answer_link_settings(struct ethtool_link_settings *link)
{
    if (link->link_mode_masks_nwords == MODE_WORDS)
        memcpy(link->link_mode_masks, supported, sizeof(supported));
    else
        link->link_mode_masks_nwords = -MODE_WORDS;
}

int __wrap_ioctl(int fd, unsigned long command, struct ifreq *interface)
{
    if (fd < 0 || command != SIOCETHTOOL || strcmp(interface->ifr_name, ETHTOOL_NETDEV) != 0)
        return -1;
    struct ethtool_drvinfo *driver = (void *)interface->ifr_data;
    struct ethtool_gstrings *strings = (void *)driver;
    struct ethtool_stats *stats = (void *)driver;
    if (driver->cmd == ETHTOOL_GDRVINFO) {
        driver->n_stats = COUNT_OF(statistics);
    } else if (driver->cmd == ETHTOOL_GSTRINGS && strings->string_set == ETH_SS_STATS) {
        strings->len = COUNT_OF(statistics);
        memcpy(strings->data, statistics, sizeof(statistics));
    } else if (driver->cmd == ETHTOOL_GSTRINGS && strings->string_set == ETH_SS_LINK_MODES) {
        strings->len = COUNT_OF(modes);
        memcpy(strings->data, modes, sizeof(modes));
    } else if (driver->cmd == ETHTOOL_GSTATS) {
        stats->n_stats = COUNT_OF(totals);
        memcpy(stats->data, totals, sizeof(totals));
    } else if (driver->cmd == ETHTOOL_GLINKSETTINGS) {
        answer_link_settings((void *)driver);
    }
    return 0;
}

/* NOLINTEND(bugprone-reserved-identifier) */

void expect_json(const json_t *value, const char *wanted)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY | JSON_SORT_KEYS | JSON_COMPACT);
    cr_assert(text);
    for (char *quote; (quote = strchr(text, '"'));)
        *quote = '\'';
    bool absent = *wanted == '!';
    cr_expect_eq(!strstr(text, wanted + absent), absent, "wanted %s in: %s", wanted, text);
    free(text);
}

void expect_printed(void (*print)(FILE *, const json_t *), const json_t *answer, const char *wanted)
{
    char *text;
    size_t len;
    FILE *stream = open_memstream(&text, &len);
    print(stream, answer);
    fclose(stream);
    char *to = text;
    for (const char *from = text; *from; from++)
        if (from[0] != ' ' || from[1] != ' ')
            *to++ = *from;
    *to = '\0';
    bool absent = *wanted == '!';
    cr_expect_eq(!strstr(text, wanted + absent), absent, "wanted '%s' in:\n%s", wanted, text);
    free(text);
}
