/* Open-loop calls to a server that cannot keep up, in virtual time. */
#include "sim/sim.h"

#include <criterion/criterion.h>
#include <errno.h>

#define SESSIONS_MAX 1024

struct load {
    int clients, sessions; /* in all */
    int64_t handler_time, timeout;
    bool keeps; /* the handler answers later, so that only the slots limit it */
};

static struct sim sim;
static struct load load;
static struct sim_node *server;
static struct sim_pair *pairs[SESSIONS_MAX];
static int64_t gap, stop_at;
static long succeeded, refused, timed_out, runs;

static void answer(void *request)
{
    sim_reply(request, NULL, 0, NULL);
}

static void handle(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    runs++;
    if (load.keeps) {
        sim_after(&sim, load.handler_time, answer, request);
        return;
    }
    server->handler_time += load.handler_time;
    answer(request);
}

static void on_done(struct verve_call *call)
{
    cr_assert(!call->status || call->status == -ETIMEDOUT ||
              (call->status == -EBUSY && !call->may_have_run));
    succeeded += !call->status;
    refused += call->status == -EBUSY;
    timed_out += call->status == -ETIMEDOUT;
    free(call);
}

static void submit_one(void)
{
    struct sim_pair *pair = pairs[sim_below(&sim, (uint64_t)load.sessions)];
    struct verve_call *call = sim_allocate(sizeof(*call));
    *call = (struct verve_call){.request = call, .timeout_ns = load.timeout, .done = on_done};
    cr_assert_eq(call_submit(pair->client, call), 0);
    sim_wake(pair->client_node);
}

static void arrive(void *arg)
{
    submit_one();
    if (sim.now < stop_at)
        sim_after(&sim, (int64_t)sim_below(&sim, 2 * (uint64_t)gap), arrive, arg);
}

static void start(struct load wanted)
{
    load = wanted;
    succeeded = refused = timed_out = runs = 0;
    sim_init(&sim, 1);
    server = sim_add_node(&sim);
    cr_assert_eq(methods_set(&server->engine.calls.server, 0, handle, NULL, false), 0);
    for (int i = 0; i < load.sessions; i++) {
        struct sim_node *client =
            i < load.clients ? sim_add_node(&sim) : pairs[i - load.clients]->client_node;
        pairs[i] = sim_connect(client, server, &sim_default_parameters);
    }
    sim_run_for(&sim, MILLISECOND);
}

static uint64_t server_counter(enum verve_counter which)
{
    return counter_get(&server->engine.scheduler.counters, which);
}

Test(overload, twice_and_ten_times_capacity__keep_the_goodput)
{
    const struct load loads[] = {
        {1, 1, 2 * MILLISECOND, 100 * MILLISECOND, false},
        {1, 8, 2 * MILLISECOND, 100 * MILLISECOND, false},
        {200, 200, 2 * MILLISECOND, 100 * MILLISECOND, false},
        {4, 8, 30 * MILLISECOND, 100 * MILLISECOND, false},
        {1, 1, 20 * MICROSECOND, 2 * MILLISECOND, false},
        {16, 64, 20 * MICROSECOND, 5 * MILLISECOND, false},
        {16, 64, 2 * MICROSECOND, MILLISECOND, false},      /* direct, until calls time out */
        {16, 64, 50 * MICROSECOND, 5 * MILLISECOND, false}, /* each run is a pause, but no slice */
        {1, 1, 2 * MILLISECOND, 20 * MILLISECOND, true},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(loads); i++) {
        start(loads[i / 2]);
        int64_t service = load.handler_time / (load.keeps ? sim_default_parameters.slots : 1);
        gap = service / (i % 2 ? 10 : 2);
        stop_at = sim.now + 20 * load.timeout;
        arrive(NULL);
        sim_run_for(&sim, 5 * load.timeout);
        succeeded = refused = timed_out = 0;
        sim_run_for(&sim, 15 * load.timeout);
        double goodput = (double)(succeeded * service) / (double)(15 * load.timeout);
        cr_expect_gt(goodput, 0.85, "case %zu: %.2f", i, goodput);
        cr_expect_gt(refused, 4 * timed_out, "case %zu: %ld, %ld", i, refused, timed_out);
        cr_assert(sim_settle(&sim, 100 * SECOND));
        cr_assert_eq(server_counter(VERVE_REQUESTS_WAITING), 0);
        sim_finish(&sim);
    }
}

static void run_burst(int calls)
{
    for (int i = 0; i < calls; i++)
        submit_one();
    cr_assert(sim_settle(&sim, 100 * SECOND));
}

Test(overload, a_burst_that_just_fits__is_never_refused)
{
    for (int sessions = 1; sessions <= 16; sessions *= 4) {
        for (int clients = 1; clients <= sessions; clients *= 4) {
            start((struct load){clients, sessions, 2 * MILLISECOND, 100 * MILLISECOND, false});
            run_burst(48);
            cr_assert_eq(succeeded, 48, "%ld, on %d and %d", succeeded, clients, sessions);
            sim_finish(&sim);
        }
    }
}

