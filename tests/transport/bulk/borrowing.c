#include "sim/streams.h"

#include <criterion/criterion.h>

#define PLACES 4
#define PEERS  40

static struct sim sim;
static struct stream streams[PEERS];
static char memory[MIB];

static void start(int peers, size_t len, bool once)
{
    static struct iovec body;
    body = (struct iovec){memory, len};
    sim_init(&sim, 1);
    sim.network.borrows = true;
    sim.network.gbps = 10;
    sim.borrowed_bulk_qps = PLACES;
    struct sim_node *server = sim_add_node(&sim);
    for (int i = 0; i < peers; i++) {
        streams[i] = (struct stream){
            .pair = sim_connect(sim_add_node(&sim), server, &sim_default_parameters),
            .body = &body,
            .body_count = 1,
            .stopping = once};
        stream_start(&streams[i]);
    }
}

static uint64_t copied(const struct stream *stream)
{
    return counter_get(&stream->pair->server->path.counters, VERVE_BYTES_COPIED);
}

Test(borrowing, more_peers_than_places__all_have_turns_and_nothing_is_copied)
{
    start(PEERS, MIB, false);
    sim_run_for(&sim, SECOND);
    uint64_t calls = 0;
    for (int i = 0; i < PEERS; i++) {
        cr_assert(streams[i].calls && !copied(&streams[i]), "peer %d", i);
        calls += streams[i].calls;
        streams[i].stopping = true;
    }
    cr_assert_gt(8.0 * (double)(calls * MIB) / SECOND, 0.9 * sim.network.gbps);
    cr_assert_leq(sim.most_bulk_qps, 3 * PLACES); /* a sender's may outlast its receiver's */
    cr_assert(sim_settle(&sim, 60 * SECOND));
    cr_assert_eq(sim.bulk_qps, 0);
    sim_finish(&sim);
}

Test(borrowing, paused_peers__lose_their_places)
{
    start(PLACES + 1, MIB, true);
    sim_run_for(&sim, 20 * MICROSECOND);
    for (int i = 0; i < PLACES; i++)
        sim_pause(streams[i].pair->client_node, 4 * SECOND);
    sim_run_for(&sim, 300 * MILLISECOND);
    cr_assert(streams[PLACES].calls && !streams[0].calls);
    sim_run_for(&sim, 4 * SECOND);
    cr_assert(streams[0].calls);
    sim_finish(&sim);
}

Test(borrowing, without_a_place__bodies_go_as_fragments)
{
    for (int at_sender = 0; at_sender < 2; at_sender++) {
        start(1, MIB, true);
        const struct sim_pair *pair = streams->pair;
        (at_sender ? pair->client_node : pair->server_node)->engine.bulk.places = 0;
        sim_run_for(&sim, 1100 * MILLISECOND);
        cr_assert(streams->calls && copied(streams) >= MIB);
        sim_finish(&sim);
    }
}

Test(borrowing, smaller_bodies__borrow_only_when_they_keep_coming)
{
    for (int once = 0; once < 2; once++) {
        start(1, 100 * KIB, once);
        sim_run_for(&sim, 50 * MILLISECOND);
        cr_assert(copied(streams) && copied(streams) < MIB);
        cr_assert_eq(sim.most_bulk_qps, once ? 0 : 2);
        sim_finish(&sim);
    }
}
