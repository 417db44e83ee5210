#include "verdict.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc.h"
#include "bench/stop.h"
#include "bench/units.h"

#define FORMAT_VERSION 1

static bool as_json;
static json_t *report, *results, *notes;

void verdict_open(bool json)
{
    as_json = json;
    results = json_array();
    notes = json_array();
    report = json_pack("{s:i,s:b,s:b,s:o,s:o}", "format", FORMAT_VERSION, "pass", false,
                       "interrupted", false, "results", results, "notes", notes);
}

void verdict_print(const char *format, ...)
{
    va_list arguments;

    if (as_json)
        return;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    fflush(stdout);
}

void verdict_note(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    json_t *note = json_vsprintf(format, arguments);
    va_end(arguments);
    for (size_t i = 0; note && i < json_array_size(notes); i++) {
        if (json_equal(note, json_array_get(notes, i))) {
            json_decref(note);
            return;
        }
    }
    verdict_print("note  %s\n", note ? json_string_value(note) : "");
    json_array_append_new(notes, note);
}

static json_t *add_result(const struct link *link, const char *test, json_t *value,
                          json_t *threshold, bool pass)
{
    const struct nic *client = link->client, *server = link->server;
    json_t *result = json_pack(
        "{s:s,s:o,s:o,s:b,s:s?,s:s?,s:s,s:s}", "test", test, "value", value, "threshold", threshold,
        "pass", pass, "client", client ? client->host->name : NULL, "client_device",
        client ? client->name : NULL, "server", server->host->name, "server_device", server->name);

    json_array_append_new(results, result);
    return result;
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

json_t *verdict_add(const struct link *link, const struct measurement *measurement)
{
    json_t *result = add_result(
        link, measurement->test, measurement->error ? json_null() : json_real(measurement->value),
        measurement->bound == BOUND_NONE ? json_null() : json_real(measurement->threshold),
        passes(measurement));

    json_object_update_new(result,
                           json_pack("{s:s,s:s?,s:I,s:s?}", "unit", measurement->unit, "connection",
                                     measurement->connection, "size", (json_int_t)measurement->size,
                                     "error", measurement->error));
    print_measurement(link, measurement);
    return result;
}

bool verdict_compare(const struct link *link, const char *key, const char *title,
                     const char *client_value, const char *server_value)
{
    bool same = strcmp(client_value, server_value) == 0;
    json_t *result =
        add_result(link, key, json_string(client_value), json_string(server_value), same);
    char *error = same ? NULL
                       : text_of("%s mismatch: %s on %s %s, but %s on %s %s", title, client_value,
                                 link->client->host->name, link->client->name, server_value,
                                 link->server->host->name, link->server->name);

    json_object_set_new(result, "error", error ? json_string(error) : json_null());
    if (error)
        verdict_print("FAIL  %s\n", error);
    free(error);
    return same;
}

const json_t *verdict_results(void)
{
    return results;
}

void verdict_attach(const char *key, json_t *value)
{
    json_object_set_new(report, key, value);
}

int verdict_close(bool complete)
{
    size_t count = json_array_size(results), failed = 0;

    for (size_t i = 0; i < count; i++)
        failed += !json_is_true(json_object_get(json_array_get(results, i), "pass"));
    bool interrupted = stop_requested(), pass = complete && !interrupted && !failed;
    if (interrupted)
        verdict_print("\nINTERRUPTED after %zu checks, of which %zu failed\n", count, failed);
    else if (failed)
        verdict_print("\nFAILED: %zu of %zu checks\n", failed, count);
    else if (pass)
        verdict_print("\nPASSED: all %zu checks\n", count);

    verdict_attach("pass", json_boolean(pass));
    verdict_attach("interrupted", json_boolean(interrupted));
    if (as_json && json_dumpf(report, stdout, JSON_REAL_PRECISION(9)) == 0)
        putchar('\n');
    json_decref(report);
    return pass ? APP_OK : APP_FAILED;
}
