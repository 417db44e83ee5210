#include "e2e/rig.h"

#include <stdlib.h>

SUITE(calls);

Test(calls, submit__before_the_handshake_is_done)
{
    start_server("");
    start_client("");
    check_echo(rig.session);
    cr_assert_eq(describe(rig.session).transport, link_under_test());
    cr_assert_eq(rig.handled, 1);
}

Test(calls, echo__every_size_around_a_packet)
{
    start_pair("", "mtu=256");
    cr_assert_eq(describe(rig.session).mtu, 256);
    for (size_t len = 0; len < 520; len++)
        check_echo_of(rig.session, len);
}

Test(calls, echo__either_side_of_each_power_of_two)
{
    start_pair("", "");
    for (size_t len = 512; len <= MIB; len *= 2)
        for (size_t near = len - 1; near <= len + 1; near++)
            check_echo_of(rig.session, near);
    for (size_t headers = 16; headers <= 64; headers += 8) {
        check_echo_of(rig.session, describe(rig.session).mtu - headers);
        check_echo_of(rig.session, describe(rig.session).mtu - headers + 1);
    }
}

Test(calls, echo__the_default_maximum)
{
    start_pair("", "");
    uint64_t pinned = counter(rig.client, VERVE_PINNED_BYTES);
    cr_assert_eq(describe(rig.session).max_message, 64 * MIB);
    check_echo_of(rig.session, 64 * MIB);
    cr_assert_eq(counter(rig.client, VERVE_PINNED_BYTES), pinned);
}

Test(calls, submit__above_the_smaller_maximum)
{
    static char request[10001];
    start_server("max_message=10000");
    start_client("");
    struct tracked early = {.call = {.method = ECHO, .request = request, .request_len = 10001}};
    submit(rig.session, &early);
    await_status(&early, -EMSGSIZE);
    cr_assert_not(early.call.may_have_run);

    cr_assert_eq(verve_submit(rig.session, &early.call), -EMSGSIZE);
    assert_mentions(verve_errmsg(), "max_message of 10000");
    check_echo_of(rig.session, 10000);
    cr_assert_eq(rig.handled, 1);
}

Test(calls, reply__above_the_maximum)
{
    static char reply[1001];
    struct tracked call;
    start_pair("", "max_message=1000");
    start_call(rig.session, &call, HOLD);
    run_until(rig.held_count);
    cr_assert_eq(verve_reply(rig.held[0], reply, sizeof(reply)), -EMSGSIZE);
    await_status(&call, -EMSGSIZE);
    cr_assert(call.call.may_have_run);
}

Test(calls, reply__larger_than_its_buffer)
{
    static char request[200000];
    const size_t sizes[] = {9, 5000, sizeof(request)};
    char response[16] = "untouched";
    start_pair("", "slots=1");
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct tracked call = {.call = {.method = ECHO,
                                        .request = request,
                                        .request_len = sizes[i],
                                        .response = response,
                                        .response_size = 8}};
        submit(rig.session, &call);
        await_status(&call, -EOVERFLOW);
        cr_assert_eq(call.call.reply_len, sizes[i]);
        cr_assert_str_eq(response, "untouched");
    }
    check_echo(rig.session);
}

Test(calls, reply__large_with_no_response_buffer)
{
    static char request[300000];
    fill(request, sizeof(request), 1);
    start_pair("", "");
    struct tracked call = {
        .call = {.method = ECHO, .request = request, .request_len = sizeof(request)}};
    submit(rig.session, &call);
    await_status(&call, 0);
    cr_assert_eq(call.call.reply_len, sizeof(request));
    cr_assert(is_filled(call.reply, sizeof(call.reply), 1));
}

Test(calls, method__unknown_or_removed)
{
    const uint16_t methods[] = {0, ECHO, UINT16_MAX};
    start_pair("", "");
    assert_ok(verve_handle(rig.server, ECHO, NULL, NULL, 0));
    for (size_t i = 0; i < COUNT_OF(methods); i++) {
        struct tracked call;
        start_call(rig.session, &call, methods[i]);
        await_status(&call, -ENOSYS);
        cr_assert_not(call.call.may_have_run);
        assert_mentions(call.reason, "no handler");
    }
    assert_ok(verve_drain(rig.server, PATIENCE));
}

Test(calls, fail__carries_the_code)
{
    struct tracked call;
    start_pair("", "");
    start_call(rig.session, &call, HOLD);
    run_until(rig.held_count);
    assert_ok(verve_fail(rig.held[0], 404));
    await_status(&call, -EREMOTEIO);
    cr_assert_eq(call.call.code, 404);
    cr_assert(call.call.may_have_run);
}

Test(calls, reply__deferred_and_out_of_order)
{
    static struct tracked calls[8];
    start_pair("", "");
    for (int i = 0; i < 8; i++)
        start_call(rig.session, &calls[i], HOLD);
    run_until(rig.held_count == 8);
    for (int i = 7; i >= 0; i--) {
        cr_assert_eq(calls[i].completions, 0);
        assert_ok(verve_reply(rig.held[i], &(char){(char)i}, 1));
        await_status(&calls[i], 0);
        cr_assert_eq(calls[i].reply[0], i);
    }
}

Test(calls, reply_slot__small_and_large)
{
    const size_t sizes[] = {40, 2000, 100000};
    static char response[100000];
    start_pair("", "");
    for (int i = 0; i < 3; i++) {
        struct tracked call = {
            .call = {.method = HOLD, .response = response, .response_size = sizeof(response)}};
        submit(rig.session, &call);
        run_until(rig.held_count > i);
        void *slot = verve_reply_slot(rig.held[i], sizes[i]);
        fill(slot, sizes[i], 7);
        assert_ok(verve_reply(rig.held[i], slot, sizes[i]));
        await_status(&call, 0);
        cr_assert_eq(call.call.reply_len, sizes[i]);
        cr_assert(is_filled(response, sizes[i], 7));
    }
}

