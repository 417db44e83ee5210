#include "e2e/rig.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <unistd.h>

SUITE(threads);

static void on_another_thread(void *(*function)(void *), void *arg)
{
    pthread_t thread;
    void *failure;
    cr_assert_eq(pthread_create(&thread, NULL, function, arg), 0);
    pthread_join(thread, &failure);
    cr_assert_null(failure, "%s", (const char *)failure);
}

static void wait_at_gate(verve_request *request, const void *data, size_t len, void *gate)
{
    rig.handled++;
    sem_wait(gate);
    verve_reply(request, data, len);
}

Test(threads, slow_handlers__do_not_hold_up_quick_ones)
{
    struct tracked slow[3];
    sem_t gate;
    sem_init(&gate, 0, 0);
    start_pair("workers=2", "");
    assert_ok(verve_handle(rig.server, OWN, wait_at_gate, &gate, VERVE_HANDLER_SLOW));
    for (int i = 0; i < 3; i++)
        start_call(rig.session, &slow[i], OWN);
    run_until(rig.handled == 2);
    check_echo(rig.session);
    cr_assert_eq(rig.handled, 3);
    for (int i = 0; i < 3; i++)
        sem_post(&gate);
    for (int i = 0; i < 3; i++) {
        await_status(&slow[i], 0);
        cr_assert_str_eq(slow[i].reply, "ping");
    }
}

static void relay_blocking(verve_request *request, const void *data, size_t len, void *session)
{
    struct verve_call call = {.method = ECHO, .request = data, .request_len = len};
    if (verve_invoke(session, &call))
        verve_fail(request, 1);
    else
        verve_reply(request, call.reply, call.reply_len);
}

static void finish_relay(struct verve_call *call)
{
    verve_reply(call->arg, call->reply, call->reply_len);
    free(call);
}

static void relay(verve_request *request, const void *data, size_t len, void *session)
{
    (void)data;
    struct verve_call *call = malloc(sizeof(*call));
    *call = (struct verve_call){.method = ECHO,
                                .request = verve_keep(request),
                                .request_len = len,
                                .done = finish_relay,
                                .arg = request};
    assert_ok(verve_submit(session, call));
}

Test(threads, handlers__make_calls_of_their_own)
{
    static struct tracked calls[64];
    static char request[100 * KIB];
    fill(request, sizeof(request), 1);
    start_pair("", "");
    verve_session *onward = dial(rig.server, rig.address, "");
    assert_ok(verve_handle(rig.server, OWN, relay, onward, 0));
    assert_ok(verve_handle(rig.server, OWN + 1, relay_blocking, onward, VERVE_HANDLER_SLOW));
    for (int i = 0; i < 64; i++) {
        calls[i].call = (struct verve_call){.method = (uint16_t)(OWN + i % 2),
                                            .request = request,
                                            .request_len = i % 8 < 2 ? sizeof(request) : 64};
        submit(rig.session, &calls[i]);
    }
    for (int i = 0; i < 64; i++) {
        await_status(&calls[i], 0);
        cr_assert_eq(calls[i].call.reply_len, calls[i].call.request_len);
        cr_assert(is_filled(calls[i].reply, 64, 1));
    }
}

static char scratch[100 * KIB];
static atomic_int releases;

static void count_release(void *arg)
{
    (void)arg;
    releases++;
}

static void lend_back(verve_request *request, int status, void *arg)
{
    (void)arg;
    cr_assert_eq(status, 0);
    verve_replyv(request, NULL, 0, &(struct iovec){scratch, sizeof(scratch)}, 1, count_release,
                 NULL);
}

static void *answer_held(void *arg)
{
    (void)arg;
    void *slot = verve_reply_slot(rig.held[1], 5000);
    fill(slot, 5000, 1);
    bool failed =
        verve_reply(rig.held[0], "far", 4) || verve_reply(rig.held[1], slot, 5000) ||
        verve_fail(rig.held[2], 9) ||
        verve_receive(rig.held[3], &(struct iovec){scratch, sizeof(scratch)}, 1, lend_back, NULL);
    return failed ? "an answer was refused" : NULL;
}

