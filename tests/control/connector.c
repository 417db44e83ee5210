#include "control/faults.h"
#include "control/rig.h"

RIG_SUITE(connector);

static struct node *short_timeout_client(void)
{
    struct node *client = node_new();
    client->settings.peer_timeout = 200 * MILLISECOND;
    return node_open(client);
}

/* Its queue is full, so the kernel ignores further connects. */
static void make_black_hole(const char *address, char bound[ADDRESS_TEXT_SIZE])
{
    tcp_listen(address, 0, bound);
    tcp_connect(bound);
}

Test(connector, channel_dial__bad_arguments)
{
    struct control *control = node_open(node_new())->control;
    struct channel *channel;
    struct session_settings session = {0};
    cr_assert_eq(channel_dial(control, "127.0.0.1", &session, NULL, &channel), -EINVAL);
    cr_assert_eq(channel_dial(control, "127.0.0.1:0", &session, NULL, &channel), -EINVAL);
}

Test(connector, channel_dial__before_the_server_starts)
{
    char address[ADDRESS_TEXT_SIZE];
    int holder = tcp_listen("127.0.0.1:0", 0, address);
    shutdown(holder, SHUT_RDWR);
    struct node *client = node_open(node_new());
    expect_end(dial(client, address, ""), -ECONNREFUSED, false, "is the server listening");
    close(holder);
    expect_echo(establish(client, node_listen(node_new(), address)));
}

Test(connector, channel_dial__unknown_name)
{
    expect_end(dial(node_open(node_new()), "none.test:1", ""), -EHOSTUNREACH, false, "none.test");
}

Test(connector, channel_dial__resolves_afresh_without_a_live_connection)
{
    const char *address = address_via("one.test", node_serve(node_new()));
    struct node *client = node_open(node_new());
    struct party *parties[] = {dial(client, address, ""), dial(client, address, "")};
    expect_echo(parties[1]);
    cr_assert_eq(lookups_begun, 1);
    party_close(parties[0], 0, NULL);
    party_close(parties[1], 0, NULL);
    expect_echo(dial(client, address, ""));
    cr_assert_eq(lookups_begun, 2);
}

Test(connector, channel_dial__passes_over_an_address_that_hangs)
{
    struct node *server = node_serve(node_new());
    struct node *client = node_new();
    client->settings.peer_timeout = 2 * SECOND;
    make_black_hole(address_via("127.0.0.2", server), (char[ADDRESS_TEXT_SIZE]){0});
    expect_echo(dial(node_open(client), address_via("two.test", server), ""));
}

Test(connector, channel_dial__a_connect_that_hangs)
{
    char address[ADDRESS_TEXT_SIZE];
    make_black_hole("127.0.0.1:0", address);
    expect_end(dial(short_timeout_client(), address, ""), -ETIMEDOUT, false, "firewall");
}

Test(connector, channel_dial__a_handshake_that_hangs)
{
    char address[ADDRESS_TEXT_SIZE];
    tcp_listen("127.0.0.1:0", 1, address);
    expect_end(dial(short_timeout_client(), address, ""), -ETIMEDOUT, false,
               "peer_timeout (200 ms)");
}

Test(connector, channel_dial__another_protocol)
{
    char address[ADDRESS_TEXT_SIZE];
    int listener = tcp_listen("127.0.0.1:0", 1, address);
    struct party *party = dial(node_open(node_new()), address, "");
    cr_assert_eq(write(accept(listener, NULL, NULL), "220", 3), 3);
    expect_end(party, -EPROTO, true, "does not speak Verve");
}

Test(connector, lookup__a_stuck_resolver_delays_nothing_else)
{
    struct node *server = node_serve(node_new());
    struct node *client = node_open(node_new());
    resolver_stuck = true;
    struct party *stuck = dial(client, address_via("slow.test", server), "");
    AWAIT(lookups_begun == 1);
    expect_echo(dial(client, address_via("one.test", server), ""));
    cr_assert(!stuck->connected && !stuck->ended);

    int threads = count_own("task");
    close_all_nodes();
    resolver_stuck = false;
    AWAIT(count_own("task") <= threads - 3); /* the control thread and two for lookups */
}
