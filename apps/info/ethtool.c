/* What a port's interface tells through ethtool: its statistics and its link modes. */
#include "base/sysfs.h"
#include "info/info.h"

#include <ctype.h>
#include <dirent.h>
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MODE_WORDS_MAX INT8_MAX /* of 32 bits, in each of the three masks */

void find_base_netdev(const struct surveyed_port *port, char netdev[IF_NAMESIZE])
{
    struct text path = {0};
    text_add(&path, "%s/device/net", port->path);
    snprintf(netdev, IF_NAMESIZE, "%s", port->gid_count ? port->gids[0].netdev : "");
    DIR *folder =
        sysfs_number(-1, "%s/%s/dev_port", path.chars, netdev) < 0 ? opendir(path.chars) : NULL;
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (sysfs_number(-1, "%s/%s/dev_port", path.chars, entry->d_name) + 1 == port->number)
            snprintf(netdev, IF_NAMESIZE, "%.15s", entry->d_name);
    closedir(folder);
}

static bool ask(const char *netdev, void *request)
{
    struct ifreq interface = {.ifr_data = request};
    snprintf(interface.ifr_name, sizeof(interface.ifr_name), "%s", netdev);
    int fd = *interface.ifr_name ? socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    if (fd < 0)
        return false;
    bool answered = ioctl(fd, SIOCETHTOOL, &interface) == 0;
    close(fd);
    return answered;
}

/* The kernel writes all that there are, so `room` must be enough. The caller frees the result. */
static struct ethtool_gstrings *read_names(const char *netdev, uint32_t set, size_t room)
{
    struct ethtool_gstrings *names = calloc(1, sizeof(*names) + room * ETH_GSTRING_LEN);
    if (!names)
        return NULL;
    *names = (struct ethtool_gstrings){.cmd = ETHTOOL_GSTRINGS, .string_set = set};
    if (ask(netdev, names))
        return names;
    free(names);
    return NULL;
}

static const char *name_at(const struct ethtool_gstrings *names, size_t index,
                           char name[ETH_GSTRING_LEN + 1])
{
    memcpy(name, &names->data[index * ETH_GSTRING_LEN], ETH_GSTRING_LEN);
    name[ETH_GSTRING_LEN] = '\0';
    return name;
}

void ethtool_each_statistic(const char *netdev,
                            void (*visit)(const char *name, long long total, void *arg), void *arg)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    if (!ask(netdev, &driver) || !driver.n_stats)
        return;
    size_t room = 2 * (size_t)driver.n_stats + 4096; /* adding queues meanwhile adds some */
    struct ethtool_gstrings *names = read_names(netdev, ETH_SS_STATS, room);
    struct ethtool_stats *values = calloc(1, sizeof(*values) + room * sizeof(values->data[0]));
    if (names && values) {
        values->cmd = ETHTOOL_GSTATS;
        bool read = ask(netdev, values) && names->len == values->n_stats;
        char name[ETH_GSTRING_LEN + 1];
        for (size_t i = 0; read && i < names->len; i++)
            visit(name_at(names, i, name), (long long)values->data[i], arg);
    }
    free(names);
    free(values);
}

/* From a name such as 400000baseCR4/Full or 25000baseSR/Full. Zero for Autoneg and the like. */
static struct link_rate rate_of_mode(const char *name)
{
    char *medium;
    long mbps = strtol(name, &medium, 10);
    long lanes = strtol(medium + strcspn(medium, "0123456789"), NULL, 10);
    return (struct link_rate){(double)mbps / 1000, mbps ? (int)MAX(lanes, 1) : 0};
}

struct link_rate ethtool_top_rate(const struct surveyed_port *port)
{
    union {
        struct ethtool_link_settings link;
        uint32_t room[sizeof(struct ethtool_link_settings) / 4 + 3 * (size_t)MODE_WORDS_MAX];
    } modes = {.link.cmd = ETHTOOL_GLINKSETTINGS};
    struct link_rate top = {0};
    char netdev[IF_NAMESIZE];
    find_base_netdev(port, netdev);

    /* The first answer gives only the size of the masks, negated. */
    if (!ask(netdev, &modes) || modes.link.link_mode_masks_nwords >= 0)
        return top;
    modes.link.link_mode_masks_nwords = (int8_t)-modes.link.link_mode_masks_nwords;
    size_t bits = 32 * (size_t)modes.link.link_mode_masks_nwords;
    struct ethtool_gstrings *names =
        ask(netdev, &modes) ? read_names(netdev, ETH_SS_LINK_MODES, bits) : NULL;
    const uint32_t *supported = &modes.room[sizeof(modes.link) / 4];
    for (size_t bit = 0; names && bit < MIN(names->len, bits); bit++) {
        char name[ETH_GSTRING_LEN + 1];
        struct link_rate rate = rate_of_mode(name_at(names, bit, name));
        bool better = rate.gbps > top.gbps || (rate.gbps == top.gbps && rate.width < top.width);
        if (better && (supported[bit / 32] >> bit % 32 & 1))
            top = rate;
    }
    free(names);
    return top;
}
