/* Child processes full of client endpoints, and what both sides share. */
#ifndef VERVE_BENCH_SCALE_CROWD_H
#define VERVE_BENCH_SCALE_CROWD_H

#include <verve.h>

#include <sys/types.h>

#define ECHO 1
#define HOLD 2

/* Exits with verve_errmsg() if `error` is not 0. */
void check(int error);

double now_ns(void);

/* With no timeouts, since a thousand endpoints take turns on one core. */
verve_endpoint *open_patient(const char *receive_ring);

/* Serves ECHO and HOLD at a port of its own, which it writes to `address`. */
void serve(verve_endpoint *endpoint, char address[64]);

/* A child that opens `endpoints` with `sessions` each to `address`, and makes one call on each.
 * It then writes a byte to `report`, and sleeps until it is killed. */
pid_t crowd_start(const char *address, int endpoints, int sessions, int report);

/* A child that serves until it is killed. */
pid_t server_start(char address[64]);

void child_end(pid_t child);

#endif
