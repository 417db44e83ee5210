/* The pool command: calls to several servers through one handle, going on past any failure. */
#ifndef VERVE_BENCH_POOL_H
#define VERVE_BENCH_POOL_H

#include "options.h"

/* Returns an exit status. */
int run_pool(const struct options *options);

#endif
