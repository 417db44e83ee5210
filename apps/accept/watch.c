#include "watch.h"

#include <stdlib.h>
#include <string.h>

#include "bench/fields.h"
#include "bench/stop.h"
#include "counters.h"
#include "verdict.h"

#define LONGEST_WATCH_SECONDS 86400

struct job *watch_start(const struct options *options, const struct nic *nic)
{
    struct command command = {.ready = "watching the counters"};

    command_for_verve(&command, "verve-info", nic, options);
    command_add(&command, "--health");
    command_add(&command, "--duration=%d", LONGEST_WATCH_SECONDS);
    struct job *job = job_start(nic->host, &command);
    command_free(&command);
    return job;
}

/* The counters are reported apart, and the card was judged before the tests. */
static void pass_on_checks(struct nic *nic, const json_t *port)
{
    const json_t *checks = json_object_get(port, "checks");

    for (size_t i = 0; i < json_array_size(checks); i++) {
        const json_t *check = json_array_get(checks, i);
        const char *name = field_text(check, "check"), *message = field_text(check, "message");
        if (strcmp(field_text(check, "status"), "failed") == 0)
            verdict_fail(nic, CHECK_FAULTS, "%s", message);
        else if (check_named(name) == CHECK_COUNT &&
                 !json_object_get(json_object_get(port, "counters"), name))
            verdict_note("%s %s: %s", nic->host->name, nic->name, message);
    }
}

json_t *watch_take(struct nic *nic, const struct job *job)
{
    json_t *health = job_json(job);
    const json_t *port = json_array_get(json_object_get(health, "ports"), 0);
    json_t *drops = json_incref(json_object_get(port, "drops"));

    counters_add(nic, port);
    pass_on_checks(nic, port);
    if (!stop_requested() && !job->lost && (!drops || !job->stopped)) {
        char *error = port ? NULL : job_error(job);
        verdict_fail(nic, CHECK_FAULTS, "its counters were not watched for a whole test: %s",
                     error   ? error
                     : drops ? "verve-info ended early"
                             : "verve-info is of another version");
        free(error);
    }
    if (!job->stopped) {
        json_decref(drops);
        drops = NULL;
    }
    json_decref(health);
    return drops;
}
