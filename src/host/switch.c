#include "host/switch.h"

#include "base/error.h"
#include "host/files.h"
#include "verve.h"

#include <errno.h>
#include <string.h>

#define FIRST_STRICT_TC (ETS_BANDS - ETS_STRICT)
#define BUSY_QUANTUM    2048
#define IDLE_QUANTUM    256 /* bytes; some kernels raise a smaller one to this */

/* A port that trusts DSCP also rewrites it, to the highest one mapped to the packet's priority. */
static int check_apart(const struct switch_class *a, const struct switch_class *b, const char *cure)
{
    if (a->dscp != b->dscp && a->priority != b->priority)
        return 0;
    return fail(-EINVAL,
                "DSCP %u on priority %u clashes with DSCP %u on priority %u, as the switch needs "
                "one DSCP for each priority; %s",
                a->dscp, a->priority, b->dscp, b->priority, cure);
}

int switch_plan_add(struct switch_plan *plan, unsigned dscp, unsigned priority, bool lossless)
{
    struct switch_class added = {.dscp = dscp, .priority = priority, .lossless = lossless};
    for (unsigned i = 0; i < plan->class_count; i++) {
        struct switch_class *known = &plan->classes[i];
        if (known->dscp == dscp && known->priority == priority) {
            known->lossless |= lossless;
            return 0;
        }
        if (check_apart(&added, known, "change a profile's tos, or choose one with --profile"))
            return -EINVAL;
    }
    if (plan->class_count == SWITCH_CLASS_MAX)
        return fail(-EINVAL, "the switch has room for %d RoCE classes", SWITCH_CLASS_MAX);
    plan->classes[plan->class_count++] = added;
    return 0;
}

static int check_classes(const struct switch_plan *plan)
{
    static const struct switch_class best_effort = {0};
    if (check_apart(&plan->cnp, &best_effort, "change cnp_dscp or cnp_priority"))
        return -EINVAL;
    for (unsigned i = 0; i < plan->class_count; i++)
        if (check_apart(&plan->classes[i], &best_effort,
                        "that is for best-effort traffic, so use a tos such as 106 (DSCP 26)") ||
            check_apart(&plan->classes[i], &plan->cnp,
                        "that is for CNPs, so change tos or the cnp keys"))
            return -EINVAL;
    return 0;
}

static bool is_word(const char *text)
{
    for (const char *at = text; *at; at++)
        if (*at <= ' ' || *at > '~')
            return false;
    return *text && *text != '-';
}

int switch_plan_add_port(struct switch_plan *plan, const char *name, uint32_t gbps,
                         double cable_length)
{
    if (!is_word(name) || !is_plain_name(name) || strchr(name, ':') || strlen(name) >= IFNAMSIZ)
        return fail(-EINVAL, "'%s' is not an interface name, such as swp1", name);
    for (size_t i = 0; i < plan->port_count; i++)
        if (!strcmp(plan->ports[i].name, name))
            return fail(-EINVAL, "%s is named twice", name);
    if (plan->port_count == SWITCH_PORT_MAX)
        return fail(-EINVAL, "a script takes at most %d ports", SWITCH_PORT_MAX);
    struct switch_port *port = &plan->ports[plan->port_count++];
    *port = (struct switch_port){.gbps = gbps, .cable_length = cable_length};
    snprintf(port->name, sizeof(port->name), "%s", name);
    return 0;
}

struct switch_link switch_link_of(const struct switch_plan *plan, const struct switch_port *port)
{
    struct switch_link link = plan->link;
    if (port->gbps)
        link.gbps = port->gbps;
    if (port->cable_length >= 0)
        link.cable_length = port->cable_length;
    return link;
}

static int compute_headrooms(struct switch_plan *plan)
{
    if (headroom_compute(&plan->link, &plan->headroom))
        return -EINVAL;
    for (struct switch_port *port = plan->ports; port < plan->ports + plan->port_count; port++) {
        struct switch_link link = switch_link_of(plan, port);
        if (headroom_compute(&link, &port->headroom))
            return fail(-EINVAL, "%s: %s", port->name, verve_errmsg());
    }
    return 0;
}

