#include "e2e/rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

SUITE(sessions);

static void check_refused(verve_session *session, int status, const char *words)
{
    struct tracked call;
    start_call(session, &call, ECHO);
    await_status(&call, status);
    cr_assert_not(call.call.may_have_run);
    assert_mentions(call.reason, words);
    assert_ok(verve_disconnect(session));
}

Test(sessions, handshake__settles_on_the_smaller_terms)
{
    start_pair("slots=256 window=16 mtu=1024", "slots=1024 window=1024 max_message=1M tos=160");
    verve_session *ends[] = {rig.session, rig.accepted.last};
    for (int i = 0; i < 2; i++) {
        struct verve_session_info info = describe(ends[i]);
        cr_assert_eq(info.accepted, i);
        cr_assert_eq(info.slots, 256);
        cr_assert_leq(info.window, 16);
        cr_assert_eq(info.mtu, 1024);
        cr_assert_eq(info.max_message, MIB);
        cr_assert_eq(info.tos, 160);
    }
    cr_assert_str_eq(describe(rig.session).peer, rig.address);
}

Test(sessions, events__one_up_and_one_down)
{
    start_pair("", "");
    verve_session_set_user(rig.accepted.last, &rig);
    struct tracked call;
    start_call(rig.session, &call, HOLD);
    run_until(rig.held_count);
    assert_ok(verve_disconnect(rig.session));
    await_status(&call, -ECANCELED);
    run_until(rig.accepted.downs);
    cr_assert_eq(rig.accepted.status, -ECONNRESET);
    cr_assert_eq(verve_session_user(verve_request_session(rig.held[0])), &rig);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    run_for(20 * MILLISECOND);
    cr_assert(rig.accepted.ups == 1 && rig.accepted.downs == 1);
    cr_assert(rig.connected.ups == 1 && rig.connected.downs == 0);
}

Test(sessions, connect__before_the_server_starts)
{
    struct tracked patient;
    struct tracked hasty = {.call = {.method = ECHO, .flags = VERVE_CALL_FAIL_FAST}};
    start_server("");
    close_endpoint(rig.server);
    start_client("");
    start_call(rig.session, &patient, ECHO);
    submit(rig.session, &hasty);
    await_status(&hasty, -ENOTCONN);
    assert_mentions(hasty.reason, "refused");
    start_server("");
    await_status(&patient, 0);
}

Test(sessions, reconnect__replays_nothing)
{
    struct tracked call;
    start_pair("", "");
    start_call(rig.session, &call, HOLD);
    run_until(rig.held_count);
    close_endpoint(rig.server);
    await_status(&call, -ECONNRESET);
    cr_assert(call.call.may_have_run);
    cr_assert_eq(rig.connected.status, -ECONNRESET);
    cr_assert_eq(describe(rig.session).transport, VERVE_TRANSPORT_NONE);
    start_server("");
    check_echo_of(rig.session, 100 * KIB);
    cr_assert_eq(rig.handled, 2);
    cr_assert(rig.connected.ups == 2 && rig.connected.downs == 1);
}

Test(sessions, disconnect__by_the_server)
{
    start_pair("", "");
    assert_ok(verve_disconnect(rig.accepted.last));
    run_until(rig.connected.ups == 2);
    check_echo(rig.session);
}

Test(sessions, drain__finishes_old_requests_and_refuses_new_ones)
{
    struct tracked old;
    struct tracked late = {.call = {.method = ECHO, .flags = VERVE_CALL_FAIL_FAST}};
    start_pair("", "");
    start_call(rig.session, &old, HOLD);
    run_until(rig.held_count);
    cr_assert_eq(verve_drain(rig.server, MILLISECOND), -ETIMEDOUT);
    submit(rig.session, &late);
    await_status(&late, -ESHUTDOWN);
    cr_assert_not(late.call.may_have_run);
    assert_ok(verve_reply(rig.held[0], "done", 5));
    assert_ok(verve_drain(rig.server, PATIENCE));
    close_endpoint(rig.server);
    await_status(&old, 0);
}

Test(sessions, connect__past_max_sessions)
{
    start_pair("max_sessions=1", "");
    check_refused(dial(rig.client, rig.address, ""), -EUSERS, "max_sessions");
    cr_assert_geq(counter(rig.server, VERVE_REFUSALS), 1);
    check_echo(rig.session);
}

Test(sessions, connect__with_a_class_that_is_not_allowed)
{
    start_pair("allow_tos=104-106", "");
    check_refused(dial(rig.client, rig.address, "tos=160"), -EACCES, "allow_tos");
}

Test(sessions, connect__from_an_address_that_is_not_allowed)
{
    start_server("allow=192.0.2.0/24");
    start_client("");
    check_refused(rig.session, -EACCES, "allow");
}

