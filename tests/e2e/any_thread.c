#include "e2e/rig.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

SUITE(any_thread);

#define THREADS 3

static atomic_int finished_threads, completions, failures;

struct errand {
    pthread_t thread;
    void (*run)(void *arg);
    void *arg;
};

static void *run_errand(void *arg)
{
    struct errand *errand = arg;
    errand->run(errand->arg);
    finished_threads++;
    return NULL;
}

/* This thread turns the loops meanwhile, or else only waits. */
static void on_threads(int count, void (*run)(void *arg), void *arg, bool turning)
{
    struct errand errands[THREADS];
    finished_threads = 0;
    for (int i = 0; i < count; i++) {
        errands[i] = (struct errand){.run = run, .arg = arg};
        cr_assert_eq(pthread_create(&errands[i].thread, NULL, run_errand, &errands[i]), 0);
    }
    run_until(!turning || finished_threads == count);
    for (int i = 0; i < count; i++)
        pthread_join(errands[i].thread, NULL);
    cr_assert_eq(failures, 0);
}

static void invoke_often(void *session)
{
    unsigned seed = (unsigned)(uintptr_t)pthread_self();
    for (size_t len = 8; len < 100 * KIB; len *= 3) {
        struct verve_session_info info;
        char *request = verve_alloc(rig.client, len);
        struct verve_call call = {.method = ECHO, .request = request, .request_len = len};
        fill(request, len, seed);
        failures += verve_invoke(session, &call) || call.reply_len != len ||
                    !is_filled(call.reply, len, seed) || verve_free(rig.client, request) ||
                    verve_session_describe(session, &info, sizeof(info)) ||
                    info.transport != link_under_test();
    }
    struct verve_call unknown = {.method = 999};
    failures += verve_invoke(session, &unknown) != -ENOSYS || !strstr(verve_errmsg(), "999");
}

Test(any_thread, invoke__gives_each_thread_its_own_reply)
{
    start_pair("", "");
    on_threads(THREADS, invoke_often, rig.session, true);
}

static void submit_tracked(void *tracked)
{
    submit(rig.session, tracked);
}

static void cancel_call(void *call)
{
    failures += verve_cancel(call) != 0;
}

Test(any_thread, submit__gives_the_sessions_error_to_done)
{
    static char large[8 * KIB];
    struct tracked call = {
        .call = {.method = ECHO, .request = large, .request_len = sizeof(large)}};
    start_pair("", "max_message=4KiB");
    on_threads(1, submit_tracked, &call, false);
    cr_assert_eq(verve_submit(rig.session, &call.call), -EBUSY);
    await_status(&call, -EMSGSIZE);
    assert_mentions(call.reason, "max_message");
}

Test(any_thread, cancel__reaches_a_call_wherever_it_is)
{
    struct tracked active;
    struct tracked waiting;
    struct tracked bystander;
    struct tracked crossing = {.call.method = HOLD};
    start_pair("", "slots=1");
    start_call(rig.session, &active, HOLD);
    start_call(rig.session, &waiting, HOLD);
    start_call(rig.session, &bystander, ECHO);
    run_until(rig.held_count);
    on_threads(1, submit_tracked, &crossing, false);
    on_threads(1, cancel_call, &crossing.call, false);
    on_threads(1, cancel_call, &waiting.call, false);
    await_status(&crossing, -ECANCELED);
    await_status(&waiting, -ECANCELED);
    cr_assert(!waiting.call.may_have_run && !active.completions);
    on_threads(1, cancel_call, &active.call, false);
    await_status(&active, -ECANCELED);
    await_status(&bystander, 0);

    active.call.method = ECHO; /* the cancel does not outlive its call */
    submit(rig.session, &active);
    start_call(rig.session, &waiting, HOLD);
    on_threads(1, cancel_call, &waiting.call, false);
    await_status(&active, 0);
    await_status(&waiting, -ECANCELED);
}

static void cancel_own_call(void)
{
    struct tracked call;
    start_call(rig.session, &call, HOLD);
    assert_ok(verve_cancel(&call.call));
    await_status(&call, -ECANCELED);
}

static struct tracked *cancelled_in_fork;

/* The library's handler came later, so it has run, and holds the process's lock. */
static void cancel_before_fork(void)
{
    if (cancelled_in_fork)
        cancel_call(&cancelled_in_fork->call);
}

Test(any_thread, cancel__takes_no_lock_on_the_owner_once_it_knows_the_session)
{
    struct tracked call;
    pthread_atfork(cancel_before_fork, NULL, NULL);
    start_pair("", "");
    cancel_own_call();
    start_call(rig.session, &call, HOLD);
    cancelled_in_fork = &call;
    pid_t child = fork();
    if (!child)
        _exit(0);
    cr_assert(waitpid(child, NULL, 0) == child && !failures);
    await_status(&call, -ECANCELED);
}

Test(any_thread, cancel__works_for_a_thread_that_was_the_owner)
{
    struct tracked call;
    start_pair("", "");
    cancel_own_call();
    start_call(rig.session, &call, HOLD);
    assert_ok(verve_detach(rig.client));
    assert_ok(verve_cancel(&call.call));
    assert_ok(verve_attach(rig.client));
    await_status(&call, -ECANCELED);
}

