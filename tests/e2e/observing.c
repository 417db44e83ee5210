#include "e2e/rig.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>

SUITE(observing);

#define TRACE "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"

struct sighting {
    int count;
    struct verve_observation last;
    char name[64], peer[64], trace[VERVE_TRACE_SIZE];
};

static struct sighting calls, requests;

static void note(const struct verve_observation *seen, void *arg)
{
    struct sighting *sighting = seen->serving ? &requests : &calls;
    (void)arg;
    sighting->count++;
    sighting->last = *seen;
    snprintf(sighting->name, sizeof(sighting->name), "%s", seen->name);
    snprintf(sighting->peer, sizeof(sighting->peer), "%s", seen->peer);
    snprintf(sighting->trace, sizeof(sighting->trace), "%s", seen->trace);
}

static void observe_both(void)
{
    assert_ok(verve_observe(rig.server, note, NULL));
    assert_ok(verve_observe(rig.client, note, NULL));
}

Test(observing, the_observer__sees_each_call_once_at_each_end)
{
    struct tracked call;
    start_pair("", "");
    for (int i = 0; i < 40; i++) /* onto the fast path */
        check_echo(rig.session);
    observe_both();
    assert_ok(verve_name_method(rig.server, ECHO, "test.Echo"));
    cr_assert_eq(verve_name_method(rig.server, ECHO, "a\"b"), -EINVAL);
    for (int i = 0; i < 40; i++)
        check_echo(rig.session);
    check_echo_of(rig.session, 100 * KIB);
    cr_assert(calls.count == 41 && requests.count == 41);
    cr_assert(calls.last.reply_bytes == 100 * KIB && requests.last.request_bytes == 100 * KIB);
    cr_assert(requests.last.attempts == 1 && requests.last.total_ns >= requests.last.queued_ns);
    cr_assert_str_eq(requests.name, "test.Echo");
    cr_assert_str_eq(calls.peer, rig.address);

    start_call(rig.session, &call, 999);
    await_status(&call, -ENOSYS);
    cr_assert(calls.last.status == -ENOSYS && requests.last.status == -ENOSYS);
    start_call(rig.session, &call, HOLD);
    run_until(rig.held_count);
    assert_ok(verve_cancel(&call.call));
    await_status(&call, -ECANCELED);
    run_until(verve_request_cancelled(rig.held[0]));
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    cr_assert(calls.count == 43 && requests.count == 43 && requests.last.status == -ECANCELED);

    char *text = verve_metrics((verve_endpoint *[]){rig.server, rig.client}, 2, 0);
    assert_mentions(text, "verve_method_requests_total{endpoint=\"0\",method=\"1\","
                          "method_name=\"test.Echo\",status=\"ok\"} 41\n");
    assert_mentions(text, "{endpoint=\"0\",method=\"unknown\",status=\"ENOSYS\"} 1\n");
    assert_mentions(text, "{endpoint=\"1\",method=\"999\",status=\"ENOSYS\"} 1\n");
    assert_mentions(text,
                    "verve_call_seconds_bucket{endpoint=\"1\",method=\"1\",le=\"+Inf\"} 41\n");
    assert_mentions(text, "verve_queue_seconds_count{endpoint=\"0\",method=\"1\",");
    free(text);
}

Test(observing, a_trace__goes_with_a_request_of_any_size)
{
    static char request[5 * KIB];
    static char response[sizeof(request)];
    start_pair("", "");
    observe_both();
    size_t mtu = describe(rig.session).mtu;
    fill(request, sizeof(request), 1);
    struct tracked call = {.call = {.method = ECHO,
                                    .request = request,
                                    .response = response,
                                    .response_size = sizeof(response)}};
    for (size_t len = 0; len <= MIN(mtu, sizeof(request)); len = MAX(len + 8, mtu - 104)) {
        call.call.request_len = len;
        assert_ok(verve_set_trace(&call.call, TRACE));
        submit(rig.session, &call);
        await_status(&call, 0);
        cr_assert(call.call.reply_len == len && is_filled(response, len, 1));
        cr_assert(!strcmp(requests.trace, TRACE) && !strcmp(calls.trace, TRACE));
    }
    submit(rig.session, &call);
    await_status(&call, 0);
    cr_assert_str_empty(requests.trace);
}

Test(observing, set_trace__takes_only_a_traceparent)
{
    const char *bad[] = {NULL,
                         "",
                         "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01-more",
                         "ff-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
                         "00-0AF7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
                         "00-00000000000000000000000000000000-b7ad6b7169203331-01",
                         "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331"};
    struct verve_call call = {0};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        cr_assert_eq(verve_set_trace(&call, bad[i]), -EINVAL, "%s", bad[i]);
    assert_ok(verve_set_trace(&call, "01-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01-x"));
}

