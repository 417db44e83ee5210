#include "counters.h"

#include <stdlib.h>

#include "alloc.h"
#include "verdict.h"

#define ABSENT (-1)

/* Every counter that a NIC has reported. A NIC's own array is in this order. */
static struct counter {
    const char *group, *name;
    bool fault;
} * known;
static int known_count;
static json_t *indexes; /* by name */

static int index_of(const char *group, const char *name)
{
    const json_t *index = json_object_get(indexes, name);

    if (index)
        return (int)json_integer_value(index);
    if (!indexes)
        indexes = json_object();
    json_object_set_new(indexes, name, json_integer(known_count));
    known = reallocate(known, (size_t)(known_count + 1) * sizeof(*known));
    known[known_count] = (struct counter){intern(group), intern(name), false};
    return known_count++;
}

static void add_change(struct nic *nic, int index, long long change)
{
    if (index >= nic->counter_count) {
        nic->counters = reallocate(nic->counters, (size_t)known_count * sizeof(*nic->counters));
        while (nic->counter_count < known_count)
            nic->counters[nic->counter_count++] = ABSENT;
    }
    if (nic->counters[index] == ABSENT)
        nic->counters[index] = 0;
    if (change > 0 && __builtin_add_overflow(nic->counters[index], change, &nic->counters[index]))
        nic->counters[index] = INT64_MAX;
}

void counters_add(struct nic *nic, const json_t *port)
{
    json_t *groups = json_object_get(port, "counters");

    for (void *group = json_object_iter(groups); group;
         group = json_object_iter_next(groups, group)) {
        json_t *changes = json_object_iter_value(group);
        for (void *at = json_object_iter(changes); at; at = json_object_iter_next(changes, at)) {
            const char *name = json_object_iter_key(at);
            int index = index_of(json_object_iter_key(group), name);
            add_change(nic, index, json_integer_value(json_object_iter_value(at)));
            known[index].fault |= json_object_get(json_object_get(port, "faults"), name) != NULL;
        }
    }
}

void judge_faults(const struct cluster *cluster)
{
    for (int i = 0; i < cluster_nic_count(cluster); i++) {
        struct nic *nic = cluster_nic(cluster, i);
        char *faults = NULL;
        for (int index = 0; index < nic->counter_count; index++)
            if (known[index].fault && nic->counters[index] > 0)
                text_append(&faults, ", ", "%s +%lld", known[index].name, nic->counters[index]);
        if (faults)
            verdict_fail(nic, CHECK_FAULTS, "port %d counted %s during the tests", nic->port,
                         faults);
        free(faults);
    }
}

/* Returns {group: {name: change}}. */
static json_t *print_changes(const struct nic *nic)
{
    json_t *groups = json_object();
    bool quiet = true;

    for (int index = 0; index < nic->counter_count; index++) {
        const struct counter *counter = &known[index];
        long long change = nic->counters[index];
        if (change == ABSENT)
            continue;
        if (!json_object_get(groups, counter->group))
            json_object_set_new(groups, counter->group, json_object());
        json_object_set_new(json_object_get(groups, counter->group), counter->name,
                            json_integer(change));
        if (change)
            verdict_print("  %s %s  %-10s  %s +%lld\n", nic->host->name, nic->name, counter->group,
                          counter->name, change);
        quiet &= !change;
    }
    if (quiet)
        verdict_print("  %s %s  no change\n", nic->host->name, nic->name);
    return groups;
}

void report_counters(const struct cluster *cluster)
{
    verdict_section("counters");
    if (known_count)
        verdict_print("\nPause, congestion and error counters during the tests\n");
    for (int i = 0; i < cluster_nic_count(cluster); i++) {
        const struct nic *nic = cluster_nic(cluster, i);
        if (nic->counters)
            verdict_item(json_pack("{s:s,s:s,s:o}", "host", nic->host->name, "device", nic->name,
                                   "changes", print_changes(nic)));
    }
}
