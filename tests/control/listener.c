#include "control/rig.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

RIG_SUITE(listener);

static struct node *named(const char *name)
{
    struct node *node = node_new();
    snprintf(node->settings.endpoint_name, ENDPOINT_NAME_SIZE, "%s", name);
    return node;
}

static struct node *allowing(struct node *node, const char *prefix)
{
    cr_assert_eq(ip_prefix_parse(&node->settings.allow[node->settings.allow_count++], prefix), 0);
    return node;
}

Test(listener, control_listen__ipv6)
{
    struct node *server = node_open(node_new());
    int error = control_listen(server->control, "[::1]:0", server->address);
    if (error == -EADDRNOTAVAIL || error == -EAFNOSUPPORT)
        cr_skip_test("this machine has no IPv6 loopback");
    cr_assert_eq(error, 0);
    server->echo = true;
    expect_echo(establish(node_open(node_new()), server));
}

Test(listener, control_listen__every_address)
{
    struct node *server = node_listen(allowing(allowing(node_new(), "127.0.0.1"), "::1"), ":0");
    struct node *client = node_open(node_new());
    expect_echo(dial(client, address_via("127.0.0.1", server), ""));
    expect_echo(dial(client, address_via("", server), ""));
}

Test(listener, control_listen__errors)
{
    char taken[ADDRESS_TEXT_SIZE];
    tcp_listen("127.0.0.1:0", 1, taken);
    struct node *node = node_open(node_new());
    cr_assert_eq(control_listen(node->control, taken, node->address), -EADDRINUSE);
    EXPECT_WORDS(verve_errmsg(), taken);
    cr_assert_eq(control_listen(node->control, "none.test:0", node->address), -EHOSTUNREACH);
    cr_assert_eq(control_listen(node->control, "two.test:0", node->address), 0);
    cr_assert_eq(control_listen(node->control, "127.0.0.1:0", taken), -EALREADY);
}

Test(listener, control_listen__shared_by_load_or_by_name)
{
    struct node *a = node_serve(named("a"));
    struct node *b = node_listen(named("b"), address_via("one.test", a));
    cr_assert_str_eq(a->address, b->address);
    struct node *client = node_open(node_new());
    for (int i = 0; i < 4; i++)
        expect_echo(dial(client, a->address, "b"));
    cr_assert(a->accepted == 0 && b->accepted == 4);
    for (int i = 0; i < 6; i++)
        expect_echo(dial(client, a->address, ""));
    cr_assert(a->accepted == 5 && b->accepted == 5);
    expect_end(dial(client, a->address, "c\n"), -ENXIO, true, "'c?'");
}

static void expect_disagreement(struct node *node, const char *address, const char *words)
{
    cr_assert_eq(control_listen(node_open(node)->control, address, node->address), -EINVAL);
    EXPECT_WORDS(verve_errmsg(), words);
}

Test(listener, control_listen__sharers_must_agree)
{
    const char *address = node_serve(allowing(allowing(node_new(), "::1"), "127.0.0.0/8"))->address;
    node_listen(allowing(allowing(node_new(), "127.0.0.0/8"), "::1"), address);
    expect_disagreement(node_new(), address, "different allow");
    expect_disagreement(allowing(node_new(), "::1"), address, "different allow");
    expect_disagreement(with_key(node_new(), "0123456789abcdef"), address, "different key_file");
    struct node *keyed = node_serve(with_key(node_new(), "0123456789abcdef"));
    struct node *clear = node_new();
    clear->settings.credential = keyed->settings.credential;
    clear->settings.credential.encrypt = ENCRYPT_NO;
    expect_disagreement(clear, keyed->address, "different encrypt");
    struct node *hasty = allowing(allowing(node_new(), "::1"), "127.0.0.0/8");
    hasty->settings.peer_timeout = SECOND;
    expect_disagreement(hasty, address, "different peer_timeout");
}

