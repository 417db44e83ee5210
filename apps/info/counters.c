/* The counters that explain a slow port, from sysfs and from the interface's ethtool statistics. */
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

/* Drivers name their counters freely, so they are known by parts of words. The first row wins. */
static const struct {
    const char *group;
    const char *parts[16];
} groups[] = {
    {NULL, {"deferred", "interrupt", "xdp", "xsk", "tls"}},
    {"pause", {"pause", "pfc", "xoff", "xon", "xmit_wait"}},
    {"congestion", {"cnp", "ecn", "cong", "marked", "slow_restart", "outbound_pci_stalled"}},
    {"errors",
     {"err", "discard", "drop", "timeout", "retrans", "retry", "retries", "out_of_", "oos", "nak",
      "duplicate", "crc", "link_down", "missed"}},
};

/* As in rx7_dropped, tx-7.busy and rx_queue_7_drops. Hosts differ in their number of queues. */
static bool is_per_queue(const char *name)
{
    if (strstr(name, "queue_") || *name == '[')
        return true;
    if (strncmp(name, "rx", 2) != 0 && strncmp(name, "tx", 2) != 0)
        return false;
    return isdigit((unsigned char)name[name[2] == '-' ? 3 : 2]);
}

const char *counter_group(const char *name)
{
    const char *slash = strchr(name, '/');
    name = slash ? slash + 1 : name;
    if (is_per_queue(name))
        return NULL;
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        for (const char *const *part = groups[i].parts; *part; part++)
            if (strcasestr(name, *part))
                return groups[i].group;
    return NULL;
}

static void add_counter(json_t *counters, const char *source, const char *name, long long total)
{
    struct text key = {0};
    text_add(&key, "%s/%s", source, name);
    if (total >= 0)
        json_object_set_new(counters, key.chars, json_integer(total));
}

/* A read may be a firmware command, so only the watched files are read. */
static void read_folder(json_t *counters, const char *parent, const char *source)
{
    struct text path = {0};
    text_add(&path, "%s/%s", parent, source);
    DIR *folder = opendir(path.chars);
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (counter_group(entry->d_name))
            add_counter(counters, source, entry->d_name,
                        sysfs_number(-1, "%s/%s", path.chars, entry->d_name));
    closedir(folder);
}

static bool ask_ethtool(int fd, const char *netdev, void *request)
{
    struct ifreq interface = {.ifr_data = request};
    snprintf(interface.ifr_name, sizeof(interface.ifr_name), "%.15s", netdev);
    return ioctl(fd, SIOCETHTOOL, &interface) == 0;
}

static void read_statistics(json_t *counters, int fd, const char *netdev)
{
    struct ethtool_drvinfo driver = {.cmd = ETHTOOL_GDRVINFO};
    if (!ask_ethtool(fd, netdev, &driver) || !driver.n_stats)
        return;
    /* The kernel writes as many as there are by then, and adding queues adds some. */
    size_t room = 2 * (size_t)driver.n_stats + 4096;
    struct ethtool_gstrings *names = calloc(1, sizeof(*names) + room * ETH_GSTRING_LEN);
    struct ethtool_stats *values = calloc(1, sizeof(*values) + room * sizeof(values->data[0]));
    if (names && values) {
        *names = (struct ethtool_gstrings){.cmd = ETHTOOL_GSTRINGS, .string_set = ETH_SS_STATS};
        values->cmd = ETHTOOL_GSTATS;
        bool read = ask_ethtool(fd, netdev, names) && ask_ethtool(fd, netdev, values) &&
                    names->len == values->n_stats;
        for (size_t i = 0; read && i < names->len; i++) {
            char name[ETH_GSTRING_LEN + 1] = {0};
            memcpy(name, &names->data[i * ETH_GSTRING_LEN], ETH_GSTRING_LEN);
            if (counter_group(name))
                add_counter(counters, "ethtool", name, (long long)values->data[i]);
        }
    }
    free(names);
    free(values);
}

/* The statistics are on the port's own interface, not on a VLAN or bond above it. */
static void find_base_netdev(const struct surveyed_port *port, char netdev[SYSFS_LINE_SIZE])
{
    struct text path = {0};
    text_add(&path, "%s/device/net", port->path);
    snprintf(netdev, SYSFS_LINE_SIZE, "%s", port->gid_count ? port->gids[0].netdev : "");
    DIR *folder =
        sysfs_number(-1, "%s/%s/dev_port", path.chars, netdev) < 0 ? opendir(path.chars) : NULL;
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));)
        if (sysfs_number(-1, "%s/%s/dev_port", path.chars, entry->d_name) + 1 == port->number)
            snprintf(netdev, SYSFS_LINE_SIZE, "%.15s", entry->d_name);
    closedir(folder);
}

json_t *counters_read(const struct surveyed_port *port)
{
    json_t *counters = json_object();
    struct text folder = {0};
    text_add(&folder, "%s/ports/%u", port->path, port->number);
    read_folder(counters, folder.chars, "counters");
    read_folder(counters, folder.chars, "hw_counters");
    read_folder(counters, port->path, "hw_counters");

    char netdev[SYSFS_LINE_SIZE];
    find_base_netdev(port, netdev);
    int fd = *netdev ? socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0) : -1;
    if (fd >= 0) {
        read_statistics(counters, fd, netdev);
        close(fd);
    }
    return counters;
}
