/* Many sessions between one client and one slow server, whose ring is far too small for them. */
#include "sim/sim.h"

#include <criterion/criterion.h>
#include <errno.h>

static struct sim sim;
static struct sim_node *client, *server;
static struct sim_pair **pairs;
static struct verve_call *calls;
static size_t session_count, succeeded;
static char request[20000];

static void echo(verve_request *echoed, const void *data, size_t len, void *arg)
{
    (void)arg;
    sim_reply(echoed, data, len, NULL);
}

static void on_done(struct verve_call *call)
{
    succeeded += !call->status;
}

static void start(size_t sessions, int64_t packet_time)
{
    sim_init(&sim, 1);
    client = sim_add_node(&sim);
    server = sim_add_node(&sim);
    client->ring = server->ring = 1024;
    server->packet_time = packet_time;
    cr_assert_eq(methods_set(&server->engine.calls.server, 0, echo, NULL, false), 0);
    session_count = sessions;
    pairs = sim_allocate(sessions * sizeof(struct sim_pair *));
    calls = sim_allocate(sessions * sizeof(*calls));
    for (size_t i = 0; i < sessions; i++)
        pairs[i] = sim_connect(client, server, &sim_default_parameters);
}

static void call_on_each(size_t len)
{
    succeeded = 0;
    for (size_t i = 0; i < session_count; i++) {
        calls[i] = (struct verve_call){.request = request, .request_len = len, .done = on_done};
        cr_assert_eq(call_submit(pairs[i]->client, &calls[i]), 0);
    }
    sim_wake(client);
}

static void finish(void)
{
    for (size_t i = 0; i < session_count; i++)
        cr_assert_eq(counter_get(&pairs[i]->client->path.counters, VERVE_DISCONNECTS), 0);
    sim_finish(&sim);
    free(pairs);
    free(calls);
}

static void run_until_all_succeed(void)
{
    for (int64_t give_up_at = sim.now + 30 * SECOND; succeeded < session_count;) {
        cr_assert_lt(sim.now, give_up_at, "%zu succeeded", succeeded);
        sim_run_for(&sim, MILLISECOND);
    }
}

Test(storm, a_clients_ring__follows_its_calls_in_flight_and_not_its_slots)
{
    start(300, 0);
    const struct link *link = &client->nics->link;
    for (size_t i = 0; i < session_count; i++) {
        calls[i] = (struct verve_call){.request = request, .done = on_done};
        cr_assert_eq(call_submit(pairs[i]->client, &calls[i]), 0);
        sim_wake(client);
        cr_assert(sim_settle(&sim, SECOND));
    }
    cr_assert_lt(link->incoming + link->replies, 2 * session_count);
    cr_assert_eq(server->nics->link.incoming, session_count * sim_default_parameters.slots);
    call_on_each(32);
    cr_assert(link->replies >= 2 * session_count && link->replies < 3 * session_count);
    run_until_all_succeed();
    finish();
}

static void reply_at_length(verve_request *asked, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    sim_reply(asked, request, sizeof(request), NULL);
}

Test(storm, large_replies_to_a_busy_client__fit_the_ring_that_it_has_asked_for)
{
    start(100, 0);
    cr_assert_eq(methods_set(&server->engine.calls.server, 0, reply_at_length, NULL, false), 0);
    for (int round = 0; round < 2; round++) {
        call_on_each(32);
        client->ring = (uint32_t)(client->nics->link.incoming + client->nics->link.replies);
        sim_run_for(&sim, 2 * MICROSECOND);
        sim_pause(client, 500 * MICROSECOND);
        sim_run_for(&sim, 490 * MICROSECOND);
        cr_assert(client->arrivals >= (round ? 500 : 100) && !sim.overflows, "%u",
                  client->arrivals);
        client->ring = 0;
        run_until_all_succeed();
    }
    finish();
}

Test(storm, a_call_on_each_of_20000_sessions__takes_few_packets_and_ends_in_silence)
{
    const int64_t packet_times[] = {MICROSECOND, 20 * MICROSECOND};
    for (size_t i = 0; i < COUNT_OF(packet_times); i++) {
        start(20000, packet_times[i]);
        for (int round = 0; round < 3; round++) {
            sim.packets = 0;
            call_on_each(32);
            run_until_all_succeed();
            sim_run_for(&sim, 100 * MILLISECOND);
            uint64_t packets = sim.packets;
            cr_assert_leq(packets, 4 * session_count, "%lu packets", packets);
            cr_assert(sim_settle(&sim, 100 * SECOND));
            cr_assert_eq(sim.packets, packets);
        }
        cr_assert_gt(sim.overflows, 0);
        finish();
    }
}

/* Whatever the loss, and however slow the server, a run has a last packet: with tracked frames, and
 * with calls that are given up halfway. */
Test(storm, control_traffic__never_sustains_itself)
{
    const double losses[] = {0, 0.3, 0.6};
    const size_t sizes[] = {32, 1000, sizeof(request)};
    for (size_t i = 0; i < COUNT_OF(losses) * COUNT_OF(sizes); i++) {
        start(2000, 100 * MICROSECOND);
        sim.network.loss = losses[i % COUNT_OF(losses)];
        sim.network.duplication = 0.1;
        call_on_each(sizes[i / COUNT_OF(losses)]);
        sim_run_for(&sim, 100 * MILLISECOND);
        for (size_t j = 0; j < session_count; j++)
            if (call_state(&calls[j])->progress.phase == CALL_ACTIVE)
                call_abort(&calls[j], -ECANCELED);
        sim_wake(client);
        sim.packets = 0;
        cr_assert(sim_settle(&sim, 100 * SECOND), "case %zu", i);
        cr_assert_lt(sim.packets, 50 * session_count, "case %zu: %lu", i, sim.packets);
        finish();
    }
}
