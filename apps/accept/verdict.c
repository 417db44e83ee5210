#include "verdict.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/console.h"
#include "bench/stop.h"
#include "bench/units.h"

#define FORMAT_VERSION 1
#define LOGIN_TEST     "login"

static bool as_json;
static unsigned waived;
static size_t checks, failures;
static json_t *notes, *faults; /* as keys, so that each is told once */
static bool section_used;      /* the open array has an item */

void verdict_open(const struct options *options)
{
    as_json = options->args.json;
    waived = options->waived;
    notes = json_object();
    faults = json_object();
    if (as_json)
        printf("{\"format\": %d, \"seed\": %u, \"results\": [", FORMAT_VERSION, options->seed);
}

void verdict_section(const char *key)
{
    if (as_json)
        printf("], \"%s\": [", key);
    section_used = false;
}

void verdict_item(json_t *item)
{
    if (as_json) {
        char *text = json_dumps(item, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
        printf("%s%s", section_used ? ", " : "", text ? text : "null");
        free(text);
    }
    section_used = true;
    json_decref(item);
}

void verdict_print(const char *format, ...)
{
    va_list arguments;

    if (as_json)
        return;
    progress_clear();
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    fflush(stdout);
}

void verdict_note(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = text_of_list(format, arguments);
    va_end(arguments);
    const char *note = intern(text);
    if (!json_object_get(notes, note))
        verdict_print("note  %s\n", note);
    json_object_set_new(notes, note, json_true());
    free(text);
}

/* Takes `fields`, which are laid over the rest. */
static void add_result(const struct link *link, const char *test, bool pass, const char *error,
                       json_t *fields)
{
    const struct nic *client = link->client, *server = link->server;
    json_t *result =
        json_pack("{s:s,s:n,s:n,s:b,s:s?,s:s?,s:s,s:s,s:s?}", "test", test, "value", "threshold",
                  "pass", pass, "client", client ? client->host->name : NULL, "client_device",
                  client ? client->name : NULL, "server", server->host->name, "server_device",
                  server->name, "error", error);

    if (fields)
        json_object_update_new(result, fields);
    verdict_item(result);
    checks++;
    failures += !pass;
}

static void mark_link(struct link *link, const char *test, bool pass, double margin)
{
    link->failed |= !pass;
    if (margin < link->margin) {
        link->margin = margin;
        link->worst_test = test;
    }
}

static bool passes(const struct measurement *measurement)
{
    if (measurement->error)
        return false;
    if (measurement->bound == BOUND_AT_LEAST)
        return measurement->value >= measurement->threshold;
    return measurement->bound == BOUND_NONE || measurement->value <= measurement->threshold;
}

static void print_measurement(const struct link *link, const struct measurement *measurement)
{
    static const char *const signs[] = {[BOUND_AT_LEAST] = ">=", [BOUND_AT_MOST] = "<="};
    char size[UNITS_SIZE], value[UNITS_SIZE] = "-", bound[UNITS_SIZE] = "";
    bool counted =
        strcmp(measurement->unit, "calls/s") == 0 || strcmp(measurement->unit, "drops") == 0;

    if (!measurement->error)
        (counted ? format_count : format_figure)(value, measurement->value);
    if (measurement->bound != BOUND_NONE)
        snprintf(bound, sizeof(bound), "%s %g", signs[measurement->bound], measurement->threshold);
    verdict_print("%s  %-12s %-3s %7s %8s %-7s %-8s  ", passes(measurement) ? "pass" : "FAIL",
                  measurement->test, measurement->connection ? measurement->connection : "",
                  format_size(size, measurement->size), value, measurement->unit, bound);
    if (link->client)
        verdict_print("%s %s ", link->client->host->name, link->client->name);
    else
        verdict_print("all ");
    verdict_print("> %s %s\n", link->server->host->name, link->server->name);
    if (measurement->error)
        verdict_print("      %s\n", measurement->error);
}

static double margin_of(const struct measurement *measurement)
{
    if (measurement->error)
        return 0;
    if (measurement->bound == BOUND_AT_LEAST && measurement->threshold > 0)
        return measurement->value / measurement->threshold;
    if (measurement->bound == BOUND_AT_MOST && measurement->value > 0)
        return measurement->threshold / measurement->value;
    return INFINITY;
}

void verdict_add(struct link *link, const struct measurement *measurement)
{
    json_t *fields =
        json_pack("{s:o?,s:o?,s:s,s:s?,s:I}", "value",
                  measurement->error ? NULL : json_real(measurement->value), "threshold",
                  measurement->bound == BOUND_NONE ? NULL : json_real(measurement->threshold),
                  "unit", measurement->unit, "connection", measurement->connection, "size",
                  (json_int_t)measurement->size);

    if (measurement->more)
        json_object_update_new(fields, measurement->more);
    add_result(link, measurement->test, passes(measurement), measurement->error, fields);
    mark_link(link, measurement->test, passes(measurement), margin_of(measurement));
    print_measurement(link, measurement);
}

bool verdict_compare(struct link *link, const char *key, const char *title,
                     const char *client_value, const char *server_value)
{
    bool same = strcmp(client_value, server_value) == 0;
    char *error = same ? NULL
                       : text_of("%s mismatch: %s on %s %s, but %s on %s %s", title, client_value,
                                 link->client->host->name, link->client->name, server_value,
                                 link->server->host->name, link->server->name);

    add_result(link, key, same, error,
               json_pack("{s:s,s:s}", "value", client_value, "threshold", server_value));
    mark_link(link, key, same, same ? INFINITY : 0);
    if (error)
        verdict_print("FAIL  %s\n", error);
    free(error);
    return same;
}

void verdict_check(struct link *link, const char *test, const char *error)
{
    add_result(link, test, !error, error, NULL);
    mark_link(link, test, !error, error ? 0 : INFINITY);
    verdict_print("%s  %s: %s %s > %s %s\n", error ? "FAIL" : "pass", test,
                  link->client->host->name, link->client->name, link->server->host->name,
                  link->server->name);
    if (error)
        verdict_print("      %s\n", error);
}

void verdict_fail(struct nic *nic, enum check check, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *cause = text_of_list(format, arguments);
    va_end(arguments);
    char *text = text_of("%s %s: %s", nic->host->name, nic->name, cause);
    const char *error = intern(text);
    if (waived & BIT(check)) {
        verdict_note("%s is waived: %s", check_names[check], text);
    } else if (!json_object_get(faults, error)) {
        json_object_set_new(faults, error, json_true());
        add_result(&(struct link){.server = nic}, check_names[check], false, error, NULL);
        verdict_print("FAIL  %s: %s\n", check_names[check], error);
        nic->failed_check = nic->failed_check ? nic->failed_check : check_names[check];
    }
    free(text);
    free(cause);
}

void verdict_fail_if_unreachable(struct host *host, int width)
{
    if (!host->failure ||
        (host->nics->failed_check && strcmp(host->nics->failed_check, LOGIN_TEST) == 0))
        return;
    add_result(&(struct link){.server = host->nics}, LOGIN_TEST, false, host->failure,
               json_pack("{s:n}", "server_device"));
    verdict_print("FAIL  %s\n", host->failure);
    for (int i = 0; i < width; i++)
        host->nics[i].failed_check = LOGIN_TEST;
}

int verdict_close(void)
{
    bool interrupted = stop_requested(), pass = !interrupted && !failures;

    if (interrupted)
        verdict_print("\nINTERRUPTED after %zu checks, of which %zu failed\n", checks, failures);
    else if (failures)
        verdict_print("\nFAILED: %zu of %zu checks\n", failures, checks);
    else
        verdict_print("\nPASSED: all %zu checks\n", checks);

    verdict_section("notes");
    for (void *at = json_object_iter(notes); at; at = json_object_iter_next(notes, at))
        verdict_item(json_string(json_object_iter_key(at)));
    json_decref(notes);
    json_decref(faults);
    if (as_json)
        printf("], \"pass\": %s, \"interrupted\": %s}\n", pass ? "true" : "false",
               interrupted ? "true" : "false");
    return pass ? APP_OK : APP_FAILED;
}