Test(overload, a_burst_that_does_not_fit__is_refused_early_and_counted)
{
    start((struct load){1, 16, 2 * MILLISECOND, 100 * MILLISECOND, false});
    for (int i = 0; i < 300; i++)
        submit_one();
    sim_run_for(&sim, 20 * MILLISECOND);
    cr_assert_geq(refused, 240);
    cr_assert_geq(server_counter(VERVE_REQUESTS_WAITING), 20);
    run_burst(0);
    cr_assert(succeeded >= 35 && runs == succeeded && !timed_out);
    cr_assert_eq(server_counter(VERVE_REQUESTS_REFUSED), (uint64_t)refused);
    sim_finish(&sim);
}

Test(overload, max_queue_delay__is_stricter_than_the_deadlines)
{
    start((struct load){1, 1, 2 * MILLISECOND, SECOND, false});
    server->engine.calls.server.max_queue_delay = 10 * MILLISECOND;
    run_burst(30);
    cr_assert(succeeded >= 4 && succeeded <= 8 && refused == 30 - succeeded, "%ld", succeeded);
    sim_finish(&sim);
}

Test(overload, requests_that_died_in_the_ring__do_not_run)
{
    start((struct load){1, 4, 0, 50 * MILLISECOND, false});
    run_burst(100);
    sim_pause(server, 200 * MILLISECOND);
    run_burst(20);
    cr_assert(runs == 100 && timed_out == 20, "%ld ran", runs);
    sim_finish(&sim);
}

Test(overload, a_pause__queues_requests_only_if_it_or_their_handler_is_long)
{
    const struct {
        int64_t handler_time, timeout, pause;
        bool queues;
    } cases[] = {
        {0, 2 * MILLISECOND, 300 * MICROSECOND, false},
        {0, SECOND, 2 * MILLISECOND, false},
        {0, VERVE_FOREVER, 200 * MILLISECOND, false},
        {0, 20 * MILLISECOND, 2 * MILLISECOND, true},
        {8 * MICROSECOND, SECOND, 300 * MICROSECOND, false},
        {8 * MICROSECOND, 2 * MILLISECOND, 300 * MICROSECOND, true},
        {40 * MICROSECOND, SECOND, 300 * MICROSECOND, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start((struct load){1, 1, cases[i].handler_time, cases[i].timeout, false});
        run_burst(30);
        server->engine.scheduler.now = sim.now; /* as if it had just polled */
        sim_pause(server, cases[i].pause);
        uint32_t periods = server->engine.calls.server.inline_queue.busy_period;
        run_burst(2);
        cr_assert_eq(succeeded, 32);
        cr_expect_eq(server->engine.calls.server.inline_queue.busy_period - periods,
                     cases[i].queues, "case %zu", i);
        sim_finish(&sim);
    }
}

Test(overload, a_second_pause_before_the_ring_is_empty__counts_too)
{
    start((struct load){1, 1, 0, 100 * MILLISECOND, false});
    run_burst(30);
    server->engine.scheduler.now = sim.now;
    sim_run_for(&sim, 2 * MILLISECOND);
    engine_set_time(&server->engine, sim.now); /* the end of the first, in a poll that was full */
    sim_pause(server, 500 * MILLISECOND);
    run_burst(8);
    cr_assert(runs == 30 && timed_out == 8, "%ld ran", runs);
    sim_finish(&sim);
}

static bool drop_from_server(struct sim_packet *packet, void *arg)
{
    (void)arg;
    return packet->from == server;
}

/* These follow the cancel in one packet. */
static void submit_eight(struct verve_call *call)
{
    cr_assert_eq(call->status, -ETIMEDOUT);
    sim.network.drops = NULL;
    for (int i = 0; i < 8; i++)
        submit_one();
}

Test(overload, a_timeout_for_a_lost_reply__refuses_no_other_call)
{
    start((struct load){1, 1, 2 * MICROSECOND, SECOND, false});
    server->engine.calls.server.max_queue_delay = MILLISECOND;
    run_burst(30);
    sim.network.drops = drop_from_server;
    struct verve_call lost = {
        .request = &lost, .timeout_ns = 5 * MILLISECOND, .done = submit_eight};
    cr_assert_eq(call_submit(pairs[0]->client, &lost), 0);
    sim_wake(pairs[0]->client_node);
    run_burst(0);
    cr_assert_eq(succeeded, 38);
    sim_finish(&sim);
}

static void check_slowing_to(int64_t handler_time)
{
    int64_t timeout = 250 * handler_time;
    start((struct load){200, 200, 0, timeout, false});
    run_burst(100);
    cr_assert(server->engine.calls.server.methods->direct);
    load.handler_time = handler_time;
    gap = handler_time / 2;
    stop_at = sim.now + 20 * timeout;
    arrive(NULL);
    sim_run_for(&sim, 6 * timeout);
    succeeded = 0;
    sim_run_for(&sim, 14 * timeout);
    cr_assert_gt(succeeded * handler_time, 12 * timeout);
    cr_assert(sim_settle(&sim, 100 * SECOND));
    sim_finish(&sim);
}

Test(overload, a_quick_handler_that_slows_a_little__is_timed_again)
{
    check_slowing_to(20 * MICROSECOND);
    check_slowing_to(2 * MICROSECOND); /* a full poll of these is no pause */
}
