#include "e2e/rig.h"

#include <stdio.h>
#include <stdlib.h>

SUITE(pools);

#define SERVERS 3

static verve_endpoint *servers[SERVERS];
static char addresses[SERVERS][64];
static verve_session *pool;

static void open_server(int i, const char *settings)
{
    servers[i] = open_endpoint(settings);
    serve(servers[i], addresses[i]);
    memcpy(addresses[i], rig.address, sizeof(addresses[i]));
}

static const char *client_settings = "";

static void start_pool(const char *server_settings)
{
    char list[sizeof(addresses) + 8];
    for (int i = 0; i < SERVERS; i++)
        memcpy(addresses[i], rig.address, sizeof(addresses[i]));
    for (int i = 0; i < SERVERS; i++)
        open_server(i, server_settings);
    snprintf(list, sizeof(list), "%s,%s, %s", addresses[0], addresses[1], addresses[2]);
    rig.client = open_endpoint(client_settings);
    assert_ok(verve_connect_pool(rig.client, list, NULL, &pool));
    run_until(counter(rig.client, VERVE_SESSIONS) == SERVERS);
}

static void start_flagged(struct tracked *tracked, uint16_t method, uint16_t flags)
{
    *tracked = (struct tracked){
        .call = {.method = method, .flags = flags, .request = "ping", .request_len = 5}};
    submit(pool, tracked);
}

/* The first server that has had more requests than `before`. */
static int busy_server(const uint64_t *before)
{
    int i = 0;
    while (counter(servers[i], VERVE_REQUESTS) == before[i])
        cr_assert_lt(++i, SERVERS);
    return i;
}

Test(pools, calls__spread_over_the_servers)
{
    struct tracked calls[60];
    start_pool("");
    cr_assert(rig.connected.ups == 1 && rig.connected.last == pool);
    cr_assert_eq(describe(pool).transport, link_under_test());
    for (int i = 0; i < 60; i++)
        start_call(pool, &calls[i], HOLD);
    run_until(rig.held_count == 60);
    for (int i = 0; i < SERVERS; i++)
        cr_assert_geq(counter(servers[i], VERVE_REQUESTS), 10);
    assert_ok(verve_cancel(&calls[0].call));
    cr_assert_eq(verve_cancel(&calls[0].call), -EALREADY);
    await_status(&calls[0], -ECANCELED);
    check_echo_of(pool, 100 * KIB);
    assert_ok(verve_disconnect(pool));
    for (int i = 1; i < 60; i++)
        await_status(&calls[i], -ECANCELED);
    run_until(rig.accepted.downs == SERVERS);
    cr_assert_eq(rig.connected.downs, 0);
}

Test(pools, a_rolling_restart__fails_no_call)
{
    struct tracked calls[16];
    start_pool("");
    for (int server = 0; server < SERVERS; server++) {
        for (int i = 0; i < 16; i++)
            start_call(pool, &calls[i], ECHO);
        verve_drain(servers[server], 0);
        for (int i = 0; i < 16; i++)
            await_status(&calls[i], 0);
        close_endpoint(servers[server]);
        check_echo(pool);
        open_server(server, "");
        run_until(counter(servers[server], VERVE_SESSIONS));
    }
    cr_assert_eq(rig.handled, 17 * SERVERS, "none ran twice");
    cr_assert_gt(counter(rig.client, VERVE_RETRIES), 0);
}

Test(pools, a_lost_server__fails_only_what_may_have_run_and_is_not_idempotent)
{
    struct tracked call;
    uint64_t before[SERVERS] = {0};
    start_pool("");
    start_flagged(&call, HOLD, VERVE_CALL_IDEMPOTENT);
    run_until(rig.held_count == 1);
    assert_ok(verve_disconnect(verve_request_session(rig.held[0])));
    run_until(rig.held_count == 2);
    assert_ok(verve_reply(rig.held[1], "again", 6));
    await_status(&call, 0);
    cr_assert_str_eq(call.reply, "again");

    for (int i = 0; i < SERVERS; i++)
        before[i] = counter(servers[i], VERVE_REQUESTS);
    start_flagged(&call, HOLD, 0);
    run_until(rig.held_count == 3);
    close_endpoint(servers[busy_server(before)]);
    await_status(&call, -ECONNRESET);
    cr_assert(call.call.may_have_run && rig.held_count == 3);
}

