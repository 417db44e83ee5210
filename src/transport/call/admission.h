/*
 * When a whole request reaches its handler, and whether. Quick handlers skip all this, and run as
 * their packets are read. Any other is timed, and its requests wait in a queue whenever they cannot
 * run at once. There peers take turns, and what cannot finish in time is refused.
 */
#ifndef VERVE_TRANSPORT_CALL_ADMISSION_H
#define VERVE_TRANSPORT_CALL_ADMISSION_H

#include "transport/call/request.h"

/* Runs, queues or refuses the request. Its data may be in the ring. */
void admission_take(struct verve_request *request);

/* Starts what the workers have room for, and runs inline handlers for a moment. */
void admission_serve(struct call_context *context);

/* Returns the ns that the handler is expected to take, for admission_on_worker_done. */
int64_t admission_on_worker_start(struct verve_request *request);
void admission_on_worker_done(struct verve_request *request, int64_t expected, int64_t took);

/* A waiting request has missed its deadline, or its caller has given up. Retires it. */
void admission_drop(struct verve_request *request, enum outcome outcome);

/* Refuses all that wait in the queue. */
void admission_refuse_all(struct request_queue *queue);

static inline bool admission_has_work(const struct server *server)
{
    return server->watch || server->inline_queue.runnable || server->worker_queue.runnable;
}

#endif
