#include "sim/sim.h"

#include <criterion/criterion.h>
#include <errno.h>

#define SECRET "nobody else may read this."

static struct sim sim;
static struct sim_pair *pair;
static int handled;

static void echo(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    handled++;
    sim_reply(request, data, len, NULL);
}

static void ignore(struct verve_call *call)
{
    (void)call;
}

static void start(bool reliable)
{
    sim_init(&sim, 1);
    sim.network.reliable = reliable;
    sim.network.sealed = true;
    struct sim_node *client = sim_add_node(&sim);
    struct sim_node *server = sim_add_node(&sim);
    pair = sim_connect(client, server, &sim_default_parameters);
    cr_assert(!methods_set(&server->engine.calls.server, 0, echo, NULL, false));
}

static void submit(struct verve_call *call, const void *data, size_t len)
{
    *call = (struct verve_call){.request = data, .request_len = len, .done = ignore};
    cr_assert_eq(call_submit(pair->client, call), 0);
    sim_wake(pair->client_node);
    sim_run_for(&sim, MILLISECOND);
}

/* The last packet to the server. */
static struct {
    uint64_t data[(LINK_MTU_MAX + LINK_SLACK) / 8];
    size_t len;
} taken;

static bool intercept(struct sim_packet *packet, void *arg)
{
    (void)arg;
    cr_assert(!memmem(packet->data, packet->len, SECRET, sizeof(SECRET)));
    taken.len = packet->len;
    memcpy(taken.data, packet->data, packet->len);
    return true;
}

static void deliver(const struct sim_node *node, size_t len)
{
    receive_sealed((void *)&node->engine, taken.data, len, false);
}

Test(sealed_link, receive_sealed__forgeries_change_nothing_but_their_count)
{
    struct verve_call call;
    start(true);
    sim.network.drops = intercept;
    submit(&call, SECRET, sizeof(SECRET));
    sim.network.drops = NULL;

    struct connection before = *pair->server;
    for (size_t at = sizeof(uint64_t); at < taken.len; at++) {
        ((uint8_t *)taken.data)[at] ^= 0x80;
        deliver(pair->server_node, taken.len);
        ((uint8_t *)taken.data)[at] ^= 0x80;
        deliver(pair->server_node, at);
    }
    struct counters *counters = &pair->server->path.counters;
    uint64_t dropped =
        counter_get(counters, VERVE_DROPS_FORGED) + counter_get(counters, VERVE_DROPS_DUPLICATE) +
        counter_get(&pair->server_node->engine.scheduler.counters, VERVE_DROPS_MALFORMED);
    cr_assert_eq(dropped, 2 * (taken.len - sizeof(uint64_t)));
    counter_set(counters, VERVE_DROPS_FORGED, 0);
    counter_set(counters, VERVE_DROPS_DUPLICATE, 0);
    cr_assert_arr_eq(pair->server, &before, sizeof(before));

    uint64_t id = taken.data[0];
    taken.data[0] = pair->client->path.connection_id;
    deliver(pair->client_node, taken.len);
    cr_assert_eq(counter_get(&pair->client->path.counters, VERVE_DROPS_FORGED), 1);

    taken.data[0] = id;
    deliver(pair->server_node, taken.len);
    deliver(pair->server_node, taken.len);
    sim_wake(pair->server_node);
    sim_run_for(&sim, MILLISECOND);
    cr_assert_eq(handled, 1);
    cr_assert_eq(counter_get(counters, VERVE_DROPS_DUPLICATE), 1);
    sim_finish(&sim);
}

Test(sealed_link, receive_sealed__a_packet_removed_from_a_reliable_link_is_sent_again)
{
    struct verve_call calls[2];
    start(true);
    for (int i = 0; i < 2; i++) {
        sim.network.drops = intercept;
        submit(&calls[i], SECRET, sizeof(SECRET));
        sim.network.drops = NULL;
        cr_assert_eq(handled, i);
        sim_run_for(&sim, 10 * MILLISECOND);
        cr_assert(handled == i + 1 && calls[i].reply_len == sizeof(SECRET));
    }
    sim_finish(&sim);
}
