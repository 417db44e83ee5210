/* Why a port may be slow: its link, its PCIe slot, its NUMA node and its counters. */
#include "base/sysfs.h"
#include "info/info.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

struct pcie_link {
    double speed;    /* GT/s on each lane; 0: unknown */
    long long width; /* lanes; 0: unknown */
};

/* `which` is "current" or "max". A virtual function has no link of its own. */
static struct pcie_link read_pcie(const struct surveyed_port *port, const char *which)
{
    static const char *const functions[] = {"device/physfn", "device"};
    for (size_t i = 0; i < COUNT_OF(functions); i++) {
        char speed[SYSFS_LINE_SIZE];
        sysfs_line(speed, "%s/%s/%s_link_speed", port->path, functions[i], which);
        struct pcie_link link = {
            .speed = strtod(speed, NULL),
            .width = sysfs_number(0, "%s/%s/%s_link_width", port->path, functions[i], which),
        };
        if (link.speed > 0 && link.width > 0)
            return link;
    }
    return (struct pcie_link){0};
}

/* After line coding, before packet overhead. */
static double pcie_gbps(struct pcie_link link)
{
    return link.speed * (double)link.width * (link.speed < 8 ? 0.8 : 128.0 / 130);
}

static json_t *pcie_json(struct pcie_link link)
{
    return link.width ? json_pack("{sf sI}", "speed_gts", link.speed, "width", link.width)
                      : json_null();
}

static void add_pcie(json_t *health, json_t *checks, const struct surveyed_port *port)
{
    struct pcie_link now = read_pcie(port, "current");
    struct pcie_link best = read_pcie(port, "max");
    json_object_set_new(
        health, "pcie",
        json_pack("{so so}", "current", pcie_json(now), "capable", pcie_json(best)));
    if (!now.width)
        return;
    if (now.width < best.width || now.speed < best.speed)
        check_add(
            checks, "pcie", CHECK_WARNING,
            "the link runs at %g GT/s x%lld, and the card can do %g GT/s x%lld; reseat it, or "
            "move it to a better slot",
            now.speed, now.width, best.speed, best.width);
    double port_gbps = json_number_value(json_object_get(health, "speed_gbps"));
    if (pcie_gbps(now) < port_gbps)
        check_add(checks, "pcie", CHECK_WARNING,
                  "PCIe carries at most %.0f Gb/s, less than the port's %g Gb/s", pcie_gbps(now),
                  port_gbps);
}

/* `list` is as in "0-7,16-23". True also when that cannot be known. */
static bool may_run_on_any(const char *list)
{
    cpu_set_t listed;
    cpu_set_t allowed;
    if (!cpu_list_parse(list, &listed) || sched_getaffinity(0, sizeof(allowed), &allowed))
        return true;
    CPU_AND(&listed, &listed, &allowed);
    return CPU_COUNT(&listed) > 0;
}

static void add_numa(json_t *health, json_t *checks, const struct surveyed_port *port)
{
    char cpus[SYSFS_LINE_SIZE];
    sysfs_line(cpus, "%s/device/local_cpulist", port->path);
    json_object_set_new(health, "local_cpus", text_or_null(cpus));
    if (port->numa_node >= 0 && !may_run_on_any(cpus))
        check_add(checks, "numa", CHECK_WARNING,
                  "this process may run on none of the card's CPUs (%s); start the service with "
                  "`numactl --cpunodebind=%d`, or widen its cpuset",
                  cpus, port->numa_node);
}

/* InfiniBand's error counters are narrow, and stop at their largest value. */
static bool is_saturated(const char *name, json_int_t total)
{
    return strncmp(name, "counters/", strlen("counters/")) == 0 &&
           (total == UINT16_MAX || total == UINT32_MAX ||
            (total == UINT8_MAX && strstr(name, "/link_")));
}

static void add_group(json_t *counters, json_t *checks, const char *group, const char *meaning,
                      json_t *before, json_t *after)
{
    json_t *changes = json_object();
    const char *fastest = NULL;
    json_int_t most = 0;
    const char *name;
    json_t *value;
    json_object_foreach(after, name, value)
    {
        if (strcmp(counter_group(name), group) != 0 || !json_object_get(before, name))
            continue;
        json_int_t total = json_integer_value(value);
        json_int_t start = json_integer_value(json_object_get(before, name));
        json_int_t change = total < start ? total : total - start; /* it was reset meanwhile */
        json_object_set_new(changes, name, json_integer(change));
        if (change > most) {
            most = change;
            fastest = name;
        }
        if (is_saturated(name, total))
            check_add(checks, group, CHECK_WARNING,
                      "%s is stuck at its largest value; clear it with `perfquery -R`", name);
    }
    if (fastest)
        check_add(checks, group, CHECK_WARNING, "%s rose by %lld: %s", fastest, most, meaning);
    json_object_set_new(counters, group, changes);
}

json_t *health_of_port(const struct surveyed_port *port, json_t *before, json_t *after)
{
    json_t *health = report_port(port);
    json_t *checks = json_array();
    add_pcie(health, checks, port);
    add_numa(health, checks, port);

    json_t *counters = json_object();
    add_group(counters, checks, "errors",
              "packets are lost or damaged; check the cable, the MTU, and PFC on the class in use",
              before, after);
    add_group(counters, checks, "pause",
              "flow control holds traffic back; look for a slow receiver or a full link", before,
              after);
    add_group(counters, checks, "congestion", "a queue on the path is filling up", before, after);
    json_object_set_new(health, "counters", counters);
    json_object_set_new(health, "checks", checks);
    return health;
}
