/* One test on many links at once: the servers, then the clients, with the counters watched. */
#ifndef VERVE_ACCEPT_RUN_H
#define VERVE_ACCEPT_RUN_H

#include "watch.h"

struct process {
    struct nic *nic;
    int core; /* or UNSET */
    struct command command;
    struct job *job;
    struct process *server; /* NULL for a server */
};

struct run {
    const struct options *options;
    struct process *processes; /* the servers first */
    struct process *clients;   /* one for each link, in order */
    int server_count, count;
    struct nic **nics;
    struct watch watch;
};

/* Links with the same server NIC share one server. The caller then fills in each command. */
void run_create(struct run *run, const struct options *options, const struct round *round);

/* The TCP port of a server, or of a client's server. */
int run_port(const struct run *run, const struct process *process);

/* A client that prints `too_early` is started again, since its server may not be listening yet.
 * Returns false after Ctrl-C. */
bool run_execute(struct run *run, const char *name, const char *too_early);

/* Why a client has no result: its server's fault, if that failed by itself. The caller frees it. */
char *run_error(const struct process *client);

void run_destroy(struct run *run);

#endif
