/* The findings of the run. They are printed as they come, as text or as parts of one JSON object,
 * and are not kept: a large cluster has millions. */
#ifndef VERVE_ACCEPT_VERDICT_H
#define VERVE_ACCEPT_VERDICT_H

#include <jansson.h>

#include "cluster.h"

enum bound {
    BOUND_NONE,
    BOUND_AT_LEAST,
    BOUND_AT_MOST,
};

struct measurement {
    const char *test;       /* a string that lasts */
    const char *connection; /* or NULL */
    uint64_t size;
    const char *unit;
    double value;
    enum bound bound;
    double threshold;
    const char *error; /* why there is no value, or why it does not count; else NULL */
    json_t *more;      /* further fields of the result, which are taken; or NULL */
};

void verdict_open(const struct options *options);

/* A line of the text report only. */
__attribute__((format(printf, 1, 2))) void verdict_print(const char *format, ...);

/* Something to know that neither passes nor fails. */
__attribute__((format(printf, 1, 2))) void verdict_note(const char *format, ...);

/* The next five add to "results", and mark the link or NIC. */

/* `link->client` is NULL where there are many clients. */
void verdict_add(struct link *link, const struct measurement *measurement);

/* A setting that must be the same at both ends. */
bool verdict_compare(struct link *link, const char *key, const char *title,
                     const char *client_value, const char *server_value);

/* Something without a figure, which passes if `error` is NULL. */
void verdict_check(struct link *link, const char *test, const char *error);

/* A fault of the NIC itself. It is only a note if the user has waived the check. */
__attribute__((format(printf, 3, 4))) void verdict_fail(struct nic *nic, enum check check,
                                                        const char *format, ...);

/* Does nothing the second time. */
void verdict_fail_if_unreachable(struct host *host, int width);

/* Ends "results" or the last such array of the JSON, and starts another. */
void verdict_section(const char *key);
void verdict_item(json_t *item); /* takes it */

/* Prints the last line or the rest of the JSON, and returns the exit status. */
int verdict_close(void);

#endif
