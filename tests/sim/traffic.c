#include "sim/traffic.h"

#define SMALL_CALL_GAP (20 * MICROSECOND)
#define NOISE_PERIOD   MILLISECOND

enum {
    LARGE,
    SMALL
};

struct run {
    const struct traffic *traffic;
    struct sim sim;
    struct sim_pair **pairs; /* the senders', then the small call's */
    struct iovec memory;     /* every message is from or to here */
    uint64_t calls;

    struct verve_call small;
    int64_t small_began;
    int64_t *latencies;
    size_t latency_count;
};

struct flow_call {
    struct verve_call call;
    struct run *run;
    struct sim_pair *pair;
};

struct traffic traffic_alone(void)
{
    struct sim sim;
    sim_init(&sim, 1);
    return (struct traffic){.network = sim.network,
                            .seed = 1,
                            .senders = 1,
                            .depth = 1,
                            .size = MIB,
                            .warm_up = 10 * MILLISECOND,
                            .duration = 100 * MILLISECOND};
}

struct traffic traffic_incast(int senders)
{
    struct traffic traffic = traffic_alone();
    traffic.senders = senders;
    traffic.network.buffer = MIB;
    traffic.network.mark_above = 150 * KIB;
    return traffic;
}

static void answer_small(void *request)
{
    sim_reply(request, NULL, 0, NULL);
}

static void serve_small(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    sim_reply(request, data, len, NULL);
}

static void serve_large(verve_request *request, const void *data, size_t len, void *arg)
{
    struct run *run = arg;
    (void)data, (void)len;
    if (run->traffic->as_replies)
        sim_reply(request, NULL, 0, &(struct reply_body){.iov = &run->memory, .count = 1});
    else if (run->traffic->handler_time)
        sim_after(&run->sim, run->traffic->handler_time, answer_small, request);
    else
        answer_small(request);
}

static void call_again(struct verve_call *call)
{
    struct flow_call *flow = container_of(call, struct flow_call, call);
    struct sim *sim = &flow->run->sim;
    if (sim->ending)
        return;
    flow->run->calls++;
    SIM_REQUIRE(sim, !call->status && !call_submit(flow->pair->client, call));
}

static void call_small(void *arg)
{
    struct run *run = arg;
    struct sim_pair *pair = run->pairs[run->traffic->senders];
    if (run->sim.ending)
        return;
    run->small_began = run->sim.now;
    SIM_REQUIRE(&run->sim, !call_submit(pair->client, &run->small));
    sim_wake(pair->client_node);
}

static void small_done(struct verve_call *call)
{
    struct run *run = call->arg;
    if (run->sim.ending)
        return;
    run->latencies[run->latency_count++] = run->sim.now - run->small_began;
    sim_after(&run->sim, SMALL_CALL_GAP, call_small, run);
}

static void make_noise(void *arg)
{
    struct run *run = arg;
    struct sim *sim = &run->sim;
    struct sim_pair *pair = run->pairs[sim_below(sim, (uint64_t)run->traffic->senders)];
    if (sim->ending)
        return;
    sim_pause(sim_chance(sim, 0.5) ? pair->client_node : pair->server_node,
              (int64_t)sim_below(sim, (uint64_t)run->traffic->noise));
    sim_after(sim, (int64_t)sim_below(sim, 2 * NOISE_PERIOD), make_noise, run);
}

static void connect_all(struct run *run)
{
    const struct traffic *traffic = run->traffic;
    struct transport_parameters parameters = sim_default_parameters;
    parameters.congestion_control = !traffic->uncontrolled;
    parameters.slots = MAX(parameters.slots, (uint32_t)traffic->depth);
    struct sim_node *hub = sim_add_node(&run->sim);
    for (int i = 0; i <= traffic->senders; i++) {
        struct sim_node *spoke = sim_add_node(&run->sim);
        struct sim_node *server = traffic->as_replies ? spoke : hub;
        run->pairs[i] = sim_connect(traffic->as_replies ? hub : spoke, server, &parameters);
        SIM_REQUIRE(&run->sim,
                    !methods_set(&server->engine.calls.server, LARGE, serve_large, run, false) &&
                        !methods_set(&server->engine.calls.server, SMALL, serve_small, run, false));
    }
}

