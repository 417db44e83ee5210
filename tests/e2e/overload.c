/* What the peers of a server share. tests/transport/call has the timing, in virtual time. */
#include "e2e/rig.h"

#include <pthread.h>
#include <stdlib.h>

SUITE(overload);

static char large[MIB];

static void start_calls(verve_session *session, struct tracked *calls, int count,
                        struct verve_call like)
{
    for (int i = 0; i < count; i++) {
        calls[i] = (struct tracked){.call = like};
        submit(session, &calls[i]);
    }
}

static verve_session *dial_from_new_endpoint(verve_endpoint **endpoint)
{
    *endpoint = open_endpoint("");
    verve_session *session = dial(*endpoint, rig.address, "");
    check_echo(session);
    return session;
}

Test(overload, a_paused_sender__holds_only_its_share_and_only_until_its_deadline)
{
    static struct tracked calls[17];
    start_pair("max_reassembly=8MiB peer_timeout=1h", "peer_timeout=1h");
    verve_endpoint *other;
    verve_session *polite = dial_from_new_endpoint(&other);
    start_calls(
        rig.session, calls, 17,
        (struct verve_call){
            .method = ECHO, .request = large, .request_len = MIB, .timeout_ns = 2 * SECOND});
    verve_flush(rig.client);
    set_paused(rig.client, true);
    run_until(counter(rig.server, VERVE_BUFFER_BYTES));
    cr_assert_leq(counter(rig.server, VERVE_BUFFER_BYTES), 4 * MIB);
    check_echo_of(polite, 64 * KIB);
    run_until(counter(rig.server, VERVE_REQUESTS_EXPIRED) &&
              !counter(rig.server, VERVE_BUFFER_BYTES));
}

static void reply_with_much(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    assert_ok(verve_reply(request, large, sizeof(large)));
}

static void draw_replies_and_pause(int64_t timeout)
{
    static struct tracked calls[32];
    assert_ok(verve_handle(rig.server, OWN, reply_with_much, NULL, 0));
    start_calls(rig.session, calls, 32, (struct verve_call){.method = OWN, .timeout_ns = timeout});
    verve_flush(rig.client);
    set_paused(rig.client, true);
}

Test(overload, replies_to_a_paused_client__are_bounded_counted_and_dropped_at_the_deadline)
{
    start_pair("max_reassembly=8MiB peer_timeout=1h", "peer_timeout=1h");
    draw_replies_and_pause(2 * SECOND);
    run_until(counter(rig.server, VERVE_REQUESTS) == 4);
    run_for(20 * MILLISECOND);
    cr_assert_leq(counter(rig.server, VERVE_BUFFER_BYTES), 4 * MIB);
    /* When the first expire, others may be about to, and are refused for that. */
    run_until(counter(rig.server, VERVE_REQUESTS_EXPIRED) +
                      counter(rig.server, VERVE_REQUESTS_REFUSED) ==
                  32 &&
              !counter(rig.server, VERVE_BUFFER_BYTES));
    cr_assert_geq(counter(rig.server, VERVE_REQUESTS_EXPIRED), 4);
    cr_assert_eq(counter(rig.server, VERVE_REQUESTS_WAITING), 0);
}

Test(overload, a_drain__gives_up_on_a_client_that_takes_no_reply)
{
    start_pair("max_reassembly=8MiB peer_timeout=2s", "");
    draw_replies_and_pause(VERVE_FOREVER);
    run_until(counter(rig.server, VERVE_REQUESTS) == 4);
    assert_ok(verve_drain(rig.server, PATIENCE));
}

static void hold_kept(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    cr_assert_not_null(verve_keep(request));
    rig.held[rig.held_count++] = request;
}

Test(overload, memory_that_no_handler_gives_back__is_not_waited_for_without_end)
{
    struct tracked calls[2];
    start_pair("max_reassembly=1MiB peer_timeout=1s", "");
    assert_ok(verve_handle(rig.server, OWN, hold_kept, NULL, 0));
    start_calls(
        rig.session, calls, 2,
        (struct verve_call){
            .method = OWN, .request = large, .request_len = MIB, .timeout_ns = VERVE_FOREVER});
    await_status(&calls[1], -EBUSY);
    cr_assert_eq(calls[1].call.may_have_run, 0);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    await_status(&calls[0], 0);
}

static void call_itself(verve_request *request, const void *data, size_t len, void *session)
{
    (void)data, (void)len;
    verve_fail(request,
               (uint16_t)-verve_invoke(
                   session, &(struct verve_call){.method = OWN, .timeout_ns = VERVE_FOREVER}));
}

Test(overload, workers_that_wait_for_each_other__do_not_deadlock)
{
    struct tracked call;
    start_pair("workers=1 peer_timeout=1s", "");
    assert_ok(verve_handle(rig.server, OWN, call_itself, dial(rig.server, rig.address, ""),
                           VERVE_HANDLER_SLOW));
    start_call(rig.session, &call, OWN);
    await_status(&call, -EREMOTEIO);
    cr_assert_eq(call.call.code, EBUSY);
}

static atomic_int started, released;
static char order[64];

static void note_order(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)len, (void)arg;
    order[started] = *(const char *)data;
    started++;
    while (!released)
        sched_yield();
    verve_reply(request, NULL, 0);
}

