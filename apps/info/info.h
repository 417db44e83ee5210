/* verve-info builds each answer as JSON, and prints either that or a text made from it. */
#ifndef VERVE_APPS_INFO_INFO_H
#define VERVE_APPS_INFO_INFO_H

#include "config/settings.h"
#include "verbs/device/choose.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>

#define INFO_FORMAT_VERSION 1

/* What an endpoint would do with `settings` on the surveyed machine. */
struct outcome {
    const struct settings *settings;
    const struct survey *survey;
    unsigned allowed;             /* TRANSPORT_BITs */
    int error;                    /* of choose_rails */
    struct text reason;           /* for `error` */
    struct rail rails[RAILS_MAX]; /* without `rails`, the one NIC */
    int rail_count;               /* 0 if no NIC is needed, or after an error */
    struct rail first;            /* that is not down; all zero if there is none */
};

/* report.c */

void outcome_decide(struct outcome *outcome, const struct settings *settings,
                    const struct survey *survey);

/* {ports, selected, rails, error} */
json_t *report_outcome(const struct outcome *outcome);

/* {device, port, state, link_layer, speed_gbps, mtu, netdev, numa_node, ...} */
json_t *report_port(const struct surveyed_port *port);

/* JSON's null for an empty text, and for a negative number. */
json_t *text_or_null(const char *text);
json_t *number_or_null(long long number);

/* checks.c: each appends {check, status, message} to the array `checks`. */

enum check_status {
    CHECK_OK,
    CHECK_WARNING,
    CHECK_FAILED,
};

PRINTF_LIKE(4, 5)
void check_add(json_t *checks, const char *name, enum check_status status, const char *format, ...);
bool checks_failed(const json_t *checks);

void check_nic(json_t *checks, const struct outcome *outcome);
void check_memlock(json_t *checks, const struct outcome *outcome, size_t limit);
void check_hugepages(json_t *checks, const struct outcome *outcome);

/* `class_folder` is /sys/class/infiniband. */
void check_unlisted_devices(json_t *checks, const struct survey *survey, const char *class_folder);

/* ethtool.c */

struct link_rate {
    double gbps;
    int width; /* lanes; 0: unknown */
};

/* The port's own interface, not a VLAN or bond above it. Empty if it has none. */
void find_base_netdev(const struct surveyed_port *port, char netdev[IF_NAMESIZE]);

/* The fastest link mode that the card supports, on the fewest lanes. */
struct link_rate ethtool_top_rate(const struct surveyed_port *port);

void ethtool_each_statistic(const char *netdev,
                            void (*visit)(const char *name, long long total, void *arg), void *arg);

/* gpu.c */

struct gpus {
    json_t *paths;           /* of their folders in /sys/devices */
    const char *peer_memory; /* the module that lends their memory to OFED; empty: none */
    bool dma_buf;            /* their driver exports it */
};

/* `root` goes before /sys and /proc. */
void gpus_find(struct gpus *gpus, const char *root);
void gpus_free(struct gpus *gpus);
json_t *gpus_json(const struct gpus *gpus);

/* True, false, or null if the device cannot be opened. */
json_t *nic_takes_dma_buf(const struct surveyed_port *port);
void check_gpu_memory(json_t *checks, const struct gpus *gpus, const json_t *nic_dma_buf);

/* pcie.c */

/* {current, capable, acs_redirects} */
json_t *pcie_of_port(json_t *checks, const struct surveyed_port *port, double port_gbps,
                     const struct gpus *gpus);

/* card.c */

struct machine {
    const struct survey *survey;
    struct gpus gpus;
};

/* Adds {width, capable, board_id, pcie, dma_buf} to `json`, which is from report_port. */
void card_describe(json_t *json, json_t *checks, const struct surveyed_port *port,
                   const struct machine *machine);

/* The same for each port of a report_outcome, with the checks of the selected one; and {gpus}. */
void cards_describe(json_t *report, json_t *checks, const struct machine *machine);

/* counters.c */

struct counter_kind {
    const char *group;        /* in a port's counters; NULL ends counter_kinds */
    const char *field;        /* of the port, which lists those that rose; or NULL */
    const char *meaning;      /* of a rise; NULL: that is normal */
    const char *const *parts; /* of the counters' names */
};

extern const struct counter_kind counter_kinds[];

/* NULL for a counter that is not watched. */
const struct counter_kind *counter_kind_of(const char *name);

/* {name: total} of the port's watched counters. */
json_t *counters_read(const struct surveyed_port *port);

/* health.c */

/* report_port() and card_describe(), with {local_cpus, counters, faults, drops, checks}. `before`
 * and `after` come from counters_read. */
json_t *health_of_port(const struct surveyed_port *port, const struct machine *machine,
                       json_t *before, json_t *after);

/* prometheus.c */

/* Adds samples to common/metrics.h. `totals` has a counters_read for each of `health`'s ports. */
void health_metrics(const json_t *health, const json_t *totals);

/* self_test.c */

/* {host, transports, passed}. It changes `config`. `port` is the selected one, or NULL. What went
 * wrong is named in `failed`. */
json_t *self_test(verve_config *config, const struct surveyed_port *port, struct text *failed);

/* print.c */

void print_report(FILE *out, const json_t *report);
void print_keys(FILE *out, const json_t *answer);

/* One "port name value" line for each fact, sorted, so that two hosts can be compared by diff. */
void print_health(FILE *out, const json_t *health);

#endif
