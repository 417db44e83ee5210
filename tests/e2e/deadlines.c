/* Timeouts and cancellation, at each stage of a call. */
#include "e2e/rig.h"

#include <unistd.h>

SUITE(deadlines);

static void start_timed(struct tracked *call, uint16_t method, int64_t timeout)
{
    *call = (struct tracked){.call = {.method = method, .timeout_ns = timeout}};
    submit(rig.session, call);
}

Test(deadlines, timeout__with_no_server)
{
    struct tracked call;
    start_server("");
    close_endpoint(rig.server);
    start_client("call_timeout=300ms");
    int64_t start = now_ns();
    start_call(rig.session, &call, ECHO);
    await_status(&call, -ETIMEDOUT);
    cr_assert_geq(now_ns() - start, 299 * MILLISECOND);
    cr_assert_not(call.call.may_have_run);
    assert_mentions(call.reason, "connect");
}

Test(deadlines, timeout__waiting_for_a_slot)
{
    struct tracked first;
    struct tracked second;
    start_pair("", "slots=1");
    start_timed(&first, HOLD, VERVE_FOREVER);
    start_timed(&second, ECHO, 10 * MILLISECOND);
    await_status(&second, -ETIMEDOUT);
    cr_assert_not(second.call.may_have_run);
    run_until(rig.held_count);
    cr_assert_eq(verve_request_time_left(rig.held[0]), INT64_MAX);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    await_status(&first, 0);
    cr_assert_eq(rig.handled, 1);
}

Test(deadlines, timeout__in_the_handler)
{
    struct tracked call;
    start_pair("", "slots=1");
    start_timed(&call, HOLD, 100 * MILLISECOND);
    run_until(rig.held_count);
    cr_assert_leq(verve_request_time_left(rig.held[0]), 101 * MILLISECOND);
    await_status(&call, -ETIMEDOUT);
    cr_assert(call.call.may_have_run);
    run_until(verve_request_cancelled(rig.held[0]));
    cr_assert_lt(verve_request_time_left(rig.held[0]), VERVE_FOREVER);
    assert_ok(verve_reply(rig.held[0], "late", 5));
    check_echo(rig.session);
}

Test(deadlines, time_left__counts_down_from_the_default)
{
    struct tracked call;
    start_pair("", "call_timeout=10h");
    start_call(rig.session, &call, HOLD);
    run_until(rig.held_count);
    int64_t left = verve_request_time_left(rig.held[0]);
    cr_assert(left > 35900 * SECOND && left <= 36001 * SECOND);
    run_for(2 * MILLISECOND);
    cr_assert_lt(verve_request_time_left(rig.held[0]), left);
    cr_assert_not(verve_request_cancelled(rig.held[0]));
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    await_status(&call, 0);
}

static void report_time_left(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data;
    if (len)
        usleep((useconds_t)len * 1000);
    *(int64_t *)arg = verve_request_time_left(request);
    verve_reply(request, NULL, 0);
}

Test(deadlines, time_left__counts_the_slow_run_of_a_quick_handler)
{
    static const char milliseconds[50];
    int64_t left;
    start_pair("", "call_timeout=20s");
    assert_ok(verve_handle(rig.server, OWN, report_time_left, &left, 0));
    for (int i = 100; i >= 0; i--) {
        struct tracked call = {
            .call = {.method = OWN, .request = milliseconds, .request_len = i ? 0 : 50}};
        submit(rig.session, &call);
        await_status(&call, 0);
    }
    cr_assert_lt(left, 20 * SECOND - 49 * MILLISECOND);
}

Test(deadlines, cancel__before_anything_is_sent)
{
    struct tracked calls[2];
    start_pair("", "slots=1");
    for (int i = 0; i < 2; i++)
        start_call(rig.session, &calls[i], ECHO);
    for (int i = 1; i >= 0; i--) {
        assert_ok(verve_cancel(&calls[i].call));
        cr_assert_eq(verve_cancel(&calls[i].call), -EALREADY);
        cr_assert_eq(calls[i].completions, 0);
    }
    for (int i = 0; i < 2; i++) {
        await_status(&calls[i], -ECANCELED);
        cr_assert_not(calls[i].call.may_have_run);
    }
    check_echo(rig.session);
    cr_assert_eq(rig.handled, 1);
}

Test(deadlines, cancel__partly_sent)
{
    static char request[32 * MIB];
    start_pair("", "slots=1");
    struct tracked call = {
        .call = {.method = ECHO, .request = request, .request_len = sizeof(request)}};
    submit(rig.session, &call);
    run_until(counter(rig.server, VERVE_BYTES_RECEIVED) > 100 * KIB);
    assert_ok(verve_cancel(&call.call));
    await_status(&call, -ECANCELED);
    cr_assert_not(call.call.may_have_run);
    check_echo(rig.session);
    cr_assert_eq(rig.handled, 1);
    run_until(counter(rig.server, VERVE_BUFFER_BYTES) == 0);
}

Test(deadlines, cancel__frees_the_slot_before_the_handler_lets_go)
{
    struct tracked first;
    struct tracked second;
    start_pair("", "slots=1");
    start_call(rig.session, &first, HOLD);
    run_until(rig.held_count);
    assert_ok(verve_cancel(&first.call));
    await_status(&first, -ECANCELED);
    cr_assert(first.call.may_have_run);

    start_call(rig.session, &second, ECHO);
    await_status(&second, 0);
    cr_assert(verve_request_cancelled(rig.held[0]));
    assert_ok(verve_fail(rig.held[0], 0));
}

Test(deadlines, cancel__with_the_reply_in_flight)
{
    char response[16] = "untouched";
    struct tracked call = {.call = {.method = HOLD, .response = response, .response_size = 16}};
    start_pair("", "slots=1");
    submit(rig.session, &call);
    run_until(rig.held_count);
    assert_ok(verve_reply(rig.held[0], "late", 5));
    assert_ok(verve_flush(rig.server));
    assert_ok(verve_cancel(&call.call));
    await_status(&call, -ECANCELED);
    check_echo(rig.session);
    cr_assert_str_eq(response, "untouched");
}

Test(deadlines, close__completes_everything_once)
{
    struct tracked calls[3];
    start_pair("", "slots=2");
    for (int i = 0; i < 3; i++)
        start_call(rig.session, &calls[i], HOLD);
    run_until(rig.held_count == 2);
    close_endpoint(rig.client);
    for (int i = 0; i < 3; i++) {
        cr_assert_eq(calls[i].completions, 1);
        cr_assert_eq(calls[i].call.status, -ECANCELED);
        cr_assert_eq(calls[i].call.may_have_run, i < 2);
    }
    run_until(rig.accepted.downs);
    cr_assert(verve_request_cancelled(rig.held[0]));
    assert_ok(verve_reply(rig.held[0], NULL, 0));
}