static void start_flows(struct run *run, struct flow_call *flows)
{
    const struct traffic *traffic = run->traffic;
    for (int i = 0; i < traffic->senders * traffic->depth; i++) {
        flows[i] =
            (struct flow_call){.call = {.method = LARGE,
                                        .request = run->memory.iov_base,
                                        .request_len = traffic->as_replies ? 0 : traffic->size,
                                        .response_body = &run->memory,
                                        .response_body_count = traffic->as_replies,
                                        .done = call_again},
                               .run = run,
                               .pair = run->pairs[i % traffic->senders]};
        SIM_REQUIRE(&run->sim, !call_submit(flows[i].pair->client, &flows[i].call));
    }
    run->small = (struct verve_call){.method = SMALL,
                                     .request = run->memory.iov_base,
                                     .request_len = 32,
                                     .done = small_done,
                                     .arg = run};
    call_small(run);
    if (traffic->noise)
        make_noise(run);
}

/* A receiver copies each fragment once, and a duplicate not at all. */
static double bytes_delivered(const struct run *run, int sender)
{
    const struct sim_pair *pair = run->pairs[sender];
    const struct connection *receiver = run->traffic->as_replies ? pair->client : pair->server;
    return (double)counter_get(&receiver->path.counters, VERVE_BYTES_COPIED);
}

static int compare_times(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static double take_loss(struct sim *sim)
{
    double loss = (double)sim->overflows / (double)MAX(sim->packets, 1);
    sim->overflows = sim->packets = 0;
    return loss;
}

static struct traffic_result measure(struct run *run)
{
    const struct traffic *traffic = run->traffic;
    struct traffic_result result = {0};
    double *before = sim_allocate((size_t)traffic->senders * sizeof(double));
    sim_run_for(&run->sim, traffic->warm_up);
    result.start_up_loss = take_loss(&run->sim);
    for (int i = 0; i < traffic->senders; i++)
        before[i] = bytes_delivered(run, i);
    run->latency_count = run->calls = 0;

    sim_run_for(&run->sim, traffic->duration);
    double sum = 0;
    double squares = 0;
    for (int i = 0; i < traffic->senders; i++) {
        double bytes = bytes_delivered(run, i) - before[i];
        sum += bytes;
        squares += bytes * bytes;
    }
    free(before);
    /* One that is still out counts with the time that it has taken so far. */
    if (call_state(&run->small)->progress.phase != CALL_IDLE)
        run->latencies[run->latency_count++] = run->sim.now - run->small_began;
    qsort(run->latencies, run->latency_count, sizeof(int64_t), compare_times);
    size_t median = run->latency_count / 2;
    size_t p99 = run->latency_count * 99 / 100;
    result.gbps = 8 * sum / (double)traffic->duration;
    result.fairness = sum * sum / MAX(traffic->senders * squares, 1);
    result.small_p50_us = (double)run->latencies[median] / MICROSECOND;
    result.small_p99_us = (double)run->latencies[p99] / MICROSECOND;
    result.loss = take_loss(&run->sim);
    result.calls = run->calls;
    return result;
}

struct traffic_result traffic_run(const struct traffic *traffic)
{
    size_t samples = (size_t)((traffic->warm_up + traffic->duration) / SMALL_CALL_GAP) + 2;
    struct run run = {
        .traffic = traffic,
        .pairs = sim_allocate((size_t)(traffic->senders + 1) * sizeof(struct sim_pair *)),
        .memory = {sim_allocate(MAX(traffic->size, 32)), traffic->size},
        .latencies = sim_allocate(samples * sizeof(int64_t)),
    };
    struct flow_call *flows =
        sim_allocate((size_t)traffic->senders * (size_t)traffic->depth * sizeof(*flows));
    sim_init(&run.sim, traffic->seed);
    run.sim.network = traffic->network;
    connect_all(&run);
    start_flows(&run, flows);
    struct traffic_result result = measure(&run);
    sim_finish(&run.sim);
    free(flows);
    free(run.pairs);
    free(run.memory.iov_base);
    free(run.latencies);
    return result;
}
