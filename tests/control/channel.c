#include "control/faults.h"
#include "control/rig.h"

RIG_SUITE(channel);

Test(channel, channel_send__echoes_every_size)
{
    static const char text[CHANNEL_MESSAGE_MAX] = "hello";
    struct node *server = node_serve(node_new());
    struct party *party = establish(node_open(node_new()), server);
    for (size_t len = 0; len <= sizeof(text); len++)
        channel_send(party->channel, text, len);
    AWAIT(party->messages == CHANNEL_MESSAGE_MAX + 1);
    cr_assert_str_eq(party->last_message, "hello");

    channel_send(party->channel, text, sizeof(text) + 1);
    expect_end(party, -EMSGSIZE, false, "1025 bytes");
    expect_end(server->newest, -EMSGSIZE, true, "1025 bytes");
}

Test(channel, channel_addresses__mirror_each_other)
{
    struct node *server = node_serve(node_new());
    struct party *party = establish(node_open(node_new()), server);
    struct sockaddr_in6 at[4];
    char text[ADDRESS_TEXT_SIZE];
    channel_addresses(party->channel, &at[0], &at[1]);
    channel_addresses(server->newest->channel, &at[2], &at[3]);
    cr_assert(IN6_IS_ADDR_V4MAPPED(&at[0].sin6_addr));
    cr_assert_str_eq(address_format(&at[1], text), server->address);
    cr_assert_arr_eq(&at[0], &at[3], sizeof(at[0]));
    cr_assert_arr_eq(&at[1], &at[2], sizeof(at[0]));
}

Test(channel, channel_close__sent_messages_arrive_first)
{
    struct node *server = node_serve(node_new());
    struct node *client = node_open(node_new());
    struct party *party = establish(client, server);
    for (int i = 0; i < 500; i++)
        channel_send(party->channel, i < 499 ? "more" : "last", 4);
    node_close(client);
    expect_end(server->newest, -ECONNRESET, false, "closed the session");
    cr_assert_eq(server->newest->messages, 500);
    cr_assert_str_eq(server->newest->last_message, "last");
}

Test(channel, channel_close__with_an_error_is_a_printable_refusal)
{
    struct node *server = node_serve(node_new());
    struct party *party = establish(node_open(node_new()), server);
    party_close(server->newest, -EPROTONOSUPPORT, "no\x1b[2J\nway");
    expect_end(party, -EPROTONOSUPPORT, true, "no?[2J?way");
}

Test(channel, accepted__refuses_with_its_own_error)
{
    struct node *server = node_serve(node_new());
    server->refuse_with = -ESHUTDOWN;
    expect_end(dial(node_open(node_new()), server->address, ""), -ESHUTDOWN, true, "not today");
}

Test(channel, channel_close__crossing_closes_spare_later_channels)
{
    struct node *server = node_serve(node_new());
    struct node *client = node_open(node_new());
    struct party *anchor = establish(client, server);
    for (int i = 0; i < 200; i++) {
        struct party *party = establish(client, server);
        cr_assert_eq(party->messages, 0);
        channel_send(server->newest->channel, "stale", 5);
        party_close(server->newest, -EIO, "stale");
        party_close(party, 0, NULL);
    }
    expect_echo(establish(client, server));
    expect_echo(anchor);
    cr_assert_eq(client->messages, 2);
    cr_assert_eq(client->ended, 0);
}

Test(channel, channel_dial__shares_a_connection_until_the_last_close)
{
    struct node *server = node_serve(node_new());
    struct node *client = node_open(node_new());
    int fds = count_own("fd");
    struct party *first = establish(client, server);
    struct party *second = establish(client, server);
    cr_assert_eq(count_own("fd"), fds + 2);
    party_close(first, 0, NULL);
    expect_echo(second);
    party_close(second, 0, NULL);
    AWAIT(count_own("fd") == fds && server->ended == 2);
}

Test(channel, control_close__undelivered_task_makes_no_event)
{
    struct node *server = node_serve(node_new());
    server->blocked = true;
    struct party *party = dial(node_open(node_new()), server->address, "");
    AWAIT(task_queue_has_tasks(&server->task_queue));
    control_close(server->control);
    server->control = NULL;
    cr_assert_eq(task_queue_run(&server->task_queue, 10), 1);
    cr_assert_eq(server->accepted, 0);
    expect_end(party, -ECONNRESET, false, "closed");
}

