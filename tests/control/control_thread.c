#include "control/rig.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

RIG_SUITE(control_thread);

Test(control_thread, control_thread_release__leaves_no_thread_or_descriptor)
{
    node_close(node_open(node_new())); /* a sanitizer may start a thread beside our first */
    int fds = count_own("fd");
    int threads = count_own("task");
    for (int i = 0; i < 20; i++) {
        struct node *server = node_serve(node_new());
        expect_echo(dial(node_open(node_new()), address_via("one.test", server), ""));
        close_all_nodes();
        cr_assert_eq(count_own("fd"), fds);
    }
    AWAIT(count_own("task") <= threads);
}

static void *open_and_close(void *arg)
{
    struct node *node = arg;
    for (int i = 0; i < 200; i++) {
        if (node_try_open(node) || control_listen(node->control, "127.0.0.1:0", node->address))
            return NULL;
        control_close(node->control);
        node->control = NULL;
    }
    return node;
}

Test(control_thread, control_thread_acquire__races_with_the_last_release)
{
    pthread_t threads[3];
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, open_and_close, node_new()), 0);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        void *finished;
        pthread_join(threads[i], &finished);
        cr_assert(finished);
    }
}

/* The child dies with the test, and must not touch Criterion. */
static pid_t fork_child(void)
{
    pid_t child = fork();
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    else
        cr_assert_gt(child, 0);
    return child;
}

static void kill_child(pid_t child)
{
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

/* Echoes in a child process, and hangs up on a client that it finds silent. */
static pid_t serve_in_child(int64_t peer_timeout, char address[ADDRESS_TEXT_SIZE])
{
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    pid_t child = fork_child();
    if (child == 0) {
        struct node *server = node_new();
        server->settings.peer_timeout = peer_timeout;
        if (write(ends[1], node_listen(server, address)->address, ADDRESS_TEXT_SIZE) < 0)
            _exit(1);
        for (;; pump())
            if (server->newest && server->newest->silences)
                party_close(server->newest, -EHOSTDOWN, "the client was taken for silent");
    }
    close(ends[1]);
    cr_assert_eq(read(ends[0], address, ADDRESS_TEXT_SIZE), ADDRESS_TEXT_SIZE);
    close(ends[0]);
    return child;
}

Test(control_thread, killed_server__resets_and_its_successor_binds_at_once)
{
    char address[ADDRESS_TEXT_SIZE] = "127.0.0.1:0";
    pid_t child = serve_in_child(AWAIT_TIMEOUT, address);
    struct node *client = node_open(node_new());
    struct party *party = dial(client, address, "");
    expect_echo(party);
    kill_child(child);
    struct node *successor = node_listen(node_new(), address);
    expect_end(party, -ECONNRESET, false, "died");
    cr_assert_eq(party->silences, 0);
    expect_echo(establish(client, successor));
}

Test(control_thread, stopped_server__is_silent_but_does_not_blame_its_client)
{
    char address[ADDRESS_TEXT_SIZE] = "127.0.0.1:0";
    pid_t child = serve_in_child(SECOND, address);
    struct node *client = node_new();
    client->settings.peer_timeout = 2 * SECOND;
    struct party *party = dial(node_open(client), address, "");
    expect_echo(party);
    kill(child, SIGSTOP);
    AWAIT(party->silences);
    kill(child, SIGCONT);
    AWAIT(!party->silent_ns || party->ended);
    expect_echo(party);
    expect_echo(party);
    kill_child(child);
}

Test(control_thread, fork__the_child_holds_nothing_open_and_harms_nothing)
{
    struct node *server = node_new();
    struct node *client = node_new();
    int fds = count_own("fd");
    struct party *party = establish(node_open(client), node_serve(server));
    pid_t child = fork_child();
    if (child == 0) {
        struct channel *channel;
        bool clean = count_own("fd") == fds &&
                     channel_dial(client->control, server->address, &client->settings.session, NULL,
                                  &channel) == -EPERM;
        channel_send(party->channel, "child", 5);
        channel_close(party->channel, 0, NULL);
        control_stop_listening(server->control);
        control_close(server->control);
        _exit(!clean);
    }
    int status;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
    expect_echo(party);
    cr_assert_eq(server->messages, 1);
    expect_echo(establish(node_open(node_new()), server));
}

Test(control_thread, fork__the_child_opens_controls_of_its_own)
{
#ifdef __SANITIZE_THREAD__
    cr_skip_test("ThreadSanitizer cannot start a thread after a fork");
#endif
    struct node *client = node_open(node_new());
    char address[ADDRESS_TEXT_SIZE] = "127.0.0.1:0";
    pid_t child = serve_in_child(AWAIT_TIMEOUT, address);
    expect_echo(dial(client, address, ""));
    kill_child(child);
}
