/* Where a test's processes run, and how they find each other. */
#ifndef VERVE_ACCEPT_PLACEMENT_H
#define VERVE_ACCEPT_PLACEMENT_H

#include "cluster.h"

/* Fills cores[i], or sets it to UNSET, for a process on each of `nics`, all running at once. The
 * NICs of one NUMA node share its cores in slices, and each gets the first of its slice. Core 0 is
 * left out where there are more than two. A node that is short borrows from the nearest. */
void place_on_cores(const struct options *options, struct nic *const *nics, int count, int *cores);

int queue_pairs_for(const struct cluster *cluster, const struct link *link);

/* Sets each NIC's `gpu` from the output of `nvidia-smi topo -mp`: one behind the same PCIe switch,
 * else behind the same chain of switches, else UNSET. NICs share one only if no other is left. */
void place_on_gpus(const char *matrix, struct nic *nics, int count);

/* The address or name at which the client reaches the server over TCP. Returns `address`. */
const char *server_address(const struct nic *client_nic, const struct nic *server_nic,
                           bool for_perftest, char address[FACT_SIZE]);

#endif