Test(channel, channel_receive__a_flood_ends_only_its_own_channel)
{
    static const char text[CHANNEL_MESSAGE_MAX];
    struct node *server = node_serve(node_new());
    struct party *bystander = establish(node_open(node_new()), server);
    struct raw_peer raw_peer;
    raw_peer_dial(&raw_peer, server->address);
    server->blocked = true;
    server->echo = false;
    raw_peer_send(&raw_peer, (struct tcp_frame){.type = TCP_FRAME_OPEN, .channel = 1});
    struct tcp_frame frame = {
        .type = TCP_FRAME_MESSAGE, .channel = 1, .data = text, .len = sizeof(text)};
    for (int i = 0; i < 17 * 1024; i++)
        raw_peer_send(&raw_peer, frame);
    cr_assert_eq(raw_peer_next(&raw_peer, &frame), CODEC_FRAME);
    cr_assert(frame.type == TCP_FRAME_CLOSE && frame.error == -ENOBUFS);
    raw_peer_close(&raw_peer);

    struct party *accepted = server->newest;
    channel_send(bystander->channel, text, sizeof(text));
    pump_for(50 * MILLISECOND);
    server->blocked = false;
    AWAIT(accepted->messages == 1 && server->accepted == 2);
    expect_end(server->newest, -ENOBUFS, false, "16 MiB");
    cr_assert_leq(server->newest->messages, 16 * 1024);
    cr_assert(!accepted->ended);
}

Test(channel, channel_accept__a_blocked_loop_holds_a_bounded_number)
{
    struct node *server = node_new();
    server->settings.max_sessions = 2;
    node_serve(server)->blocked = true;
    struct raw_peer raw_peer;
    struct tcp_frame frame;
    raw_peer_dial(&raw_peer, server->address);
    for (uint64_t id = 1; id <= 4200; id++) {
        raw_peer_send(&raw_peer, (struct tcp_frame){.type = TCP_FRAME_OPEN, .channel = id});
        raw_peer_send(&raw_peer, (struct tcp_frame){.type = TCP_FRAME_CLOSE, .channel = id});
    }
    cr_assert_eq(raw_peer_next(&raw_peer, &frame), CODEC_FRAME);
    cr_assert(frame.error == -EUSERS && frame.channel == 2 * 2 + 4096 + 1);
    raw_peer_close(&raw_peer);
}

/* Returns whether it got as far as the echo. */
static bool converse_despite_failure(struct node *server, struct node *client)
{
    server->echo = true;
    if (node_try_open(server) || control_listen(server->control, "127.0.0.1:0", server->address) ||
        node_try_open(client))
        return false;
    struct party *party = party_new(client);
    if (channel_dial(client->control, address_via("one.test", server),
                     &(struct session_settings){.peer_endpoint = "a"}, party, &party->channel))
        return false;
    AWAIT(party->connected || party->ended);
    if (!party->ended)
        channel_send(party->channel, "ping", 4);
    AWAIT(party->messages || party->ended);
    if (party->messages)
        party_close(server->newest, -EIO, "done");
    AWAIT(party->ended);
    cr_assert(party->error < 0 && party->reason[0]);
    return party->messages;
}

Test(channel, every_allocation_fails_in_turn)
{
    int fds = count_own("fd");
    int failures = 0;
    for (long nth = 1;; nth++) {
        struct node *server = with_key(node_new(), "0123456789abcdef");
        struct node *client = with_key(node_new(), "0123456789abcdef");
        server->settings.endpoint_name[0] = 'a';
        allocations_until_failure = nth;
        bool echoed = converse_despite_failure(server, client);
        close_all_nodes();
        failures += !echoed;
        cr_assert_eq(count_own("fd"), fds);
        if (atomic_exchange(&allocations_until_failure, 0) > 0) {
            cr_assert(echoed);
            break;
        }
    }
    cr_assert_gt(failures, 20);
}
