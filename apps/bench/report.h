/* Prints each result as it comes, and at the end the histogram and the plot. */
#ifndef VERVE_BENCH_REPORT_H
#define VERVE_BENCH_REPORT_H

#include <jansson.h>
#include <stdio.h>

#include "options.h"

struct report {
    const struct options *options;
    json_t *results;          /* NULL until the first */
    struct histogram latency; /* of the last result */
};

/* Both return an exit status. */
int report_add(struct report *report, json_t *result);
int report_finish(struct report *report);

/* RFC 4180. A list is one cell of JSON, and null an empty one. */
void csv_print(FILE *out, json_t *result, bool with_header);

#endif