Test(threads, replies__come_from_any_thread)
{
    static char memory[2][sizeof(scratch)];
    struct tracked calls[4];
    struct iovec bodies[2] = {{memory[0], sizeof(scratch)}, {memory[1], sizeof(scratch)}};
    fill(memory[0], sizeof(scratch), 2);
    start_pair("", "");
    for (int i = 0; i < 3; i++)
        start_call(rig.session, &calls[i], HOLD);
    calls[3].call = (struct verve_call){.method = HOLD,
                                        .body = &bodies[0],
                                        .body_count = 1,
                                        .response_body = &bodies[1],
                                        .response_body_count = 1};
    submit(rig.session, &calls[3]);
    run_until(rig.held_count == 4);
    on_another_thread(answer_held, NULL);
    await_status(&calls[0], 0);
    await_status(&calls[1], 0);
    await_status(&calls[2], -EREMOTEIO);
    await_status(&calls[3], 0);
    cr_assert_str_eq(calls[0].reply, "far");
    cr_assert(is_filled(calls[1].reply, 64, 1));
    cr_assert(is_filled(memory[1], sizeof(scratch), 2));
    run_until(releases == 1);
}

static void *trespass(void *arg)
{
    verve_session *session;
    (void)arg;
    bool refused = verve_poll(rig.client) == -EPERM &&
                   verve_connect(rig.client, rig.address, NULL, &session) == -EPERM &&
                   verve_disconnect(rig.session) == -EPERM && verve_close(rig.client) == -EPERM &&
                   strstr(verve_errmsg(), "verve_post") && verve_attach(rig.client) == -EBUSY;
    return refused ? NULL : "a call from the wrong thread was let through";
}

Test(threads, the_wrong_thread__gets_an_error)
{
    struct tracked call;
    start_pair("", "");
    start_call(rig.session, &call, ECHO);
    on_another_thread(trespass, NULL);
    await_status(&call, 0);
}

static void *borrow(void *session)
{
    struct verve_call call = {.method = ECHO};
    bool failed =
        verve_attach(rig.server) || verve_invoke(session, &call) || verve_detach(rig.server);
    return failed ? "the new owner could not use the endpoint" : NULL;
}

Test(threads, detach__hands_the_endpoint_over)
{
    start_server("");
    verve_session *session = dial(rig.server, rig.address, "");
    assert_ok(verve_detach(rig.server));
    cr_assert_eq(verve_poll(rig.server), -EPERM);
    on_another_thread(borrow, session);
    assert_ok(verve_attach(rig.server));
    check_echo(session);
}

static long tasks_run;

static void check_order(void *position)
{
    cr_assert_eq((char *)position - scratch, tasks_run++);
}

static void *post_tasks(void *endpoint)
{
    for (int i = 0; i < 1000; i++)
        if (verve_post(endpoint, check_order, scratch + i))
            return "verve_post failed";
    return NULL;
}

Test(threads, post__runs_in_order_and_at_the_latest_in_close)
{
    verve_endpoint *endpoint = open_endpoint("");
    on_another_thread(post_tasks, endpoint);
    cr_assert_gt(verve_wait(endpoint, PATIENCE), 0);
    cr_assert_gt(tasks_run, 0);
    close_endpoint(endpoint);
    cr_assert_eq(tasks_run, 1000);
}

Test(threads, a_shared_address__goes_by_load_or_by_name)
{
    start_server("endpoint_name=first");
    verve_endpoint *second = open_endpoint("endpoint_name=second");
    serve(second, rig.address);
    for (int i = 0; i < 2; i++)
        check_echo(dial(rig.server, rig.address, "peer_endpoint=second"));
    cr_assert_eq(counter(second, VERVE_REQUESTS), 2);
    for (int i = 0; i < 4; i++)
        check_echo(dial(rig.server, rig.address, ""));
    cr_assert_eq(counter(rig.server, VERVE_REQUESTS), 3);
    cr_assert_eq(counter(second, VERVE_REQUESTS), 3);
}

static void linger(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    rig.handled++;
    while (!verve_request_cancelled(request))
        usleep(1000);
    verve_reply(request, NULL, 0);
    releases++;
}

Test(threads, close__waits_for_a_slow_handler)
{
    struct tracked call;
    start_pair("", "");
    assert_ok(verve_handle(rig.server, OWN, linger, NULL, VERVE_HANDLER_SLOW));
    start_call(rig.session, &call, OWN);
    run_until(rig.handled);
    close_endpoint(rig.server);
    cr_assert_eq(releases, 1);
    await_status(&call, -ECONNRESET);
}
