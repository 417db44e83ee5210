/* verve_wait, and another event loop asleep on verve_fd. */
#include "e2e/rig.h"

#include <poll.h>
#include <pthread.h>

SUITE(sleeping);

/* Returns whether the descriptor woke it, or there was work. */
static bool sleep_on(verve_endpoint *endpoint, int timeout_ms)
{
    struct pollfd wanted = {.fd = verve_fd(endpoint), .events = POLLIN};
    bool woken = verve_arm(endpoint) == -EAGAIN || poll(&wanted, 1, timeout_ms) == 1;
    verve_poll(endpoint);
    return woken;
}

static void set_flag(void *flag)
{
    *(bool *)flag = true;
}

static bool stopping;

static void *serve_asleep(void *arg)
{
    (void)arg;
    verve_attach(rig.server);
    while (!stopping)
        sleep_on(rig.server, -1);
    verve_detach(rig.server);
    return NULL;
}

/* A heartbeat does not reach the loop, and RC has no timer that would hide a lost wake-up. */
Test(sleeping, no_wake_up_is_lost)
{
    pthread_t thread;
    start_server("");
    start_client("spin=0 call_timeout=none");
    assert_ok(verve_detach(rig.server));
    cr_assert_eq(pthread_create(&thread, NULL, serve_asleep, NULL), 0);
    static char request[100 * KIB];
    for (int i = 0; i < 1000; i++) {
        struct verve_call call = {
            .method = ECHO, .request = request, .request_len = i % 100 ? 8 : sizeof(request)};
        assert_ok(verve_invoke(rig.session, &call));
        for (int64_t until = now_ns() + i % 50 * 200; now_ns() < until;)
            continue;
    }
    assert_ok(verve_post(rig.server, set_flag, &stopping));
    pthread_join(thread, NULL);
    assert_ok(verve_attach(rig.server));
    cr_assert_eq(rig.handled, 1000);
}

Test(sleeping, an_idle_endpoint_is_left_asleep)
{
    start_pair("peer_timeout=2s", "peer_timeout=2s");
    check_echo(rig.session);
    run_for(200 * MILLISECOND);
    int wake_ups = 0;
    for (int64_t end = now_ns() + SECOND; now_ns() < end;)
        wake_ups += sleep_on(rig.server, 50) + sleep_on(rig.client, 50);
    cr_assert_leq(wake_ups, 6);
}

Test(sleeping, a_timeout_wakes_the_descriptor)
{
    struct tracked call = {.call = {.method = HOLD, .timeout_ns = 50 * MILLISECOND}};
    start_pair("", "");
    submit(rig.session, &call);
    while (!call.completions)
        cr_assert(sleep_on(rig.client, PATIENCE / MILLISECOND));
    cr_assert_eq(call.call.status, -ETIMEDOUT);
}

Test(sleeping, the_end_of_a_session_wakes_the_descriptor)
{
    start_pair("", "");
    close_endpoint(rig.client);
    while (!rig.accepted.downs)
        cr_assert(sleep_on(rig.server, PATIENCE / MILLISECOND));
}

Test(sleeping, wait__returns_0_after_its_timeout)
{
    verve_endpoint *endpoint = open_endpoint("");
    int64_t start = now_ns();
    cr_assert_eq(verve_wait(endpoint, 30 * MILLISECOND), 0);
    cr_assert_geq(now_ns() - start, 29 * MILLISECOND);
}

static bool becomes_readable(verve_endpoint *endpoint, int ms)
{
    return poll(&(struct pollfd){.fd = verve_fd(endpoint), .events = POLLIN}, 1, ms) == 1;
}

static void arm_when_quiet(verve_endpoint *endpoint)
{
    run_until(!verve_arm(endpoint) && !becomes_readable(endpoint, 20));
}

Test(sleeping, work_that_is_left_after_arming__wakes_the_descriptor)
{
    struct tracked call;
    start_pair("", "call_timeout=none");
    arm_when_quiet(rig.client);
    start_call(rig.session, &call, HOLD);
    cr_assert(becomes_readable(rig.client, 10000));
    run_until(rig.held_count);
    arm_when_quiet(rig.server);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    cr_assert(becomes_readable(rig.server, 10000));
    await_status(&call, 0);

    start_call(rig.session, &call, HOLD);
    run_until(rig.held_count == 2);
    arm_when_quiet(rig.client);
    assert_ok(verve_cancel(&call.call));
    cr_assert(becomes_readable(rig.client, 10000));
    await_status(&call, -ECANCELED);
}
