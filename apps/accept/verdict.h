/* The findings of the run. They are printed as they come, or as one JSON object at the end. */
#ifndef VERVE_ACCEPT_VERDICT_H
#define VERVE_ACCEPT_VERDICT_H

#include "rack.h"

enum bound {
    BOUND_NONE,
    BOUND_AT_LEAST,
    BOUND_AT_MOST,
};

struct measurement {
    const char *test;
    const char *connection; /* or NULL */
    uint64_t size;
    const char *unit;
    double value;
    enum bound bound;
    double threshold;
    const char *error; /* why there is no value, or why it does not count; else NULL */
};

void verdict_open(bool json);

/* A line of the text report only. */
__attribute__((format(printf, 1, 2))) void verdict_print(const char *format, ...);

/* Something to know that neither passes nor fails. */
__attribute__((format(printf, 1, 2))) void verdict_note(const char *format, ...);

/* `link->client` is NULL where there are many clients. Returns the new
 * entry of "results", to which the caller may add. */
json_t *verdict_add(const struct link *link, const struct measurement *measurement);

/* A setting that must be the same at both ends. */
bool verdict_compare(const struct link *link, const char *key, const char *title,
                     const char *client_value, const char *server_value);

const json_t *verdict_results(void);

/* Takes `value`, and adds it to the JSON. */
void verdict_attach(const char *key, json_t *value);

/* Prints the last line or the JSON, and returns the exit status. */
int verdict_close(bool complete);

#endif
