/* Setting handlers, and running the slow ones on the endpoint's worker threads. */
#ifndef VERVE_RPC_WORKERS_H
#define VERVE_RPC_WORKERS_H

#include "rpc/endpoint.h"

/* For struct engine_hooks. */
void worker_start(verve_request *request);

/* Whether this thread is in one of its slow handlers. */
bool is_worker_of(const struct verve_endpoint *endpoint);

#endif
