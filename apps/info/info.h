/* verve-info builds each answer as JSON, and prints either that or a text made from it. */
#ifndef VERVE_APPS_INFO_INFO_H
#define VERVE_APPS_INFO_INFO_H

#include "config/settings.h"
#include "verbs/device/choose.h"

#include <jansson.h>
#include <stdio.h>

#define INFO_FORMAT_VERSION 1

/* What an endpoint would do with `settings` on the surveyed machine. */
struct outcome {
    const struct settings *settings;
    const struct survey *survey;
    unsigned allowed;           /* TRANSPORT_BITs */
    int error;                  /* of choose_nic */
    struct text reason;         /* for `error` */
    struct selection selection; /* all zero if no NIC is needed, or after an error */
};

/* report.c */

void outcome_decide(struct outcome *outcome, const struct settings *settings,
                    const struct survey *survey);

/* {ports, selected, error} */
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

/* counters.c */

/* {name: total} of the port's error, pause and congestion counters. */
json_t *counters_read(const struct surveyed_port *port);

/* "errors", "pause" or "congestion"; NULL for a counter that is not watched. */
const char *counter_group(const char *name);

/* health.c */

/* report_port(), with {pcie, local_cpus, counters, checks}. `before` and `after` come from
 * counters_read. */
json_t *health_of_port(const struct surveyed_port *port, json_t *before, json_t *after);

/* print.c */

void print_report(FILE *out, const json_t *report);
void print_keys(FILE *out, const json_t *answer);

/* One "port name value" line for each fact, sorted, so that two hosts can be compared by diff. */
void print_health(FILE *out, const json_t *health);

#endif
