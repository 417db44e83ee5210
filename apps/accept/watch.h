/* A port's counters while a test runs, from `verve-info --health` on its host. */
#ifndef VERVE_ACCEPT_WATCH_H
#define VERVE_ACCEPT_WATCH_H

#include "job.h"

/* The job is ready once the counters have been read, and watches until it is stopped. */
struct job *watch_start(const struct options *options, const struct nic *nic);

/* Adds the changes to the NIC's counters. Returns {counter: change} of the drops, which the caller
 * releases; or NULL if the port was not watched until the job was stopped. */
json_t *watch_take(struct nic *nic, const struct job *job);

#endif