static void count_and_free(struct verve_call *call)
{
    completions++;
    free(call);
}

static void submit_a_burst(void *session)
{
    for (int i = 0; i < 100; i++) {
        struct verve_call *call = malloc(sizeof(*call));
        *call = (struct verve_call){.method = ECHO, .done = count_and_free};
        failures += verve_submit(session, call) != 0;
    }
}

Test(any_thread, disconnect_and_close__complete_calls_that_are_still_crossing)
{
    start_pair("", "");
    on_threads(THREADS, submit_a_burst, rig.session, false);
    assert_ok(verve_disconnect(rig.session));
    run_until(completions == 100 * THREADS);
    on_threads(THREADS, submit_a_burst, dial(rig.client, rig.address, ""), false);
    close_endpoint(rig.client);
    cr_assert_eq(completions, 200 * THREADS);
}

static atomic_int submissions;

static void count_atomically(struct verve_call *call)
{
    completions++;
    ++*(atomic_int *)call->arg;
}

/* Goes on well into verve_close. */
static void submit_and_cancel(verve_request *request, const void *data, size_t len, void *session)
{
    (void)data, (void)len;
    for (int after_close = 0; after_close < 20; after_close += verve_request_cancelled(request)) {
        atomic_int done = 0;
        struct verve_call calls[3];
        for (int i = 0; i < 3; i++) {
            calls[i] = (struct verve_call){.method = ECHO, .done = count_atomically, .arg = &done};
            failures +=
                (i == 1 && verve_inherit(&calls[i], request)) || verve_submit(session, &calls[i]);
            submissions++;
        }
        verve_cancel(&calls[0]);
        while (done < 3)
            sched_yield();
    }
    verve_reply(request, NULL, 0);
}

Test(any_thread, close__races_handlers_that_submit_and_cancel)
{
    struct tracked calls[2];
    start_pair("workers=2", "");
    assert_ok(verve_handle(rig.server, OWN, submit_and_cancel, dial(rig.server, rig.address, ""),
                           VERVE_HANDLER_SLOW));
    for (int i = 0; i < 2; i++)
        start_call(rig.session, &calls[i], OWN);
    run_until(completions > 60);
    close_endpoint(rig.server);
    cr_assert(submissions == completions && !failures);
    for (int i = 0; i < 2; i++)
        await_status(&calls[i], -ECONNRESET);
}

static void use_started(void *arg)
{
    verve_session *session = NULL;
    struct verve_endpoint_info info;
    (void)arg;
    failures += verve_describe(rig.server, &info, sizeof(info)) ||
                verve_connect(rig.client, info.address, NULL, &session);
    invoke_often(session);
    failures += verve_disconnect(session) || verve_poll(rig.client) != -EPERM;
}

static void start(verve_endpoint *endpoint)
{
    set_paused(endpoint, true);
    assert_ok(verve_start(endpoint));
}

Test(any_thread, start__leaves_no_loop_to_run)
{
    rig.server = open_endpoint("");
    rig.client = open_endpoint("");
    start(rig.server);
    start(rig.client);
    serve(rig.server, rig.address);
    cr_assert_eq(verve_start(rig.server), -EPERM);
    on_threads(THREADS, use_started, NULL, false);

    assert_ok(verve_attach(rig.client));
    set_paused(rig.client, false);
    check_echo(dial(rig.client, rig.address, ""));
    start(rig.client);
    assert_ok(verve_drain(rig.server, PATIENCE));
    cr_assert_eq(verve_poll(rig.server), -EPERM, "its thread runs again");
}

static void invoke_until_closed(void *session)
{
    struct verve_call call = {.method = HOLD};
    failures += verve_invoke(session, &call) != -ECANCELED;
}

Test(any_thread, close__wakes_a_thread_that_is_blocked)
{
    start_pair("", "");
    start(rig.client);
    struct errand errand = {.run = invoke_until_closed, .arg = rig.session};
    cr_assert_eq(pthread_create(&errand.thread, NULL, run_errand, &errand), 0);
    run_until(rig.held_count);
    close_endpoint(rig.client);
    pthread_join(errand.thread, NULL);
    cr_assert_eq(failures, 0);
}

static void wait_for_another_loop(verve_request *request, const void *data, size_t len, void *arg)
{
    struct verve_call call = {.method = ECHO};
    (void)data, (void)len;
    cr_assert_eq(verve_invoke(arg, &call), -EDEADLK);
    cr_assert_eq(verve_disconnect(arg), -EDEADLK);
    verve_reply(request, NULL, 0);
}

Test(any_thread, a_handler__cannot_wait_for_another_endpoints_loop)
{
    struct tracked call;
    start_pair("", "");
    verve_endpoint *other = open_endpoint("");
    assert_ok(
        verve_handle(rig.server, OWN, wait_for_another_loop, dial(other, rig.address, ""), 0));
    set_paused(other, true);
    assert_ok(verve_start(other));
    start_call(rig.session, &call, OWN);
    await_status(&call, 0);
    assert_ok(verve_attach(other));
}