static void key_setting(char *setting, size_t size, char *path, const char *secret)
{
    int fd = mkstemp(path);
    cr_assert_gt(dprintf(fd, "%s\n", secret), 0);
    close(fd);
    snprintf(setting, size, "key_file=%s", path);
}

Test(sessions, connect__with_the_right_key_and_others)
{
    char paths[2][32] = {"/tmp/verve-key-XXXXXX", "/tmp/verve-key-XXXXXX"};
    char settings[2][64];
    unsetenv("E2E_KEY_FILE");
    key_setting(settings[0], 64, paths[0], "the secret that both ends hold, long enough");
    key_setting(settings[1], 64, paths[1], "the secret of some other service altogether");
    start_pair(settings[0], settings[0]);
    check_echo(rig.session);
    close_endpoint(rig.client);
    start_client(settings[1]);
    unlink(paths[0]);
    unlink(paths[1]);
    check_refused(rig.session, -EACCES, "key");
    close_endpoint(rig.client);
    start_client("");
    check_refused(rig.session, -EACCES, "key");
}

Test(sessions, connect__to_a_bad_address)
{
    verve_session *session;
    verve_endpoint *endpoint = open_endpoint("");
    cr_assert_eq(verve_connect(endpoint, "no-port", NULL, &session), -EINVAL);
    assert_mentions(verve_errmsg(), "no-port");
}

Test(sessions, connect_and_close__leave_nothing_behind)
{
    start_pair("", "");
    int descriptors = count_entries("/proc/self/fd");
    for (int i = 0; i < 50; i++) {
        verve_session *session = dial(rig.client, rig.address, "");
        if (i % 3)
            check_echo_of(session, i % 3 == 1 ? 1 : 40 * KIB);
        assert_ok(verve_disconnect(session));
    }
    run_until(counter(rig.server, VERVE_SESSIONS) == 1 && counter(rig.client, VERVE_SESSIONS) == 1);
    run_until(count_entries("/proc/self/fd") <= descriptors);
    cr_assert_eq(rig.accepted.ups, rig.accepted.downs + 1);
}

Test(sessions, a_busy_loop__is_not_taken_for_dead)
{
    struct tracked call;
    start_pair("peer_timeout=400ms", "peer_timeout=400ms");
    set_paused(rig.server, true);
    start_call(rig.session, &call, ECHO);
    run_for(SECOND);
    set_paused(rig.server, false);
    await_status(&call, 0);
    cr_assert_eq(rig.connected.downs + rig.accepted.downs, 0);
    cr_assert_eq(rig.handled, 1);
    cr_assert_eq(counter(rig.client, VERVE_RETRANSMITS), 0);
}

Test(sessions, close__replies_that_have_arrived_still_count)
{
    static struct tracked calls[100];
    static char request[900];
    start_pair("slots=128 mtu=1024 congestion_control=no", "slots=128");
    if (link_under_test() == VERVE_TRANSPORT_RC)
        cr_skip_test("an RC queue pair holds too few replies for a client that is not polling");
    for (int i = 0; i < 100; i++)
        start_call(rig.session, &calls[i], HOLD);
    run_until(rig.held_count == 100);
    for (int i = 0; i < 100; i++)
        assert_ok(verve_reply(rig.held[i], request, sizeof(request)));
    set_paused(rig.client, true);
    run_for(50 * MILLISECOND);
    close_endpoint(rig.server);
    for (; !rig.connected.downs; verve_poll(rig.client))
        usleep(10000);
    for (int i = 0; i < 100; i++)
        await_status(&calls[i], 0);
}

Test(sessions, drain__is_not_done_until_the_client_confirms)
{
    struct tracked call;
    start_pair("peer_timeout=1h", "");
    start_call(rig.session, &call, HOLD);
    run_until(rig.held_count);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    cr_assert_eq(verve_drain(rig.server, 20 * MILLISECOND), -ETIMEDOUT);
    assert_mentions(verve_errmsg(), "not confirmed");
    await_status(&call, 0);
}

static void turn_away(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    verve_session *session = verve_request_session(request);
    assert_ok(verve_fail(request, 1));
    assert_ok(verve_disconnect(session));
}

Test(sessions, disconnect__from_a_handler_stops_the_requests_behind_it)
{
    struct tracked login;
    struct tracked empty = {.call.method = ECHO};
    start_pair("", "");
    check_echo(rig.session);
    assert_ok(verve_handle(rig.server, OWN, turn_away, NULL, 0));
    start_call(rig.session, &login, OWN);
    submit(rig.session, &empty);
    await_status(&empty, -ECONNRESET);
    await_status(&login, -EREMOTEIO);
    cr_assert_eq(rig.handled, 1);
}
