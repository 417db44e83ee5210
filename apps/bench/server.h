#ifndef VERVE_BENCH_SERVER_H
#define VERVE_BENCH_SERVER_H

#include <sys/types.h>

#include "options.h"

/* Both return an exit status. */

/* Prints where it listens, then serves until a signal asks it to stop. */
int serve(struct options *options);

/* Runs serve() on loopback in a child that dies with this process, and fills options->addresses.
 * Call it before any thread starts. `*child` stays 0 unless there is a child to stop. */
int own_server_start(struct options *options, pid_t *child);
int own_server_stop(pid_t child);

#endif
