#include "watch.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/fields.h"
#include "bench/stop.h"
#include "verdict.h"

#define START_SECONDS 60
#define WATCHING      "watching the counters"

/* verve-info watches for a time that is fixed beforehand, so it gets the test's duration plus this
 * for starting and ending. It grows to what the hosts turn out to need. */
static double margin_seconds = 2;

/* Of the error counters, these mean that a packet was lost: here, or on its way here. */
static bool counts_drops(const char *name)
{
    static const char *const parts[] = {
        "discard", "drop",    "out_of_buffer", "out_of_seq", "oos",
        "seq_err", "timeout", "retrans",       "duplicate",  "implied_nak",
    };

    for (size_t i = 0; i < sizeof(parts) / sizeof(parts[0]); i++)
        if (strcasestr(name, parts[i]))
            return true;
    return false;
}

void watch_start(struct watch *watch, const struct options *options, struct nic *const *nics,
                 int count)
{
    *watch = (struct watch){
        .nics = nics,
        .jobs = allocate((size_t)count * sizeof(struct job *)),
        .count = count,
        .began = seconds_now(),
        .seconds = options->seconds + margin_seconds,
    };
    for (int i = 0; i < count; i++) {
        struct command command = {0};
        command_for_verve(&command, "verve-info", nics[i], options);
        command_add(&command, "--health");
        command_add(&command, "--duration=%.1f", watch->seconds);
        watch->jobs[i] = job_start(nics[i]->host, &command);
        command_free(&command);
    }
    for (int i = 0; i < count; i++)
        while (watch->jobs[i]->pid && !job_has_said(watch->jobs[i], WATCHING) &&
               seconds_now() < watch->began + START_SECONDS && !stop_requested())
            jobs_poll();
}

static void add_group(struct watch *watch, struct nic *nic, const char *group, json_t *changes)
{
    json_t *sums = json_object_get(nic->counters, group);

    if (!sums) {
        sums = json_object();
        json_object_set_new(nic->counters, group, sums);
    }
    for (void *at = json_object_iter(changes); at; at = json_object_iter_next(changes, at)) {
        const char *name = json_object_iter_key(at);
        json_int_t change = json_integer_value(json_object_iter_value(at));
        json_object_set_new(sums, name,
                            json_integer(json_integer_value(json_object_get(sums, name)) + change));
        if (change > 0 && strcmp(group, "errors") == 0 && counts_drops(name)) {
            char *key = text_of("%s %s %s", nic->host->name, nic->name, name);
            json_object_set_new(watch->drops, key, json_integer(change));
            free(key);
        }
    }
}

/* The counters are reported apart; the rest is about the host, such as a narrow PCIe link. */
static void pass_on_warnings(const struct nic *nic, const json_t *port, const json_t *groups)
{
    const json_t *checks = json_object_get(port, "checks");

    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        if (!json_object_get(groups, field_text(check, "check")))
            verdict_note("%s %s: %s", nic->host->name, nic->name, field_text(check, "message"));
    }
}

static bool take_health(struct watch *watch, struct nic *nic, const struct job *job)
{
    json_t *health = job_json(job);
    const json_t *port = json_array_get(json_object_get(health, "ports"), 0);
    json_t *groups = json_object_get(port, "counters");
    bool taken = groups;

    if (!nic->counters && taken)
        nic->counters = json_object();
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at))
        add_group(watch, nic, json_object_iter_key(at), json_object_iter_value(at));
    pass_on_warnings(nic, port, groups);
    json_decref(health);
    if (!taken && !stop_requested()) {
        char *error_text = job_error(job);
        verdict_note("no counters: %s", error_text);
        free(error_text);
    }
    return taken;
}

void watch_mark_end(struct watch *watch)
{
    double overrun = seconds_now() - watch->began - watch->seconds;

    for (int i = 0; i < watch->count; i++)
        watch->outlasted |= watch->jobs[i]->pid == 0 && watch->jobs[i]->status == 0;
    if (watch->outlasted)
        margin_seconds += fmin(fmax(overrun, 0) + 1, 4 * margin_seconds);
}

void watch_finish(struct watch *watch)
{
    watch->whole = !watch->outlasted;
    watch->drops = json_object();
    jobs_finish(watch->jobs, watch->count, watch->seconds + START_SECONDS);
    for (int i = 0; i < watch->count; i++) {
        watch->whole &= take_health(watch, watch->nics[i], watch->jobs[i]);
        job_free(watch->jobs[i]);
    }
    free(watch->jobs);
}

static void print_changes(const struct nic *nic)
{
    json_t *groups = nic->counters;
    bool quiet = true;

    for (void *group = json_object_iter(groups); group;
         group = json_object_iter_next(groups, group)) {
        json_t *sums = json_object_iter_value(group);
        for (void *at = json_object_iter(sums); at; at = json_object_iter_next(sums, at)) {
            json_int_t change = json_integer_value(json_object_iter_value(at));
            if (change)
                verdict_print("  %s %s  %-10s  %s +%lld\n", nic->host->name, nic->name,
                              json_object_iter_key(group), json_object_iter_key(at), change);
            quiet &= !change;
        }
    }
    if (quiet)
        verdict_print("  %s %s  no change\n", nic->host->name, nic->name);
}

void report_counters(const struct rack *rack)
{
    json_t *all = json_array();

    for (int i = 0; i < rack_nic_count(rack); i++) {
        const struct nic *nic = rack_nic(rack, i);
        if (!nic->counters)
            continue;
        if (json_array_size(all) == 0)
            verdict_print("\nPause, congestion and error counters during the tests\n");
        print_changes(nic);
        json_array_append_new(all, json_pack("{s:s,s:s,s:O}", "host", nic->host->name, "device",
                                             nic->name, "changes", nic->counters));
    }
    verdict_attach("counters", all);
}
