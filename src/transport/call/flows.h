/*
 * Deficit round robin over waiting requests. A flow is one peer's requests for one method, in
 * order, and each flow gets the same handler time.
 */
#ifndef VERVE_TRANSPORT_CALL_FLOWS_H
#define VERVE_TRANSPORT_CALL_FLOWS_H

#include "transport/call/request.h"

/* Exists while it has requests. */
struct flow {
    struct list turn;    /* in queue->flows */
    struct list of_peer; /* in share->flows */
    struct list requests;
    struct request_queue *queue;
    struct peer_share *share;
    int64_t used; /* ns of its present turn */
    uint32_t count;
    uint16_t method;
};

/* The request's flow in `queue`, or NULL. */
struct flow *flow_find(const struct verve_request *request, const struct request_queue *queue);

/* False if out of memory. */
bool flow_append(struct verve_request *request, struct request_queue *queue);
void flow_remove(struct verve_request *request);

/* The oldest request of the flow whose turn it is, among those that `may_run`; or NULL. It stays
 * queued, but its flow has been charged. */
struct verve_request *flows_next(struct server *server, struct request_queue *queue,
                                 bool (*may_run)(const struct server *, const struct flow *));

/* ns until the last request of the flow is likely to start. */
int64_t flow_wait(const struct server *server, const struct flow *flow);

/* ns; 0 unless it was measured while this queue has been filling. Older runs say too little. */
static inline int64_t method_time(const struct method *method, const struct request_queue *queue)
{
    return method->busy_period == queue->busy_period && method->samples >= 2 ? method->time : 0;
}

static inline struct verve_request *queued_request(struct list *node)
{
    return container_of(node, struct verve_request, queued);
}

static inline void request_queue_wake(struct call_context *context, struct request_queue *queue)
{
    if (!queue->count)
        return;
    queue->runnable = true;
    scheduler_defer(context->scheduler);
}

#endif