static int check_devlink(const struct switch_plan *plan)
{
    if (plan->devlink && (!is_word(plan->devlink) || !strchr(plan->devlink, '/')))
        return fail(-EINVAL, "'%s' is not a devlink handle, such as pci/0000:03:00.0",
                    plan->devlink);
    return 0;
}

/* Priority n gets traffic class n, unless that would make data strict or CNPs not so. */
static void assign_traffic_classes(struct switch_plan *plan)
{
    unsigned taken = 1;
    for (unsigned i = 0; i < plan->class_count; i++)
        taken |= 1U << plan->classes[i].priority;
    for (unsigned i = 0; i < plan->class_count; i++) {
        unsigned tc = plan->classes[i].priority;
        if (tc >= FIRST_STRICT_TC)
            for (tc = FIRST_STRICT_TC - 1; taken & (1U << tc);)
                tc--;
        taken |= 1U << tc;
        plan->classes[i].tc = tc;
    }
    plan->cnp.tc = MAX(plan->cnp.priority, FIRST_STRICT_TC);
}

int switch_plan_finish(struct switch_plan *plan)
{
    if (check_classes(plan) || check_devlink(plan) || compute_headrooms(plan))
        return -EINVAL;
    assign_traffic_classes(plan);
    return 0;
}

bool switch_plan_lossless(const struct switch_plan *plan)
{
    for (unsigned i = 0; i < plan->class_count; i++)
        if (plan->classes[i].lossless)
            return true;
    return false;
}

unsigned switch_tc_of(const struct switch_plan *plan, unsigned priority)
{
    for (unsigned i = 0; i < plan->class_count; i++)
        if (plan->classes[i].priority == priority)
            return plan->classes[i].tc;
    return priority == plan->cnp.priority ? plan->cnp.tc : 0;
}

unsigned switch_quantum_of(const struct switch_plan *plan, unsigned tc)
{
    for (unsigned i = 0; i < plan->class_count; i++)
        if (plan->classes[i].tc == tc)
            return BUSY_QUANTUM;
    return tc ? IDLE_QUANTUM : BUSY_QUANTUM;
}

static json_t *classes_json(const struct switch_plan *plan)
{
    unsigned total = 0;
    for (unsigned tc = 0; tc < FIRST_STRICT_TC; tc++)
        total += switch_quantum_of(plan, tc);
    json_t *list = json_array();
    for (unsigned i = 0; i < plan->class_count; i++) {
        const struct switch_class *class = &plan->classes[i];
        if (json_array_append_new(list, json_pack("{si si si sb si}", "dscp", class->dscp,
                                                  "priority", class->priority, "traffic_class",
                                                  class->tc, "pfc", class->lossless,
                                                  "weight_percent", 100 * BUSY_QUANTUM / total))) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

static json_t *ports_json(const struct switch_plan *plan)
{
    json_t *list = json_array();
    for (size_t i = 0; i < plan->port_count; i++) {
        const struct switch_port *port = &plan->ports[i];
        struct switch_link link = switch_link_of(plan, port);
        json_t *entry =
            json_pack("{ss si sf si si si si}", "name", port->name, "linerate_gbps", link.gbps,
                      "cable_length_m", link.cable_length, "headroom_size", port->headroom.size,
                      "xon_thresh", port->headroom.xon, "xoff_thresh", port->headroom.xoff,
                      "port_buffer_size", port->headroom.buffer);
        if (json_array_append_new(list, entry)) {
            json_decref(list);
            return NULL;
        }
    }
    return list;
}

json_t *switch_plan_json(const struct switch_plan *plan)
{
    const struct headroom *headroom = &plan->headroom;
    return json_pack("{si si sb so si si si si si si si si si si si so}", "dscp",
                     plan->classes[0].dscp, "priority", plan->classes[0].priority, "pfc",
                     plan->classes[0].lossless, "classes", classes_json(plan), "cnp_dscp",
                     plan->cnp.dscp, "cnp_priority", plan->cnp.priority, "cnp_traffic_class",
                     plan->cnp.tc, "mtu", plan->link.mtu, "headroom_size", headroom->size,
                     "xon_thresh", headroom->xon, "xoff_thresh", headroom->xoff, "port_buffer_size",
                     headroom->buffer, "ecn_min_bytes", RED_MIN, "ecn_max_bytes", RED_MAX,
                     "ecn_probability_percent", RED_PERCENT, "ports", ports_json(plan));
}