Test(pools, a_call_that_kills_its_servers__is_given_up)
{
    struct tracked call;
    start_pool("");
    start_flagged(&call, HOLD, VERVE_CALL_IDEMPOTENT);
    for (int i = 0; i < 3; i++) {
        run_until(rig.held_count > i);
        assert_ok(verve_disconnect(verve_request_session(rig.held[i])));
    }
    await_status(&call, -ECONNRESET);
}

Test(pools, with_no_server_up__calls_wait_or_say_why)
{
    struct tracked patient;
    struct tracked hasty = {.call = {.method = ECHO, .timeout_ns = 5 * MILLISECOND}};
    start_pool("");
    for (int i = 0; i < SERVERS; i++)
        close_endpoint(servers[i]);
    run_until(rig.connected.downs == 1);
    start_call(pool, &patient, ECHO);
    submit(pool, &hasty);
    await_status(&hasty, -ETIMEDOUT);
    assert_mentions(hasty.reason, "none of the pool's 3 servers is up");
    start_flagged(&hasty, ECHO, VERVE_CALL_FAIL_FAST);
    await_status(&hasty, -ENOTCONN);
    cr_assert_not(hasty.call.may_have_run);
    open_server(1, "");
    await_status(&patient, 0);
    cr_assert_eq(rig.connected.ups, 2);
}

Test(pools, a_hedge__answers_for_a_server_that_does_not)
{
    char response[8];
    start_pool("");
    check_echo(pool);
    for (int round = 0; round < 2; round++) {
        struct tracked call = {.call = {.method = HOLD,
                                        .flags = VERVE_CALL_IDEMPOTENT | VERVE_CALL_HEDGE,
                                        .response = round ? response : NULL,
                                        .response_size = sizeof(response)}};
        rig.held_count = 0;
        submit(pool, &call);
        run_until(rig.held_count == 2);
        assert_ok(verve_reply(rig.held[1], "second", 7));
        await_status(&call, 0);
        cr_assert_str_eq(call.reply, "second");
        run_until(verve_request_cancelled(rig.held[0]));
    }
    cr_assert_str_eq(response, "second");
    cr_assert_eq(counter(rig.client, VERVE_HEDGES), 2);
}

Test(pools, hedges__keep_to_the_budget)
{
    struct tracked calls[60];
    start_pool("");
    check_echo(pool);
    for (int i = 0; i < 60; i++)
        start_flagged(&calls[i], HOLD, VERVE_CALL_IDEMPOTENT | VERVE_CALL_HEDGE);
    run_until(counter(rig.client, VERVE_HEDGES) >= 10);
    run_for(20 * MILLISECOND);
    cr_assert_eq(counter(rig.client, VERVE_HEDGES), 10);
    close_endpoint(rig.client);
    for (int i = 0; i < 60; i++)
        cr_assert(calls[i].completions == 1 && calls[i].call.status == -ECANCELED);
}

Test(pools, a_name__stands_for_its_addresses)
{
    char name[64];
    rig.server = open_endpoint("");
    serve(rig.server, "127.0.0.1:0");
    snprintf(name, sizeof(name), "localhost%s", strrchr(rig.address, ':'));
    assert_ok(verve_connect_pool(rig.server, name, NULL, &pool));
    check_echo(pool);
    cr_assert_str_eq(describe(pool).peer, rig.address);
}

Test(pools, a_bad_list__is_refused)
{
    rig.client = open_endpoint("");
    cr_assert_eq(verve_connect_pool(rig.client, " , ", NULL, &pool), -EINVAL);
    cr_assert_eq(verve_connect_pool(rig.client, NULL, NULL, &pool), -EINVAL);
    cr_assert_eq(verve_connect_pool(rig.client, "portless", NULL, &pool), -EINVAL);
    assert_mentions(verve_errmsg(), "portless");
    cr_assert_null(pool);
}

Test(pools, submit__is_refused_once_every_server_is_full)
{
    static struct tracked calls[2 * SERVERS];
    struct verve_call extra = {.method = ECHO};
    client_settings = "slots=1 max_queued=1";
    start_pool("");
    for (int i = 0; i < SERVERS; i++)
        while (!counter(servers[i], VERVE_REQUESTS))
            check_echo(pool);
    for (int i = 0; i < 2 * SERVERS; i++)
        start_call(pool, &calls[i], HOLD);
    extra.done = calls[0].call.done;
    cr_assert_eq(verve_submit(pool, &extra), -ENOBUFS);
    run_until(rig.held_count == SERVERS);
    for (int i = 0; i < 2 * SERVERS; i++)
        cr_assert_eq(calls[i].completions, 0, "%s", calls[i].reason);
}
