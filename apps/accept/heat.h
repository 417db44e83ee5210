/* One test on many links at once: the servers, then the clients, with the counters watched. */
#ifndef VERVE_ACCEPT_HEAT_H
#define VERVE_ACCEPT_HEAT_H

#include "watch.h"

struct runner {
    struct nic *nic;
    int core; /* or UNSET */
    struct command command;
    struct job *job;
    struct runner *server; /* NULL for a server */
};

struct heat {
    const struct options *options;
    struct runner *runners; /* the servers first */
    struct runner *clients; /* one for each link, in order */
    int server_count, count;
    struct nic **nics;
    struct watch watch;
};

/* Links with the same server NIC share one server. The caller then fills in each command. */
void heat_create(struct heat *heat, const struct options *options, const struct round *round);

/* The TCP port of a server, or of a client's server. */
int heat_port(const struct heat *heat, const struct runner *runner);

/* A client that prints `too_early` is started again, since its server may not be listening yet.
 * Returns false after Ctrl-C. */
bool heat_run(struct heat *heat, const char *name, const char *too_early);

/* Why a client has no result: its server's fault, if that failed by itself. The caller frees it. */
char *heat_complaint(const struct runner *client);

void heat_destroy(struct heat *heat);

#endif
