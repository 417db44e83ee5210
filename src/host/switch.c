#include "host/switch.h"

#include "base/error.h"
#include "host/files.h"

#include <errno.h>
#include <net/if.h>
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

static int check_names(const struct switch_plan *plan)
{
    for (size_t i = 0; i < plan->port_count; i++) {
        const char *port = plan->ports[i];
        if (!is_word(port) || !is_plain_name(port) || strchr(port, ':') || strlen(port) >= IFNAMSIZ)
            return fail(-EINVAL, "'%s' is not an interface name, such as swp1", port);
    }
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
    if (check_classes(plan) || check_names(plan) || headroom_compute(&plan->link, &plan->headroom))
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

json_t *switch_plan_json(const struct switch_plan *plan)
{
    const struct headroom *headroom = &plan->headroom;
    return json_pack(
        "{si si sb so si si si si si si si si si si si}", "dscp", plan->classes[0].dscp, "priority",
        plan->classes[0].priority, "pfc", plan->classes[0].lossless, "classes", classes_json(plan),
        "cnp_dscp", plan->cnp.dscp, "cnp_priority", plan->cnp.priority, "cnp_traffic_class",
        plan->cnp.tc, "mtu", plan->link.mtu, "headroom_size", headroom->size, "xon_thresh",
        headroom->xon, "xoff_thresh", headroom->xoff, "port_buffer_size", headroom->buffer,
        "ecn_min_bytes", RED_MIN, "ecn_max_bytes", RED_MAX, "ecn_probability_percent", RED_PERCENT);
}