Test(overload, a_peer_with_many_sessions__gets_one_turn_at_the_workers)
{
    static struct tracked greedy[4][8];
    struct tracked call;
    start_pair("workers=1", "");
    assert_ok(verve_handle(rig.server, OWN, note_order, NULL, VERVE_HANDLER_SLOW));
    for (int i = 0; i < 4; i++)
        start_calls(dial(rig.client, rig.address, ""), greedy[i], 8,
                    (struct verve_call){.method = OWN, .request = "g", .request_len = 1});
    run_until(started && counter(rig.server, VERVE_REQUESTS_WAITING) == 31);
    verve_endpoint *other;
    start_calls(dial_from_new_endpoint(&other), &call, 1,
                (struct verve_call){.method = OWN, .request = "p", .request_len = 1});
    run_until(counter(rig.server, VERVE_REQUESTS_WAITING) == 32);
    released = true;
    run_until(started == 33);
    cr_assert_leq(strchr(order, 'p') - order, 2, "%s", order);
    await_status(&call, 0);
}

Test(overload, a_peer_with_every_session__gives_one_up_to_a_newcomer)
{
    start_pair("max_sessions=4", "");
    for (int i = 0; i < 3; i++)
        check_echo(dial(rig.client, rig.address, ""));
    verve_endpoint *other;
    dial_from_new_endpoint(&other);
    run_until(rig.connected.downs == 1);
    cr_assert_eq(rig.connected.status, -EUSERS);
}

static int cancels;

static void count_cancel(verve_request *request, void *answers)
{
    cr_assert(verve_request_cancelled(request));
    cancels++;
    if (answers)
        assert_ok(verve_fail(request, 0));
}

Test(overload, abandoned_calls__leave_the_session_to_others_and_their_handler_hears_of_it)
{
    static struct tracked calls[32];
    start_pair("", "");
    start_calls(rig.session, calls, 32, (struct verve_call){.method = HOLD});
    run_until(rig.held_count == 32);
    for (int i = 1; i < 32; i++)
        assert_ok(verve_on_cancel(rig.held[i], count_cancel, i & 1 ? &rig : NULL));
    cr_assert_eq(verve_on_cancel(rig.held[1], count_cancel, NULL), -EALREADY);
    assert_ok(verve_reply(rig.held[2], NULL, 0));
    for (int i = 0; i < 32; i++)
        assert_ok(verve_cancel(&calls[i].call));
    for (int i = 0; i < 33; i++)
        check_echo(rig.session);
    run_until(cancels == 30);
    cr_assert_eq(verve_on_cancel(rig.held[0], count_cancel, NULL), -ECANCELED);
    close_endpoint(rig.server);
    cr_assert_eq(cancels, 30);
}

static void *reply_to_held(void *unused)
{
    for (int i = 0; i < rig.held_count; i++)
        verve_reply(rig.held[i], NULL, 0);
    released = true;
    return unused;
}

static void check_not_answered(verve_request *request, void *arg)
{
    (void)request, (void)arg;
    cr_assert_not(released);
}

Test(overload, a_cancel_callback__never_follows_an_answer_from_another_thread)
{
    static struct tracked calls[32];
    start_pair("", "");
    for (int round = 0; round < 20; round++) {
        rig.held_count = 0;
        released = 0;
        start_calls(rig.session, calls, 32, (struct verve_call){.method = HOLD});
        run_until(rig.held_count == 32);
        for (int i = 0; i < 32; i++)
            assert_ok(verve_on_cancel(rig.held[i], check_not_answered, NULL) ||
                      verve_cancel(&calls[i].call));
        pthread_t thread;
        assert_ok(pthread_create(&thread, NULL, reply_to_held, NULL));
        run_until(released && calls[31].completions);
        pthread_join(thread, NULL);
    }
}

static void ignore(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)request, (void)data, (void)len, (void)arg;
    started++;
}

Test(overload, a_handler_that_never_answers__is_refused_in_the_end_and_harms_no_other)
{
    static struct tracked calls[32];
    start_pair("", "");
    assert_ok(verve_handle(rig.server, OWN, ignore, NULL, 0));
    for (int round = 1; round <= 32; round++) {
        start_calls(rig.session, calls, 32, (struct verve_call){.method = OWN});
        run_until(started == 32 * round);
        for (int i = 0; i < 32; i++)
            assert_ok(verve_cancel(&calls[i].call));
        run_until(calls[31].completions);
    }
    check_echo(rig.session);
    start_call(rig.session, calls, OWN);
    await_status(calls, -EBUSY);
}

static void remove_itself(verve_request *request, const void *data, size_t len, void *runs)
{
    (void)data, (void)len;
    ++*(int *)runs;
    assert_ok(verve_handle(rig.server, OWN, NULL, NULL, 0));
    verve_reply(request, NULL, 0);
}

Test(overload, a_removed_handler__does_not_run_for_requests_that_had_queued)
{
    static struct tracked calls[4];
    int runs = 0;
    start_pair("", "");
    assert_ok(verve_handle(rig.server, OWN, remove_itself, &runs, 0));
    set_paused(rig.server, true);
    start_calls(rig.session, calls, 4, (struct verve_call){.method = OWN});
    run_for(20 * MILLISECOND);
    set_paused(rig.server, false);
    await_status(&calls[3], -ENOSYS);
    cr_assert_eq(runs, 1);
}

Test(overload, a_wait_with_no_time_left__returns)
{
    start_server("");
    cr_assert_geq(verve_wait(rig.server, -2), 0);
}
