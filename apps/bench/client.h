#ifndef VERVE_BENCH_CLIENT_H
#define VERVE_BENCH_CLIENT_H

#include "options.h"

/* Runs the benchmark against options->addresses, prints it, and returns an exit status. */
int run_client(struct options *options);

#endif