static const void *kept[HELD_MAX];

static void keep(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    kept[rig.held_count] = verve_keep(request);
    rig.held[rig.held_count++] = request;
}

Test(calls, keep__more_requests_than_the_ring_holds)
{
    static struct tracked calls[HELD_MAX];
    static char requests[HELD_MAX][48];
    start_pair("receive_ring=16 slots=512", "slots=512");
    assert_ok(verve_handle(rig.server, OWN, keep, NULL, 0));
    for (int i = 0; i < HELD_MAX; i++) {
        fill(requests[i], 48, (unsigned)i);
        calls[i].call =
            (struct verve_call){.method = OWN, .request = requests[i], .request_len = 48};
        submit(rig.session, &calls[i]);
        run_until(rig.held_count > i);
    }
    check_echo(rig.session);
    for (int i = 0; i < HELD_MAX; i++)
        assert_ok(verve_reply(rig.held[i], kept[i], 48));
    for (int i = 0; i < HELD_MAX; i++) {
        await_status(&calls[i], 0);
        cr_assert(is_filled(calls[i].reply, 48, (unsigned)i));
    }
    run_until(counter(rig.server, VERVE_BUFFER_BYTES) == 0);
}

Test(calls, submit__queues_up_to_the_limit)
{
    static struct tracked calls[7];
    start_pair("", "slots=2 max_queued=4");
    for (int i = 0; i < 6; i++)
        start_call(rig.session, &calls[i], ECHO);
    calls[6].call = (struct verve_call){.method = ECHO, .done = calls[0].call.done};
    cr_assert_eq(verve_submit(rig.session, &calls[6].call), -ENOBUFS);
    assert_mentions(verve_errmsg(), "max_queued");
    for (int i = 0; i < 6; i++)
        await_status(&calls[i], 0);
    cr_assert_eq(calls[6].completions, 0);
}

Test(calls, submit__ready_calls_share_a_packet)
{
    static struct tracked calls[8];
    start_pair("", "");
    for (int i = 0; i < 8; i++)
        start_call(rig.session, &calls[i], ECHO);
    assert_ok(verve_flush(rig.client));
    cr_assert_eq(counter(rig.client, VERVE_PACKETS_SENT), 1);
    for (int i = 0; i < 8; i++)
        await_status(&calls[i], 0);
}

Test(calls, submit__misuse)
{
    struct tracked call;
    start_pair("", "");
    cr_assert_eq(verve_submit(rig.session, &(struct verve_call){.method = ECHO}), -EINVAL);
    start_call(rig.session, &call, ECHO);
    cr_assert_eq(verve_submit(rig.session, &call.call), -EBUSY);
    await_status(&call, 0);
    cr_assert_eq(verve_submit(rig.accepted.last, &call.call), -EINVAL);
    call.call.body_count = 1;
    cr_assert_eq(verve_submit(rig.session, &call.call), -EINVAL);
}

Test(calls, invoke__an_endpoint_calls_itself)
{
    start_server("");
    verve_session *session = dial(rig.server, rig.address, "");
    struct verve_call call = {.method = ECHO, .request = "hello", .request_len = 6};
    assert_ok(verve_invoke(session, &call));
    cr_assert_str_eq(call.reply, "hello");
    call.method = OWN;
    cr_assert_eq(verve_invoke(session, &call), -ENOSYS);
    assert_mentions(verve_errmsg(), "no handler");
}

static void try_to_block(verve_request *request, const void *data, size_t len, void *session)
{
    (void)data, (void)len;
    cr_assert_eq(verve_invoke(session, &(struct verve_call){.method = ECHO}), -EDEADLK);
    cr_assert_eq(verve_poll(rig.server), -EDEADLK);
    cr_assert_eq(verve_close(rig.server), -EDEADLK);
    verve_reply(request, NULL, 0);
}

Test(calls, invoke__inside_the_loop)
{
    struct tracked call;
    start_pair("", "");
    assert_ok(verve_handle(rig.server, OWN, try_to_block, dial(rig.server, rig.address, ""), 0));
    start_call(rig.session, &call, OWN);
    await_status(&call, 0);
}

Test(calls, reassembly__senders_wait_for_room)
{
    static struct tracked calls[12];
    static char request[200 * KIB];
    fill(request, sizeof(request), 3);
    start_pair("max_reassembly=450K", "");
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        calls[i].call =
            (struct verve_call){.method = ECHO, .request = request, .request_len = sizeof(request)};
        submit(rig.session, &calls[i]);
    }
    for (; rig.handled < (int)COUNT_OF(calls); turn())
        cr_assert_leq(counter(rig.server, VERVE_BUFFER_BYTES), 450 * KIB);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        await_status(&calls[i], 0);
        cr_assert(is_filled(calls[i].reply, sizeof(calls[i].reply), 3));
    }
}

Test(calls, reassembly__a_request_that_could_never_fit)
{
    static char request[100 * KIB];
    start_pair("max_reassembly=64K", "");
    struct tracked call = {
        .call = {.method = ECHO, .request = request, .request_len = sizeof(request)}};
    submit(rig.session, &call);
    await_status(&call, -EMSGSIZE);
    assert_mentions(call.reason, "max_reassembly");
}
