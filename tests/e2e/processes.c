/* Peers in other processes, which can be killed and stopped. The simulated NIC has none. */
#include "e2e/rig.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_THREAD__
/* ThreadSanitizer cannot start a thread after a fork. */
TestSuite(processes, .disabled = true);
#else
SUITE(processes);
#endif

/* Far beyond PATIENCE, so that only the end of the connection can be what fails a call. */
#define NO_TIMEOUTS "peer_timeout=1h call_timeout=none"

static char large[32 * MIB];

static pid_t fork_peer(void)
{
    pid_t child = fork();
    cr_assert_geq(child, 0);
    if (!child)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    return child;
}

static void end_peer(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

static void answer(verve_request *request, const void *data, size_t len, void *arg)
{
    if (arg)
        verve_reply(request, data, len);
}

static pid_t spawn_server(const char *settings)
{
    int ends[2];
    verve_config *config = config_of(settings);
    cr_assert_eq(pipe(ends), 0);
    pid_t child = fork_peer();
    if (!child) {
        verve_endpoint *server;
        struct verve_endpoint_info info;
        if (verve_open(&server, config) || verve_handle(server, ECHO, answer, &rig, 0) ||
            verve_handle(server, HOLD, answer, NULL, 0) || verve_listen(server, rig.address) ||
            verve_describe(server, &info, sizeof(info)) || write(ends[1], info.address, 64) != 64)
            _exit(1);
        for (;;)
            verve_wait(server, VERVE_FOREVER);
    }
    close(ends[1]);
    cr_assert_eq(read(ends[0], rig.address, 64), 64);
    close(ends[0]);
    verve_config_free(config);
    return child;
}

static pid_t spawn_caller(size_t len)
{
    verve_config *config = config_of(NO_TIMEOUTS);
    pid_t child = fork_peer();
    if (!child) {
        verve_endpoint *client;
        verve_session *session;
        struct verve_call call = {.method = HOLD, .request = large, .request_len = len};
        _exit(verve_open(&client, config) || verve_connect(client, rig.address, NULL, &session) ||
              verve_invoke(session, &call));
    }
    verve_config_free(config);
    return child;
}

Test(processes, killed_server__fails_active_and_queued_calls)
{
    struct tracked calls[4];
    pid_t server = spawn_server(NO_TIMEOUTS);
    start_client(NO_TIMEOUTS " slots=2");
    check_echo(rig.session);
    for (int i = 0; i < 4; i++)
        start_call(rig.session, &calls[i], HOLD);
    turn();
    end_peer(server);
    for (int i = 0; i < 4; i++) {
        await_status(&calls[i], -ECONNRESET);
        cr_assert_eq(calls[i].call.may_have_run, i < 2);
    }
    server = spawn_server(NO_TIMEOUTS);
    check_echo(rig.session);
    end_peer(server);
}

Test(processes, killed_server__midway_through_a_large_request)
{
    pid_t server = spawn_server(NO_TIMEOUTS);
    start_client(NO_TIMEOUTS);
    struct tracked call = {
        .call = {.method = HOLD, .request = large, .request_len = sizeof(large)}};
    submit(rig.session, &call);
    run_until(counter(rig.client, VERVE_BYTES_SENT) > 200 * KIB);
    end_peer(server);
    await_status(&call, -ECONNRESET);
}

Test(processes, killed_clients__leave_nothing_behind)
{
    start_pair(NO_TIMEOUTS, "");
    int descriptors = count_entries("/proc/self/fd");
    int clients = is_on_verbs() ? 4 : 200;
    for (int i = 1; i <= clients; i++) {
        uint64_t received = counter(rig.server, VERVE_BYTES_RECEIVED);
        pid_t client = spawn_caller(sizeof(large));
        run_until(counter(rig.server, VERVE_BYTES_RECEIVED) > received + 100 * KIB);
        end_peer(client);
        run_until(rig.accepted.downs == i);
        check_echo(rig.session);
    }
    cr_assert_eq(rig.accepted.ups, clients + 1);
    run_until(counter(rig.server, VERVE_BUFFER_BYTES) == 0);
    run_until(count_entries("/proc/self/fd") <= descriptors);
}

Test(processes, stopped_server__is_given_up_after_peer_timeout)
{
    struct tracked call;
    pid_t server = spawn_server("");
    start_client("peer_timeout=1s call_timeout=none");
    check_echo(rig.session);
    kill(server, SIGSTOP);
    waitpid(server, NULL, WUNTRACED);
    start_call(rig.session, &call, ECHO);
    await_status(&call, -EHOSTDOWN);
    assert_mentions(call.reason, "peer_timeout");
    kill(server, SIGCONT);
    check_echo(rig.session);
    end_peer(server);
}

Test(processes, fork__during_traffic_harms_neither_side)
{
    start_pair("", "");
    char *neighbour = malloc(100);
    fill(neighbour, 100, 8);
    fill(large, 2 * MIB, 1);
    struct tracked call = {.call = {.method = ECHO,
                                    .request = large,
                                    .request_len = 2 * MIB,
                                    .response = large + 2 * MIB,
                                    .response_size = 2 * MIB}};
    submit(rig.session, &call);
    run_until(counter(rig.server, VERVE_BYTES_RECEIVED) > 64 * KIB);
    pid_t child = fork_peer();
    if (!child)
        _exit(!is_filled(neighbour, 100, 8) || verve_poll(rig.client) != -EPERM ||
              verve_close(rig.server) != -EPERM || !strstr(verve_errmsg(), "forked"));
    await_status(&call, 0);
    cr_assert(is_filled(large + 2 * MIB, 2 * MIB, 1));
    int status;
    waitpid(child, &status, 0);
    cr_assert_eq(status, 0);
    check_echo(rig.session);
    free(neighbour);
}

Test(processes, fork__the_child_keeps_no_connection_open)
{
    start_pair(NO_TIMEOUTS, NO_TIMEOUTS);
    pid_t child = fork_peer();
    if (!child)
        _exit(pause());
    close_endpoint(rig.client);
    run_until(rig.accepted.downs);
    end_peer(child);
}

static void look_from_a_child(verve_request *request, const void *data, size_t len, void *slot)
{
    int status = -1;
    pid_t child = fork_peer();
    if (!child)
        _exit(!is_filled(data, len, 2) || !is_filled(slot, 100 * KIB, 3));
    waitpid(child, &status, 0);
    cr_assert_eq(status, 0);
    verve_reply(request, NULL, 0);
}

Test(processes, fork__the_child_reads_slots_and_requests)
{
    start_pair("", "");
    void *slot = verve_alloc(rig.server, 100 * KIB);
    fill(slot, 100 * KIB, 3);
    assert_ok(verve_handle(rig.server, OWN, look_from_a_child, slot, 0));
    for (size_t len = 100; len <= 100000; len *= 1000) {
        fill(large, len, 2);
        struct tracked call = {.call = {.method = OWN, .request = large, .request_len = len}};
        submit(rig.session, &call);
        await_status(&call, 0);
    }
}
