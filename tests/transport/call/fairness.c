/* A polite client beside paused and greedy ones, drawn from a seed. */
#include "sim/sim.h"

#include <criterion/criterion.h>
#include <errno.h>

#define LIMIT        (8 * MIB) /* max_reassembly */
#define LARGEST      MIB
#define HANDLER_TIME (2 * MILLISECOND)
#define PEER_CALLS   32
#define PEERS_MAX    6

enum {
    ECHO,
    FETCH,
    WORK,
    STORE,
    METHODS
};

static struct sim sim;
static struct sim_node *server;
static char memory[LARGEST];
static struct iovec body = {memory, sizeof(memory)};
static struct verve_call others[PEERS_MAX][PEER_CALLS];
static bool stopping, polite_done;
static uint64_t most_bytes;

static void on_body(verve_request *request, int status, void *arg)
{
    (void)status, (void)arg;
    sim_reply(request, NULL, 0, NULL);
}

static void handle(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    if (request->method == STORE) {
        cr_assert(!request_claim_body(request, WHOLE_BODY, &body, 1) &&
                  !request_fetch_body(request, &body, 1, on_body, NULL));
        return;
    }
    server->handler_time += request->method == WORK ? HANDLER_TIME : 0;
    if (request->method == FETCH)
        sim_reply(request, memory, sizeof(memory), NULL);
    else
        sim_reply(request, data, MIN(len, 40000), NULL);
    most_bytes =
        MAX(most_bytes, counter_get(&server->engine.scheduler.counters, VERVE_BUFFER_BYTES));
}

static void call_again(struct verve_call *call)
{
    if (!stopping)
        cr_assert_eq(call_submit(call->arg, call), 0);
}

static void add_other_peer(struct verve_call *calls)
{
    struct sim_node *node = sim_add_node(&sim);
    uint16_t method = (uint16_t)sim_below(&sim, METHODS);
    bool pauses = sim_chance(&sim, 0.6);
    struct sim_pair *pair = NULL;
    for (int i = 0; i < PEER_CALLS; i++) {
        pair = i % 8 ? pair : sim_connect(node, server, &sim_default_parameters);
        calls[i] = (struct verve_call){
            .method = method,
            .request = memory,
            .request_len = method == ECHO ? LARGEST : 8,
            .body = &body,
            .body_count = method == STORE,
            .timeout_ns = sim_chance(&sim, 0.5) ? SECOND : VERVE_FOREVER,
            .done = call_again,
            .arg = pair->client,
        };
        call_again(&calls[i]);
    }
    sim_run_for(&sim, (int64_t)sim_below(&sim, 500 * MICROSECOND) + 5 * MICROSECOND);
    if (pauses)
        sim_pause(node, 20 * SECOND);
}

static void on_polite_done(struct verve_call *call)
{
    SIM_REQUIRE(&sim, !call->status);
    polite_done = true;
}

static void check_polite_call(struct sim_pair *pair, uint16_t method, size_t len)
{
    struct verve_call call = {
        .method = method, .request = memory, .request_len = len, .done = on_polite_done};
    polite_done = false;
    cr_assert_eq(call_submit(pair->client, &call), 0);
    sim_wake(pair->client_node);
    /* Two bulk QPs and a few round trips, each step behind a handler, and then a turn of each other
     * peer. */
    for (int waits = 0; !polite_done; waits++) {
        SIM_REQUIRE(&sim, waits < 24 + PEERS_MAX);
        sim_run_for(&sim, HANDLER_TIME);
    }
}

static void run_seed(uint64_t seed)
{
    sim_init(&sim, seed);
    sim.network.reliable = sim_chance(&sim, 0.5);
    sim.network.registered = sim_chance(&sim, 0.5);
    sim.network.gbps = 10;
    sim.max_reassembly = LIMIT;
    stopping = false;
    most_bytes = 0;
    server = sim_add_node(&sim);
    for (int method = 0; method < METHODS; method++)
        cr_assert(
            !methods_set(&server->engine.calls.server, (uint16_t)method, handle, NULL, false));
    struct sim_pair *polite = sim_connect(sim_add_node(&sim), server, &sim_default_parameters);
    for (uint64_t i = sim_below(&sim, PEERS_MAX) + 1; i--;)
        add_other_peer(others[i]);

    check_polite_call(polite, ECHO, 32);
    check_polite_call(polite, ECHO, 8 * KIB);
    check_polite_call(polite, ECHO, 40000);
    check_polite_call(polite, WORK, 32);
    SIM_REQUIRE(&sim, most_bytes <= 3 * LIMIT + LARGEST);
    stopping = true;
    sim_finish(&sim);
}

Test(fairness, every_polite_call__finishes_in_about_its_usual_time)
{
    for (uint64_t seed = 1; seed <= 100; seed++)
        run_seed(seed);
}
