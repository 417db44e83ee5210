/* In virtual time, so these times are exact. */
#include "transport/rail/failover.h"
#include "sim/rail_figures.h"
#include "sim/streams.h"

#include <criterion/criterion.h>
#include <errno.h>

Test(failover, each_fault__delays_calls_only_briefly)
{
    const int64_t most[FAULT_KINDS] = {
        [FAULT_CLIENT_PORT] = 10, [FAULT_SERVER_PORT] = 10, [FAULT_SILENCE] = 50,
        [FAULT_QUEUE_PAIR] = 10,  [FAULT_FLOW] = 100,       [FAULT_LAST_PACKET] = 20,
    };
    for (int i = 0; i < 2 * FAULT_KINDS; i++) {
        struct outage outage = outage_of(i / 2, i % 2, 1);
        cr_expect_lt(MAX(outage.small, outage.large), most[i / 2] * MILLISECOND, "case %d", i);
        cr_expect_lt(outage.healing, 1500 * MILLISECOND, "case %d", i);
    }
}

Test(failover, silence__is_left_as_soon_by_many_sessions)
{
    cr_assert_lt(outage_of(FAULT_SILENCE, false, 200).small, 50 * MILLISECOND);
}

static struct sim sim;

static struct sim_pair *start(unsigned nics)
{
    sim_init(&sim, 1);
    sim.network.nics = nics;
    sim.network.reliable = true;
    sim.network.round_trip = 100 * MICROSECOND;
    struct sim_node *client = sim_add_node(&sim);
    struct sim_pair *pair = sim_connect(client, sim_add_node(&sim), &sim_default_parameters);
    sim_run_for(&sim, 10 * MILLISECOND);
    cr_assert_eq(rails_ready(&pair->server->path), (1u << nics) - 1);
    return pair;
}

Test(failover, without_the_control_connection__rails_fail_over_and_heal)
{
    struct stream stream = {.pair = start(2)};
    sim.network.control_is_cut = true;
    stream_start(&stream);
    for (int round = 0; round < 4; round++) {
        struct sim_nic *nic = &stream.pair->client_node->nics[round % 2];
        sim_break_path(stream.pair->server->path.rails->at[round % 2].path);
        nic->is_silent = true;
        sim_run_for(&sim, 100 * MILLISECOND);
        nic->is_silent = false;
        sim_run_for(&sim, 1500 * MILLISECOND);
        cr_assert_eq(rails_ready(&stream.pair->client->path), 3);
    }
    cr_assert_lt(stream.longest, 50 * MILLISECOND);
    sim_finish(&sim);
}

Test(failover, a_port_that_stays_down__ends_the_session_after_peer_timeout)
{
    struct sim_pair *pair = start(1);
    const struct counters *counters = &pair->client->path.counters;
    sim_set_port(pair->client_node->nics, false);
    sim_break_path(pair->client->path.link_path);
    sim_run_for(&sim, 4900 * MILLISECOND);
    cr_assert_eq(counter_get(counters, VERVE_DISCONNECTS), 0);
    sim_run_for(&sim, 300 * MILLISECOND);
    cr_assert_eq(counter_get(counters, VERVE_DISCONNECTS), 1);
    sim_finish(&sim);
}

Test(failover, a_server_that_pauses_as_it_stalls__keeps_its_path)
{
    struct stream stream = {.pair = start(1)};
    struct path_state *path = &stream.pair->client->path;
    stream_start(&stream);
    sim_pause(stream.pair->server_node, SECOND);
    sim_run_for(&sim, 10 * MILLISECOND);
    failover_on_pong(path, true, false);
    sim_run_for(&sim, 500 * MILLISECOND);
    failover_on_pong(path, true, true);
    cr_assert(path->suspected_at);
    cr_assert_eq(counter_get(&path->counters, VERVE_PATHS_LOST), 0);
    failover_on_pong(path, true, false);
    cr_assert_eq(counter_get(&path->counters, VERVE_PATHS_LOST), 1);
    sim_finish(&sim);
}

Test(failover, a_dead_rail__is_tried_only_while_the_session_is_in_use)
{
    struct sim_pair *pair = start(2);
    pair->server_node->nics[1].is_silent = true;
    sim_break_path(pair->client->path.rails->at[1].path);
    cr_assert(sim_settle(&sim, 20 * SECOND));

    pair->server_node->nics[1].is_silent = false;
    struct stream stream = {.pair = pair};
    stream_start(&stream);
    sim_run_for(&sim, 50 * MILLISECOND);
    cr_assert_eq(rails_ready(&pair->client->path), 3);
    sim_finish(&sim);
}