Test(listener, control_stop_listening__channels_stay_and_a_successor_takes_over)
{
    struct node *first = node_serve(node_new());
    struct node *client = node_open(node_new());
    struct party *old = establish(client, first);
    struct node *second = node_listen(node_new(), first->address);
    control_stop_listening(first->control);
    establish(client, second);
    establish(client, second);

    control_stop_listening(second->control);
    struct node *third = node_listen(node_new(), first->address);
    expect_echo(old); /* by now the client has heard that the connection is retired */
    expect_echo(establish(client, third));
    cr_assert(first->accepted == 1 && second->accepted == 2);
}

Test(listener, listener_route__after_the_last_listener_left)
{
    struct node *server = node_serve(node_new());
    struct raw_peer raw_peer;
    struct tcp_frame frame;
    raw_peer_dial(&raw_peer, server->address);
    control_stop_listening(server->control);
    raw_peer_send(&raw_peer, (struct tcp_frame){.type = TCP_FRAME_OPEN, .channel = 1});
    cr_assert(raw_peer_next(&raw_peer, &frame) == CODEC_FRAME && frame.type == TCP_FRAME_RETIRE);
    cr_assert(raw_peer_next(&raw_peer, &frame) == CODEC_FRAME && frame.error == -ESHUTDOWN);
    raw_peer_close(&raw_peer);
}

Test(listener, allow__refuses_others_and_logs_sparingly)
{
    struct node *server = node_serve(allowing(node_new(), "10.0.0.0/8"));
    struct node *client = node_open(node_new());
    int64_t start = clock_from_kernel();
    for (int i = 0; i < 100; i++)
        expect_end(dial(client, server->address, ""), -EACCES, true,
                   "allow list does not include 127.0.0.1");
    AWAIT(warnings_logged());
    EXPECT_WORDS(first_warning(), "refused 127.0.0.1:");
    cr_assert_leq(warnings_logged(), 1 + (clock_from_kernel() - start) / SECOND);
    cr_assert_eq(control_refusals(server->control), 100);
}

Test(listener, max_sessions__refuses_until_one_closes)
{
    struct node *server = node_new();
    server->settings.max_sessions = 2;
    struct node *client = node_open(node_new());
    struct party *first = establish(client, node_serve(server));
    establish(client, server);
    expect_end(dial(client, server->address, ""), -EUSERS, true, "max_sessions (2)");
    party_close(first, 0, NULL);
    expect_echo(establish(client, server));
}

static void pass_idle_clients(bool after_hello)
{
    struct node *server = node_new();
    server->settings.max_handshakes = 4;
    struct party *earlier = establish(node_open(node_new()), node_serve(server));
    struct node *client = node_open(node_new());
    int fds = count_own("fd");
    static struct raw_peer clients[100];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        raw_peer_attach(&clients[i], tcp_connect(server->address), false);
        if (after_hello)
            cr_assert(!codec_send_hello(&clients[i].codec) && raw_peer_flush(&clients[i]));
    }
    client->settings.peer_timeout = 8 * SECOND; /* less than 25 graces */
    expect_echo(establish(client, server));
    expect_echo(earlier);
    cr_assert_leq(count_own("fd"), fds + (int)COUNT_OF(clients) + 4 + 2);

    if (after_hello)
        cr_assert_eq(raw_peer_next(&clients[0], &(struct tcp_frame){0}), CODEC_OPENED);
    raw_peer_expect_refusal(&clients[0], -EUSERS, "max_handshakes (4)");
}

Test(listener, max_handshakes__silent_clients_give_way)
{
    pass_idle_clients(false);
}

Test(listener, max_handshakes__clients_that_stop_after_the_hello_give_way)
{
    pass_idle_clients(true);
}

