/* Results for a terminal of 80 columns. */
#ifndef VERVE_BENCH_TABLE_H
#define VERVE_BENCH_TABLE_H

#include <jansson.h>
#include <stdio.h>

#include "options.h"

void table_print_heading(FILE *out, enum mode mode, const json_t *result);
void table_print_row(FILE *out, enum mode mode, const json_t *result);

/* The flows of an incast, and the histogram of the last result. */
void table_print_ending(FILE *out, enum mode mode, const json_t *result,
                        const struct histogram *latency);

/* "UD on mlx5_3:1, GID 3 (10.0.0.1), MTU 4096, TOS 106, 2 MiB pages, core 2" */
void print_endpoint(FILE *out, const json_t *endpoint);

/* "8 calls in flight, 1 thread, 1 session, verified" */
void print_workload(FILE *out, enum mode mode, const json_t *result);

#endif
