/* Why a port may be slow: its state, its card, its NUMA node and its counters. */
#include "base/sysfs.h"
#include "info/info.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>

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

static json_int_t change_of(const char *name, json_t *before, json_t *after)
{
    json_int_t total = json_integer_value(json_object_get(after, name));
    json_int_t start = json_integer_value(json_object_get(before, name));
    return total < start ? total : total - start; /* it was reset meanwhile */
}

/* Adds the counters of one kind to their group, and warns of the one that rose most. */
static void add_kind(json_t *health, json_t *checks, const struct counter_kind *kind,
                     json_t *before, json_t *after)
{
    json_t *counters = json_object_get(health, "counters");
    if (!json_object_get(counters, kind->group))
        json_object_set_new(counters, kind->group, json_object());
    json_t *risen = json_object();
    const char *fastest = NULL;
    json_int_t most = 0;
    for (void *at = json_object_iter(after); at; at = json_object_iter_next(after, at)) {
        const char *name = json_object_iter_key(at);
        if (counter_kind_of(name) != kind || !json_object_get(before, name))
            continue;
        json_int_t change = change_of(name, before, after);
        json_object_set_new(json_object_get(counters, kind->group), name, json_integer(change));
        if (change)
            json_object_set_new(risen, name, json_integer(change));
        if (change > most) {
            most = change;
            fastest = name;
        }
        if (is_saturated(name, json_integer_value(json_object_iter_value(at))))
            check_add(checks, kind->group, CHECK_WARNING,
                      "%s is stuck at its largest value; clear it with `perfquery -R`", name);
    }
    if (fastest && kind->meaning)
        check_add(checks, kind->group, CHECK_WARNING, "%s rose by %lld: %s", fastest, most,
                  kind->meaning);
    if (kind->field)
        json_object_set(health, kind->field, risen);
    json_decref(risen);
}

static void check_state(json_t *checks, const struct surveyed_port *port)
{
    if (port->error)
        check_add(checks, "state", CHECK_FAILED, "%s cannot be opened: %s", port->device,
                  strerror(port->error));
    else if (port->attr.state != IBV_PORT_ACTIVE)
        check_add(checks, "state", CHECK_FAILED, "%s:%u is %s; check the cable and %s",
                  port->device, port->number, port_state_name(port),
                  port->kind == PORT_INFINIBAND ? "the subnet manager"
                                                : "that its interface is up");
}

json_t *health_of_port(const struct surveyed_port *port, const struct machine *machine,
                       json_t *before, json_t *after)
{
    json_t *health = report_port(port);
    json_t *checks = json_array();
    check_state(checks, port);
    card_describe(health, checks, port, machine);
    add_numa(health, checks, port);
    json_object_set_new(health, "counters", json_object());
    for (const struct counter_kind *kind = counter_kinds; kind->group; kind++)
        add_kind(health, checks, kind, before, after);
    json_object_set_new(health, "checks", checks);
    return health;
}
