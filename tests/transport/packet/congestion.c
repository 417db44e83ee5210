/* All in virtual time, so every figure is the same on every machine. */
#include "sim/streams.h"
#include "sim/traffic.h"

#include <criterion/criterion.h>

static double goodput(double loss, bool as_replies)
{
    struct traffic traffic = traffic_alone();
    traffic.network.loss = loss;
    traffic.as_replies = as_replies;
    traffic.duration = 20 * MILLISECOND;
    return traffic_run(&traffic).gbps;
}

Test(congestion, random_loss__keeps_most_of_the_goodput)
{
    for (int as_replies = 0; as_replies < 2; as_replies++) {
        double lossless = goodput(0, as_replies);
        cr_assert_gt(lossless, 85);
        cr_assert_gt(goodput(0.001, as_replies), 0.8 * lossless);
        cr_assert_gt(goodput(0.01, as_replies), 0.5 * lossless);
    }
}

static void check_incast(struct traffic traffic)
{
    struct traffic_result result = traffic_run(&traffic);
    cr_assert_gt(result.gbps, 90);
    cr_assert_gt(result.fairness, 0.9);
    cr_assert_lt(result.small_p99_us, 50);
    cr_assert_lt(result.start_up_loss, 0.036);
}

Test(congestion, incast__of_a_hundred_requests)
{
    check_incast(traffic_incast(100));
}

Test(congestion, incast__of_a_hundred_replies)
{
    struct traffic traffic = traffic_incast(100);
    traffic.as_replies = true;
    check_incast(traffic);
}

Test(congestion, incast__of_a_few)
{
    check_incast(traffic_incast(10));
}

Test(congestion, incast__delay_alone_keeps_the_buffer_from_overflowing)
{
    struct traffic traffic = traffic_incast(100);
    traffic.network.mark_above = 0;
    traffic.duration = 20 * MILLISECOND;
    struct traffic_result result = traffic_run(&traffic);
    cr_assert_gt(result.gbps, 90);
    cr_assert_gt(result.fairness, 0.9);
    cr_assert_lt(result.loss, 0.01);
}

Test(congestion, incast__without_it_loses_packets_but_no_session)
{
    struct traffic traffic = traffic_incast(100);
    traffic.uncontrolled = true;
    traffic.duration = 3 * MILLISECOND;
    cr_assert_gt(traffic_run(&traffic).loss, 0.5);
}

Test(congestion, an_idle_path__slow_handlers_and_noise_cost_little)
{
    const int64_t handler_times[] = {0, 200 * MICROSECOND, 2 * MILLISECOND};
    for (size_t i = 0; i < 2 * COUNT_OF(handler_times); i++) {
        struct traffic traffic = traffic_alone();
        traffic.depth = 60;
        traffic.size = i % 2 ? 4000 : 64 * KIB;
        traffic.handler_time = handler_times[i / 2];
        traffic.noise = 300 * MICROSECOND;
        traffic.warm_up = 2 * MILLISECOND;
        traffic.duration = 20 * MILLISECOND;
        double controlled = (double)traffic_run(&traffic).calls;
        traffic.uncontrolled = true;
        cr_assert_gt(controlled, 0.95 * (double)traffic_run(&traffic).calls, "case %zu", i);
    }
}

Test(congestion, a_round_trip_that_leaps__lets_no_probes_fill_the_window)
{
    static char memory[MIB];
    struct transport_parameters parameters = sim_default_parameters;
    parameters.congestion_control = false; /* it would take the leap for a queue */
    parameters.window = 4;
    for (int64_t leap_at = 0; leap_at < 100 * MICROSECOND; leap_at += 10 * MICROSECOND) {
        struct sim sim;
        sim_init(&sim, 1);
        struct sim_node *client = sim_add_node(&sim);
        struct stream stream = {.pair = sim_connect(client, sim_add_node(&sim), &parameters),
                                .body = &(struct iovec){memory, sizeof(memory)},
                                .body_count = 1,
                                .stopping = true};
        stream_start(&stream);
        sim_run_for(&sim, leap_at);
        sim.network.round_trip = 20 * MILLISECOND;
        cr_assert(sim_settle(&sim, 100 * SECOND) && stream.calls == 1);
        cr_assert_lt(counter_get(&stream.pair->client->path.counters, VERVE_PROBES), 20);
        sim_finish(&sim);
    }
}