Test(listener, max_handshakes__a_crowd_of_real_clients_waits_its_turn)
{
    struct node *server = with_key(node_new(), "0123456789abcdef");
    server->settings.max_handshakes = 2;
    node_serve(server);
    struct node *clients[10]; /* a long wait in the backlog would cut the grace to a tenth */
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        clients[i] = node_open(with_key(node_new(), "0123456789abcdef"));
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        dial(clients[i], server->address, "");
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        expect_echo(clients[i]->newest);
}

Test(listener, pending__nothing_lingers_without_a_channel)
{
    struct node *server = node_new();
    server->settings.peer_timeout = 500 * MILLISECOND;
    struct raw_peer mute;
    struct raw_peer chatty;
    raw_peer_attach(&mute, tcp_connect(node_serve(server)->address), false);
    raw_peer_dial(&chatty, server->address);
    raw_peer_send(&chatty, (struct tcp_frame){.type = TCP_FRAME_OPEN, .channel = 1});
    raw_peer_send(&chatty, (struct tcp_frame){.type = TCP_FRAME_CLOSE, .channel = 1});
    AWAIT(!raw_peer_send(&chatty, (struct tcp_frame){.type = TCP_FRAME_HEARTBEAT}));
    raw_peer_expect_refusal(&chatty, -ETIMEDOUT, "no session within peer_timeout");
    raw_peer_expect_refusal(&mute, -ETIMEDOUT, "no session within peer_timeout");
}

Test(listener, admit__another_protocol_is_told_so)
{
    struct raw_peer client;
    raw_peer_attach(&client, tcp_connect(node_serve(node_new())->address), false);
    cr_assert_eq(write(client.fd, "GET /", 5), 5);
    raw_peer_expect_refusal(&client, -EPROTO, "does not speak Verve");
}

/* Lowers the limit so that exactly `left` more descriptors, 0 or 1, can be opened. */
static struct rlimit leave_descriptors(int left)
{
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)(lowest_free + left), before.rlim_max});
    return before;
}

Test(listener, accept__out_of_descriptors_names_the_limit)
{
    struct node *server = node_serve(node_new());
    struct node *client = node_open(node_new());
    int fds = count_own("fd");
    struct rlimit before = leave_descriptors(0);
    expect_end(dial(client, server->address, ""), -EMFILE, false, "ulimit -n");
    setrlimit(RLIMIT_NOFILE, &before);
    for (int i = 0; i < 3; i++) {
        leave_descriptors(1);
        expect_end(dial(client, server->address, ""), -EUSERS, true, "raise its ulimit -n");
        setrlimit(RLIMIT_NOFILE, &before);
        AWAIT(count_own("fd") == fds);
    }
    expect_echo(establish(client, server));
}

Test(listener, accept__a_later_shortage_of_descriptors_is_a_limit_too)
{
    struct node *server = node_serve(node_new());
    struct node *client = node_open(node_new());
    const int shortages[] = {-EMFILE, -ENFILE};
    for (size_t i = 0; i < COUNT_OF(shortages); i++) {
        struct party *party = establish(client, server);
        party_close(server->newest, shortages[i], "see ulimit -n");
        expect_end(party, -EUSERS, true, "see ulimit -n");
    }
}

Test(listener, accept__without_even_the_spare_it_waits)
{
    struct node *server = node_serve(node_new());
    struct rlimit before;
    getrlimit(RLIMIT_NOFILE, &before);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, before.rlim_max});
    struct sockaddr_in address = {
        .sin_family = AF_INET,
        .sin_port = htons((uint16_t)strtol(strrchr(server->address, ':') + 1, NULL, 10)),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int error = connect(fd, (struct sockaddr *)&address, sizeof(address));
    clock_t start = clock();
    usleep(400000);
    clock_t used = clock() - start;
    setrlimit(RLIMIT_NOFILE, &before);
    cr_assert_eq(error, 0);
    cr_assert_lt(used, CLOCKS_PER_SEC / 10, "it spun");
    expect_echo(establish(node_open(node_new()), server));
}