Test(observing, a_child__has_its_parents_trace_deadline_and_cancellation)
{
    char trace[VERVE_TRACE_SIZE];
    struct tracked parent = {.call = {.method = HOLD, .timeout_ns = 2 * PATIENCE}};
    struct tracked child = {.call = {.method = HOLD, .timeout_ns = VERVE_FOREVER}};
    start_pair("", "");
    verve_session *onward = dial(rig.server, rig.address, "");
    assert_ok(verve_set_trace(&parent.call, TRACE));
    submit(rig.session, &parent);
    run_until(rig.held_count == 1);
    assert_ok(verve_inherit(&child.call, rig.held[0]));
    submit(onward, &child);
    run_until(rig.held_count == 2);
    assert_ok(verve_request_trace(rig.held[1], trace));
    cr_assert_str_eq(trace, TRACE);
    cr_assert_lt(verve_request_time_left(rig.held[1]), 3 * PATIENCE);

    assert_ok(verve_cancel(&parent.call));
    await_status(&child, -ECANCELED);
    assert_mentions(child.reason, "parent");
    await_status(&parent, -ECANCELED);
    run_until(verve_request_cancelled(rig.held[1]));

    child.call.method = ECHO; /* as an ordinary call again */
    submit(onward, &child);
    await_status(&child, 0);
}

Test(observing, a_child__may_outlive_its_parents_answer)
{
    struct tracked parent;
    struct tracked child = {.call.method = HOLD};
    start_pair("", "");
    start_call(rig.session, &parent, HOLD);
    run_until(rig.held_count == 1);
    assert_ok(verve_inherit(&child.call, rig.held[0]));
    submit(dial(rig.server, rig.address, ""), &child);
    assert_ok(verve_reply(rig.held[0], NULL, 0));
    await_status(&parent, 0);
    check_echo(rig.session);
    run_until(rig.held_count == 2);
    assert_ok(verve_reply(rig.held[1], NULL, 0));
    await_status(&child, 0);
}

static void fail_with_request(verve_request *request, const void *text, size_t len, void *arg)
{
    (void)len, (void)arg;
    verve_fail_with(request, 7, text);
}

Test(observing, a_failure__carries_text)
{
    static char text[3000] = "no such\nkey";
    struct verve_call call = {.method = OWN, .request = text, .request_len = sizeof(text)};
    start_server("");
    verve_session *session = dial(rig.server, rig.address, "mtu=512");
    for (unsigned flags = 0; flags <= VERVE_HANDLER_SLOW; flags++) {
        assert_ok(verve_handle(rig.server, OWN, fail_with_request, NULL, flags));
        cr_assert_eq(verve_invoke(session, &call), -EREMOTEIO);
        assert_mentions(verve_errmsg(), "code 7: no such key");
        cr_assert(call.code == 7 && call.reply_len == 11 && !strcmp(call.reply, text));
    }
    memset(text, 'x', sizeof(text) - 1);
    cr_assert_eq(verve_invoke(session, &call), -EREMOTEIO);
    cr_assert(call.reply_len > 400 && strspn(call.reply, "x") == call.reply_len);
}

static void wait_at_gate(verve_request *request, const void *data, size_t len, void *gate)
{
    rig.handled++;
    sem_wait(gate);
    verve_reply(request, data, len);
}

/* On a loaded machine the server's word may come too late, so it tries ever longer timeouts. */
static void await_timeout_saying(verve_session *session, uint16_t method, const char *words)
{
    struct tracked call = {.call = {.method = method, .timeout_ns = 10 * MILLISECOND}};
    while (!strstr(call.reason, words)) {
        cr_assert_lt(call.call.timeout_ns *= 2, PATIENCE, "%s", call.reason);
        submit(session, &call);
        run_until(call.completions);
    }
}

Test(observing, a_timeout__says_where_the_call_was)
{
    struct tracked others[3];
    sem_t gate;
    sem_init(&gate, 0, 0);
    start_pair("workers=1", "");
    verve_session *narrow = dial(rig.client, rig.address, "slots=1");
    check_echo(narrow);
    await_timeout_saying(rig.session, HOLD, "in the handler");

    assert_ok(verve_handle(rig.server, OWN, wait_at_gate, &gate, VERVE_HANDLER_SLOW));
    rig.handled = 0;
    start_call(narrow, &others[0], OWN);
    start_call(narrow, &others[1], ECHO);
    start_call(narrow, &others[2], ECHO);
    run_until(rig.handled);
    await_timeout_saying(narrow, ECHO, "never sent, behind 1 in flight and 2 queued");
    await_timeout_saying(rig.session, OWN, "waiting for a worker");
    for (int i = 0; i < 16; i++)
        sem_post(&gate);
    for (int i = 0; i < 3; i++)
        run_until(others[i].completions);

    set_paused(rig.server, true);
    await_timeout_saying(rig.session, ECHO, "sent and unanswered");
    close_endpoint(rig.server);
}
