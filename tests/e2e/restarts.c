/* A server drains, and another takes its address. */
#include "e2e/rig.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

SUITE(restarts);

/* One thread polls both ends, so the drain itself can only be begun. */
static verve_endpoint *begin_drain(void)
{
    int result = verve_drain(rig.server, 0);
    cr_assert(!result || result == -ETIMEDOUT);
    return rig.server;
}

Test(restarts, calls_that_were_not_taken__wait_for_the_successor_or_fail_safely)
{
    static char large[MIB];
    struct tracked calls[] = {
        {.call = {.method = ECHO}},
        {.call = {.method = ECHO, .flags = VERVE_CALL_FAIL_FAST}},
        {.call = {.method = HOLD, .request = large, .request_len = sizeof(large)}},
        {.call = {.method = ECHO}}, /* has no slot */
    };
    start_pair("", "slots=3");
    verve_endpoint *old = begin_drain();
    for (size_t i = 0; i < COUNT_OF(calls); i++)
        submit(rig.session, &calls[i]);
    await_status(&calls[1], -ESHUTDOWN);
    cr_assert_eq(calls[1].call.may_have_run, 0);
    run_until(rig.connected.downs);
    cr_assert_eq(rig.connected.status, -ESHUTDOWN);
    cr_assert_eq(rig.handled, 0);
    close_endpoint(old);

    start_server("");
    await_status(&calls[0], 0);
    await_status(&calls[3], 0);
    run_until(rig.held_count);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    await_status(&calls[2], 0);
    cr_assert(rig.connected.ups == 2 && rig.connected.downs == 1);
}

Test(restarts, an_idle_clients_first_call__succeeds)
{
    start_pair("", "slots=300");
    check_echo(rig.session);
    close_endpoint(begin_drain());
    start_server("");
    check_echo(rig.session);
}

Test(restarts, a_waiting_call__keeps_its_deadline_and_can_be_cancelled)
{
    struct tracked hasty = {.call = {.method = ECHO, .timeout_ns = 100 * MILLISECOND}};
    struct tracked cancelled;
    start_pair("", "");
    close_endpoint(begin_drain());
    submit(rig.session, &hasty);
    start_call(rig.session, &cancelled, ECHO);
    await_status(&hasty, -ETIMEDOUT);
    assert_ok(verve_cancel(&cancelled.call));
    await_status(&cancelled, -ECANCELED);
    cr_assert(!cancelled.call.may_have_run);
}

static void start_successor_beside_a_long_call(struct tracked *long_call)
{
    start_pair("", "");
    start_call(rig.session, long_call, HOLD);
    run_until(rig.held_count);
    begin_drain();
    run_until(rig.connected.downs);
    cr_assert_eq(describe(rig.session).transport, VERVE_TRANSPORT_NONE);
    start_server("");
    check_echo(rig.session);
    cr_assert_eq(describe(rig.session).transport, link_under_test());
    cr_assert_eq(long_call->completions, 0);
}

Test(restarts, new_calls__go_to_the_successor_while_old_ones_finish)
{
    struct tracked calls[2];
    start_successor_beside_a_long_call(&calls[0]);
    start_call(rig.session, &calls[1], HOLD);
    run_until(rig.held_count == 2);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    await_status(&calls[0], 0);
    run_until(counter(rig.server, VERVE_SESSIONS) == 2);
    check_echo(rig.session);
    assert_ok(verve_reply(rig.held[1], NULL, 0));
    await_status(&calls[1], 0);
    run_until(counter(rig.server, VERVE_DISCONNECTS) == 1);
    check_echo(rig.session);
    cr_assert(rig.connected.ups == 2 && rig.connected.downs == 1);
    cr_assert_eq(rig.connected.last, rig.session);
}

Test(restarts, disconnecting__ends_the_calls_at_both_servers)
{
    struct tracked calls[2];
    start_successor_beside_a_long_call(&calls[0]);
    start_call(rig.session, &calls[1], HOLD);
    assert_ok(verve_disconnect(rig.session));
    await_status(&calls[0], -ECANCELED);
    await_status(&calls[1], -ECANCELED);
    run_until(rig.accepted.downs == 2);
}

Test(restarts, fail_fast_invocations_alone__let_the_session_reconnect)
{
    start_pair("", "");
    close_endpoint(rig.server);
    run_until(rig.connected.downs);
    set_paused(rig.client, true);
    start_server("");
    struct verve_call call = {
        .method = ECHO, .flags = VERVE_CALL_FAIL_FAST, .timeout_ns = MILLISECOND};
    run_until(verve_invoke(rig.session, &call) != -ENOTCONN);
}

Test(restarts, with_reuse_port__a_successor_can_bind_first)
{
    start_pair("reuse_port=yes", "");
    struct sockaddr_in address = {
        AF_INET, htons((uint16_t)strtol(strrchr(rig.address, ':') + 1, NULL, 10)), {0}, {0}};
    for (int reuse = 0; reuse < 2; reuse++) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &reuse, sizeof(reuse));
        cr_assert_eq(bind(fd, (struct sockaddr *)&address, sizeof(address)), reuse - 1);
        close(fd);
    }
}

Test(restarts, an_inherited_socket__is_used_and_outlasts_its_server)
{
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {0}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    cr_assert(!bind(fd, (struct sockaddr *)&address, sizeof(address)) && !listen(fd, 8) &&
              !getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}));
    char number[16];
    snprintf(number, sizeof(number), "%d", getpid());
    setenv("LISTEN_PID", number, 1);
    snprintf(number, sizeof(number), "%d", fd - 2);
    setenv("LISTEN_FDS", number, 1);
    snprintf(rig.address, sizeof(rig.address), "127.0.0.1:%u", ntohs(address.sin_port));
    start_pair("", "");
    close_endpoint(begin_drain());
    start_server("");
    check_echo(rig.session);
    close(fd);
}
