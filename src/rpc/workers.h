/* Setting handlers, and running the slow ones on the endpoint's worker threads. */
#ifndef VERVE_RPC_WORKERS_H
#define VERVE_RPC_WORKERS_H

#include "rpc/endpoint.h"

/* For struct engine_hooks. */
void worker_start(verve_request *request);

/* Where this thread keeps verve_invoke's reply; NULL unless it is in a slow handler of `endpoint`.
 */
void **worker_reply_copy(const struct verve_endpoint *endpoint);

#endif
