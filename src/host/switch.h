/* The switch settings that match the hosts' traffic classes. */
#ifndef VERVE_HOST_SWITCH_H
#define VERVE_HOST_SWITCH_H

#include "host/headroom.h"

#include <jansson.h>
#include <net/if.h>
#include <stdio.h>

/* The traffic classes below the two strict ones, less that of best-effort traffic. */
#define SWITCH_CLASS_MAX 5
#define SWITCH_PORT_MAX  512

#define ETS_BANDS  8
#define ETS_STRICT 2

/* ECN marking, in bytes of queue. */
#define RED_MIN     153600
#define RED_MAX     1572864
#define RED_LIMIT   2097152
#define RED_PERCENT 10

struct switch_class {
    unsigned dscp, priority;
    bool lossless;
    unsigned tc; /* the egress queue, and the ingress port buffer; set by switch_plan_finish */
};

struct switch_port {
    char name[IFNAMSIZ];
    uint32_t gbps;            /* 0: that of the plan's link */
    double cable_length;      /* metres; negative: that of the plan's link */
    struct headroom headroom; /* set by switch_plan_finish */
};

struct switch_plan {
    struct switch_link link;
    struct switch_class classes[SWITCH_CLASS_MAX];
    unsigned class_count;
    struct switch_class cnp;
    struct switch_port ports[SWITCH_PORT_MAX]; /* none: the script takes them as its arguments */
    size_t port_count;
    const char *devlink;  /* NULL: that of the first port */
    uint64_t buffer_size; /* bytes of shared buffer; 0: the script asks the switch */

    struct headroom headroom; /* set by switch_plan_finish */
};

/* Adding a class twice is harmless. */
int switch_plan_add(struct switch_plan *plan, unsigned dscp, unsigned priority, bool lossless);

int switch_plan_add_port(struct switch_plan *plan, const char *name, uint32_t gbps,
                         double cable_length);

/* The plan's link, with the port's own rate and length. */
struct switch_link switch_link_of(const struct switch_plan *plan, const struct switch_port *port);

/* Checks the plan, and fills in what follows from it. */
int switch_plan_finish(struct switch_plan *plan);

/* Whether any class is. */
bool switch_plan_lossless(const struct switch_plan *plan);

unsigned switch_tc_of(const struct switch_plan *plan, unsigned priority);

/* The ETS quantum of a traffic class that is not strict, in bytes. */
unsigned switch_quantum_of(const struct switch_plan *plan, unsigned tc);

/* NULL if memory fails. */
json_t *switch_plan_json(const struct switch_plan *plan);

/* Prints a shell script that makes the settings, or with `check` one that reads them back. */
void switch_script_print(FILE *out, const struct switch_plan *plan, bool check);

#endif
