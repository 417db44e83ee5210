/* SVG through gnuplot. The file's name never enters the script, and other text only quoted. */
#ifndef VERVE_BENCH_PLOT_H
#define VERVE_BENCH_PLOT_H

#include <jansson.h>
#include <stdio.h>

#include "options.h"

/* These two return an exit status. */

/* Finds a missing gnuplot or an unwritable file before the run, not after it. */
int plot_check(const char *path);

/* The file is touched only once the picture exists. */
int plot_draw(const char *path, enum mode mode, const json_t *results,
              const struct histogram *latency);

void plot_write_script(FILE *script, enum mode mode, const json_t *results,
                       const struct histogram *latency);

#endif
