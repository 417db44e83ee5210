#include "transport/call/flows.h"

/* The flows from which a wait is worked out. The rest are taken to be like them. */
#define SAMPLED_FLOWS 32

static struct flow *flow_at(struct list *turn)
{
    return container_of(turn, struct flow, turn);
}

struct flow *flow_find(const struct verve_request *request, const struct request_queue *queue)
{
    list_for_each (node, &request->connection->share->flows) {
        struct flow *flow = container_of(node, struct flow, of_peer);
        if (flow->method == request->method && flow->queue == queue)
            return flow;
    }
    return NULL;
}

/* A quick method goes first, as it would have if the loop had not paused. */
static struct flow *flow_new(struct verve_request *request, struct request_queue *queue)
{
    struct flow *flow = pool_get(&request_server(request)->flows, sizeof(*flow));
    if (!flow)
        return NULL;
    *flow = (struct flow){
        .queue = queue, .share = request->connection->share, .method = request->method};
    list_init(&flow->requests);
    list_append(&flow->share->flows, &flow->of_peer);
    list_append(request_method(request)->direct ? queue->flows.next : &queue->flows, &flow->turn);
    queue->flow_count++;
    return flow;
}

static void count_waiting(const struct verve_request *request, int change)
{
    request->flow->count += (uint32_t)change;
    request->flow->queue->count += (uint32_t)change;
    counter_add(&request->connection->path.scheduler->counters, VERVE_REQUESTS_WAITING,
                (uint64_t)change);
}

bool flow_append(struct verve_request *request, struct request_queue *queue)
{
    struct flow *flow = flow_find(request, queue);
    request->flow = flow ? flow : flow_new(request, queue);
    if (!request->flow)
        return false;
    list_append(&request->flow->requests, &request->queued);
    count_waiting(request, 1);
    return true;
}

void flow_remove(struct verve_request *request)
{
    struct flow *flow = request->flow;
    count_waiting(request, -1);
    list_remove(&request->queued);
    request->flow = NULL;
    if (flow->count)
        return;
    list_unlink(&flow->turn);
    list_unlink(&flow->of_peer);
    flow->queue->flow_count--;
    pool_put(&request_server(request)->flows, flow);
}

/* A flow whose turn is over moves to the end only now, behind those that came while it ran. */
struct verve_request *flows_next(struct server *server, struct request_queue *queue,
                                 bool (*may_run)(const struct server *, const struct flow *))
{
    for (uint32_t tries = 0; queue->count && tries < 2 * queue->flow_count; tries++) {
        struct flow *flow = flow_at(queue->flows.next);
        int64_t time = method_time(&server->methods[flow->method], queue);
        bool has_turn = !flow->used || (time && flow->used + time <= queue->quantum);
        if (has_turn && may_run(server, flow)) {
            flow->used += MAX(time, 1);
            return queued_request(flow->requests.next);
        }
        flow->used = 0;
        list_unlink(&flow->turn);
        list_append(&queue->flows, &flow->turn);
    }
    return NULL;
}

int64_t flow_wait(const struct server *server, const struct flow *flow)
{
    const struct request_queue *queue = flow->queue;
    int64_t own = (flow->count - 1) * method_time(&server->methods[flow->method], queue);
    int64_t others = 0;
    uint32_t sampled = 0;
    for (struct list *node = queue->flows.next; node != &queue->flows && sampled < SAMPLED_FLOWS;
         node = node->next) {
        const struct flow *other = flow_at(node);
        int64_t time = method_time(&server->methods[other->method], queue);
        if (other == flow)
            continue;
        others += MIN(other->count * time, other->used ? own : MAX(own, time));
        sampled++;
    }
    if (sampled)
        own += others / sampled * (queue->flow_count - 1);
    return own / queue->capacity;
}
