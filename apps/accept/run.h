/* One test on many links at once: the servers, then the clients, with the counters watched. */
#ifndef VERVE_ACCEPT_RUN_H
#define VERVE_ACCEPT_RUN_H

#include "job.h"

/* The most that a test takes beyond its duration. */
#define RUN_OVERHEAD_SECONDS 180

struct process {
    struct nic *nic;
    int core; /* or UNSET */
    struct command command;
    struct job *job;
    struct process *server; /* NULL for a server */
    double retry_at;        /* for a client that came too early; else 0 */
    double give_up_at;      /* for a client whose server has failed; else 0 */
    json_t *drops;          /* on its NIC, as from watch_take */
};

struct run {
    const struct options *options;
    struct process *processes; /* the servers first */
    struct process *clients;   /* one for each link, in order */
    int server_count, count;
};

/* Links with the same server NIC share one server. The caller then fills in each command. */
void run_create(struct run *run, const struct options *options, const struct batch *batch);

/* The TCP port of a server, or of a client's server. */
int run_port(const struct run *run, const struct process *process);

/* A client that prints `too_early` is started again, since its server may not be listening yet.
 * Returns false after Ctrl-C. */
bool run_execute(struct run *run, const char *name, const char *too_early);

/* Why a client has no result: its server's fault, if that failed by itself. The caller frees it. */
char *run_error(const struct process *client);

void run_destroy(struct run *run);

#endif
