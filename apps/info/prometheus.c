/* The answer of --health as Prometheus metrics. */
#include "common/metrics.h"
#include "info/info.h"

#include <string.h>

#define BYTES_PER_GBIT 1.25e8

static const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* `more` has up to three further labels, and ends with NULL. */
static void add_sample(const json_t *port, const char *const more[], double value)
{
    char number[24];
    snprintf(number, sizeof(number), "%lld", json_integer_value(json_object_get(port, "port")));
    const char *labels[11] = {"device", text_of(port, "device"), "port", number};
    for (size_t i = 0; more[i]; i += 2) {
        labels[4 + i] = more[i];
        labels[5 + i] = more[i + 1];
    }
    metrics_sample(labels, value);
}

static void add_gauges(const json_t *ports)
{
    static const struct {
        const char *name, *help;
        double scale;
        const char *path[3]; /* in a port's JSON */
    } gauges[] = {
        /* clang-format off */
        {"verve_port_speed_bytes", "The link's rate, in bytes a second.",
         BYTES_PER_GBIT, {"speed_gbps"}},
        {"verve_port_max_speed_bytes", "The card's top rate, in bytes a second.",
         BYTES_PER_GBIT, {"capable", "speed_gbps"}},
        {"verve_port_lanes", "The width of an InfiniBand link.", 1, {"width"}},
        {"verve_port_mtu_bytes", "The largest RDMA payload.", 1, {"mtu"}},
        {"verve_port_pcie_transfers_per_second", "The rate of each PCIe lane.",
         1e9, {"pcie", "current", "speed_gts"}},
        {"verve_port_pcie_max_transfers_per_second", "The card's top rate on each PCIe lane.",
         1e9, {"pcie", "capable", "speed_gts"}},
        {"verve_port_pcie_lanes", "The width of the PCIe link.", 1, {"pcie", "current", "width"}},
        {"verve_port_pcie_max_lanes", "The card's PCIe lanes.", 1, {"pcie", "capable", "width"}},
        /* clang-format on */
    };
    for (size_t gauge = 0; gauge < COUNT_OF(gauges); gauge++) {
        metrics_family(gauges[gauge].name, "gauge", gauges[gauge].help);
        for (size_t i = 0; i < json_array_size(ports); i++) {
            const json_t *value = json_array_get(ports, i);
            for (size_t depth = 0; depth < 3 && gauges[gauge].path[depth]; depth++)
                value = json_object_get(value, gauges[gauge].path[depth]);
            if (json_is_number(value))
                add_sample(json_array_get(ports, i), (const char *[]){NULL},
                           json_number_value(value) * gauges[gauge].scale);
        }
    }
}

static void add_counters(const json_t *port, json_t *totals)
{
    for (void *at = json_object_iter(totals); at; at = json_object_iter_next(totals, at)) {
        const char *name = json_object_iter_key(at);
        const struct counter_kind *kind = counter_kind_of(name);
        const char *label = kind->field ? kind->field : kind->group;
        add_sample(port, (const char *[]){"kind", label, "counter", name, NULL},
                   json_number_value(json_object_iter_value(at)));
    }
}

/* A check may warn several times, and a series must not repeat. */
static void add_warnings(const json_t *port)
{
    const json_t *checks = json_object_get(port, "checks");
    json_t *seen = json_object();
    for (size_t i = 0; i < json_array_size(checks); i++) {
        const char *name = text_of(json_array_get(checks, i), "check");
        if (!json_object_get(seen, name))
            add_sample(port, (const char *[]){"check", name, NULL}, 1);
        json_object_set_new(seen, name, json_true());
    }
    json_decref(seen);
}

void health_metrics(const json_t *health, const json_t *totals)
{
    const json_t *ports = json_object_get(health, "ports");
    size_t count = json_array_size(ports);
    metrics_family("verve_port_up", "gauge", "Whether the port is active and can be opened.");
    for (size_t i = 0; i < count; i++) {
        const json_t *port = json_array_get(ports, i);
        add_sample(port, (const char *[]){NULL},
                   strcmp(text_of(port, "state"), "active") == 0 && !text_of(port, "error"));
    }
    metrics_family("verve_port_info", "gauge", "The card behind the port.");
    for (size_t i = 0; i < count; i++) {
        const json_t *port = json_array_get(ports, i);
        add_sample(port,
                   (const char *[]){"netdev", text_of(port, "netdev"), "board_id",
                                    text_of(port, "board_id"), "firmware",
                                    text_of(port, "firmware"), NULL},
                   1);
    }
    add_gauges(ports);
    metrics_family("verve_port_events_total", "counter",
                   "The driver's counters, by their meaning.");
    for (size_t i = 0; i < count; i++)
        add_counters(json_array_get(ports, i), json_array_get(totals, i));
    metrics_family("verve_port_problem", "gauge", "Present for each check that warns or fails.");
    for (size_t i = 0; i < count; i++)
        add_warnings(json_array_get(ports, i));
}
