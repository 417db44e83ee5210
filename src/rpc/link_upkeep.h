/*
 * Follows an endpoint's NICs: tells the sessions of ports that go down or come up, replaces links
 * that have died, also with their device, and stops polling those that nothing uses.
 */
#ifndef VERVE_RPC_LINK_UPKEEP_H
#define VERVE_RPC_LINK_UPKEEP_H

#include "rpc/endpoint.h"

/* After links_open. */
void upkeep_start(struct verve_endpoint *endpoint);

/* No NIC posts a task after this. Harmless if it never started. */
void upkeep_stop(struct verve_endpoint *endpoint);

#endif
