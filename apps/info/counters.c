/* The counters that explain a slow port, from sysfs and from the interface's ethtool statistics. */
#include "base/sysfs.h"
#include "info/info.h"

#include <ctype.h>
#include <dirent.h>
#include <string.h>

#define MEMBER "lower_" /* how a bond's folder links to each member */

#define PARTS(...)                                                                                 \
    .parts = (const char *const[])                                                                 \
    {                                                                                              \
        __VA_ARGS__, NULL                                                                          \
    }

/* Drivers name their counters freely, so they are known by parts of words. The first kind wins. */
const struct counter_kind counter_kinds[] = {
    {"errors", "faults",
     "the link or the card is faulty; check the cable, the transceiver, its cooling and the slot",
     PARTS("crc", "fcs", "symbol_err", "link_down", "link_error", "link_integrity", "jabber",
           "fragments_phy", "undersize", "in_range_len", "align", "uncorrect", "port_rcv_errors",
           "remote_physical", "pci_signal_integrity", "module_high_temp", "module_bus_stuck",
           "module_bad_shorted", "module_unplug")},
    {"errors", "drops", "packets are lost; check the MTU of both ends, and PFC on the class in use",
     PARTS("discard", "drop", "out_of_", "oos", "seq_err", "timeout", "retrans", "duplicate",
           "implied_nak", "oversize", "overflow", "overrun", "rx_missed", "tx_errors_phy",
           "pause_storm_error")},
    /* Errors before FEC lose nothing, and a sound PAM4 link has them all the time. */
    {"signal", NULL, NULL, PARTS("err_lane", "corrected")},
    {"pause", NULL, "flow control holds traffic back; look for a slow receiver or a full link",
     PARTS("pause", "pfc", "xoff", "xon", "xmit_wait")},
    {"congestion", NULL, "a queue on the path is filling up",
     PARTS("cnp", "ecn", "cong", "marked", "slow_restart", "passed_thres", "stalled_rd_events",
           "stalled_wr_events")},
    {"errors", NULL, "requests fail or are sent again",
     PARTS("err", "retry", "retries", "nak", "missed")},
    {0},
};

/* These have nothing to do with RDMA, whatever else their names hold. */
static const char *const unwatched[] = {"deferred", "interrupt", "xdp", "xsk", "tls", NULL};

/* As in rx7_dropped, tx-7.busy and rx_queue_7_drops. Hosts differ in their number of queues. */
static bool is_per_queue(const char *name)
{
    if (strstr(name, "queue_") || *name == '[')
        return true;
    if (strncmp(name, "rx", 2) != 0 && strncmp(name, "tx", 2) != 0)
        return false;
    return isdigit((unsigned char)name[name[2] == '-' ? 3 : 2]);
}

static bool has_part(const char *name, const char *const parts[])
{
    while (*parts && !strcasestr(name, *parts))
        parts++;
    return *parts != NULL;
}

const struct counter_kind *counter_kind_of(const char *name)
{
    const char *slash = strchr(name, '/');
    name = slash ? slash + 1 : name;
    if (is_per_queue(name) || has_part(name, unwatched))
        return NULL;
    for (const struct counter_kind *kind = counter_kinds; kind->group; kind++)
        if (has_part(name, kind->parts))
            return kind;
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
        if (counter_kind_of(entry->d_name))
            add_counter(counters, source, entry->d_name,
                        sysfs_number(-1, "%s/%s", path.chars, entry->d_name));
    closedir(folder);
}

struct statistics {
    json_t *counters;
    const char *source;
};

static void add_statistic(const char *name, long long total, void *arg)
{
    const struct statistics *into = arg;
    if (counter_kind_of(name))
        add_counter(into->counters, into->source, name, total);
}

static bool has_rdma_device(const char *bond, const char *member)
{
    struct text path = {0};
    text_add(&path, "%s/" MEMBER "%s/device/infiniband", bond, member);
    DIR *folder = opendir(path.chars);
    if (!folder)
        return false;
    bool any = false;
    for (struct dirent *entry; (entry = readdir(folder));)
        any |= entry->d_name[0] != '.';
    closedir(folder);
    return any;
}

/* Under RoCE LAG one device sends on every member of a bond, and each has a cable of its own. */
static void read_other_members(json_t *counters, const struct surveyed_port *port, const char *base)
{
    struct text bond = {0};
    text_add(&bond, "%s/device/net/%s/master", port->path, base);
    DIR *folder =
        sysfs_number(-1, "%s/bonding/miimon", bond.chars) < 0 ? NULL : opendir(bond.chars);
    if (!folder)
        return;
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (strncmp(entry->d_name, MEMBER, strlen(MEMBER)) != 0)
            continue;
        const char *member = entry->d_name + strlen(MEMBER);
        if (strcmp(member, base) == 0 || has_rdma_device(bond.chars, member))
            continue;
        struct text source = {0};
        text_add(&source, "ethtool:%s", member);
        ethtool_each_statistic(member, add_statistic, &(struct statistics){counters, source.chars});
    }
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
    char base[IF_NAMESIZE];
    find_base_netdev(port, base);
    ethtool_each_statistic(base, add_statistic, &(struct statistics){counters, "ethtool"});
    read_other_members(counters, port, base);
    return counters;
}
