#include "control/faults.h"
#include "control/rig.h"

#include <malloc.h>
#include <stdlib.h>
#include <sys/resource.h>

RIG_SUITE(connection);

Test(connection, heartbeats__follow_the_peers_timeout_while_the_loop_is_blocked)
{
    struct node *server = node_serve(node_new());
    struct node *client = node_new();
    client->settings.peer_timeout = SECOND;
    struct party *party = establish(node_open(client), server);
    server->blocked = true;
    pump_for(1200 * MILLISECOND);
    cr_assert(!party->silences && !party->ended);
}

Test(connection, silence__is_reported_and_withdrawn_and_ends_nothing)
{
    char address[ADDRESS_TEXT_SIZE];
    int listener = tcp_listen("127.0.0.1:0", 2, address);
    struct node *client = node_new();
    client->settings.peer_timeout = 600 * MILLISECOND;
    struct party *party = dial(node_open(client), address, "");
    struct raw_peer server;
    raw_peer_accept(&server, listener);
    AWAIT(party->silences);
    cr_assert_eq(party->silent_ns, 300 * MILLISECOND);

    struct raw_peer fresh; /* a silent connection is not live, so it is not shared */
    dial(client, address, "");
    raw_peer_accept(&fresh, listener);
    pump_for(600 * MILLISECOND);
    cr_assert(party->silences == 1 && !party->ended);
    AWAIT(raw_peer_send(&server, (struct tcp_frame){.type = TCP_FRAME_HEARTBEAT}) &&
          !party->silent_ns);

    raw_peer_close(&fresh);
    raw_peer_close(&server);
    expect_end(party, -ECONNRESET, false, "died");
}

Test(connection, connection_socket_failed__tcp_giving_up_is_only_silence)
{
    char address[ADDRESS_TEXT_SIZE];
    int listener = tcp_listen("127.0.0.1:0", 1, address);
    struct party *party = dial(node_open(node_new()), address, "");
    struct raw_peer server;
    raw_peer_accept(&server, listener);
    AWAIT(party->connected);
    next_recv_error = ETIMEDOUT;
    raw_peer_send(&server, (struct tcp_frame){.type = TCP_FRAME_HEARTBEAT});
    AWAIT(party->silences);
    channel_send(party->channel, "lost", 4);
    raw_peer_close(&server);
    pump_for(50 * MILLISECOND);
    cr_assert(!party->ended);
}

Test(connection, connection_send__a_peer_that_never_reads)
{
    static const char text[CHANNEL_MESSAGE_MAX];
    struct node *server = node_serve(node_new());
    struct raw_peer client;
    raw_peer_dial(&client, server->address);
    raw_peer_send(&client, (struct tcp_frame){.type = TCP_FRAME_OPEN, .channel = 1});
    AWAIT(server->accepted);
    for (size_t sent = 0; sent < 256 * MIB && !server->ended; sent += sizeof(text)) {
        channel_send(server->newest->channel, text, sizeof(text));
        task_queue_run(&server->task_queue, 1);
    }
    expect_end(server->newest, -ENOBUFS, false, "does not read");
    raw_peer_close(&client);
}

static void *chatter(void *arg)
{
    static uint8_t heartbeats[3 * 20000];
    for (size_t i = 0; i < sizeof(heartbeats); i += 3)
        memcpy(&heartbeats[i], (uint8_t[]){1, 0, TCP_FRAME_HEARTBEAT}, 3);
    for (int i = 0; i < 100000; i++)
        if (send(*(int *)arg, heartbeats, sizeof(heartbeats), MSG_NOSIGNAL) < 0)
            return arg;
    return NULL;
}

Test(connection, connection_receive__a_chatty_peer_starves_nobody)
{
    struct node *server = node_serve(node_new());
    struct raw_peer raw_peer;
    pthread_t thread;
    void *interrupted;
    raw_peer_dial(&raw_peer, server->address);
    cr_assert_eq(pthread_create(&thread, NULL, chatter, &raw_peer.fd), 0);
    struct party *party = establish(node_open(node_new()), server);
    for (int i = 0; i < 20; i++)
        expect_echo(party);
    shutdown(raw_peer.fd, SHUT_RDWR);
    pthread_join(thread, &interrupted);
    cr_assert(interrupted, "the others were served only when it had finished");
    raw_peer_close(&raw_peer);
}

Test(connection, listener_route__a_storm_of_refusals_loses_none)
{
    struct node *server = node_new();
    server->settings.max_sessions = 10;
    node_serve(server);
    struct node *client = node_open(node_new());
    for (int i = 0; i < 20000; i++)
        dial(client, server->address, "");
    AWAIT(client->ended >= 19990);
    cr_assert_eq(client->ended, 19990);
    expect_end(client->newest, -EUSERS, true, "max_sessions");
}

/* Sockets in any state that have `address` at either end. */
static int count_sockets(const char *address)
{
    char wanted[32];
    char line[256];
    int count = 0;
    snprintf(wanted, sizeof(wanted), "%08X:%04lX ", htonl(INADDR_LOOPBACK + 7),
             strtol(strrchr(address, ':') + 1, NULL, 10));
    FILE *table = fopen("/proc/net/tcp", "re");
    cr_assert(table);
    while (fgets(line, sizeof(line), table))
        count += strstr(line, wanted) != NULL;
    fclose(table);
    return count;
}

static size_t heap_in_use(void)
{
    return mallinfo2().uordblks;
}

Test(connection, dial_and_close__leaves_no_port_descriptor_or_memory)
{
    const char *asked = getenv("VERVE_TEST_CYCLES");
    long cycles = asked ? strtol(asked, NULL, 10) : 3000;
    struct node *server = node_listen(node_new(), "127.0.0.8:0");
    struct node *client = node_open(node_new());
    int fds = count_own("fd");
    size_t memory = heap_in_use();
    for (long i = 1; i <= cycles; i++) {
        struct party *party = dial(client, server->address, "");
        AWAIT(server->accepted == i && party->connected);
        party_free(i % 2 ? party : server->newest);
        AWAIT(server->ended + client->ended == i);
        party_free(i % 2 ? server->newest : party);
    }
    AWAIT(count_own("fd") == fds);
    cr_assert_eq(count_sockets(server->address), 1);
    cr_assert_lt(heap_in_use(), memory + 64 * KIB);
}

Test(connection, scale__20000_channels_over_1000_connections)
{
    enum {
        CLIENTS = 1000,
        EACH = 20
    };
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    if (setrlimit(RLIMIT_NOFILE, &limit) || limit.rlim_cur < 3 * CLIENTS + 100)
        cr_skip_test("needs ulimit -n 3100");
    struct node *server = node_serve(node_new());
    static struct node *clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = node_open(node_new());

    size_t in_use[3] = {heap_in_use()};
    for (int i = 0; i < CLIENTS; i++)
        dial(clients[i], server->address, "");
    AWAIT(server->accepted == CLIENTS);
    in_use[1] = heap_in_use();
    for (int i = 0; i < CLIENTS * (EACH - 1); i++)
        dial(clients[i % CLIENTS], server->address, "");
    AWAIT(server->accepted == CLIENTS * EACH);
    in_use[2] = heap_in_use();
    for (int i = 0; i < CLIENTS; i++)
        channel_send(clients[i]->newest->channel, "ping", 4);
    for (int i = 0; i < CLIENTS; i++)
        AWAIT(clients[i]->messages == 1);

    if (in_use[2] == in_use[0])
        return; /* a sanitizer's allocator keeps no such count */
    size_t party = malloc_usable_size(server->newest) + sizeof(size_t);
    size_t channel = (in_use[2] - in_use[1]) / (2 * CLIENTS * (EACH - 1)) - party;
    size_t connection = (in_use[1] - in_use[0]) / (2 * CLIENTS) - party - channel;
    cr_log_info("%zu bytes a channel, %zu a connection", channel, connection);
    cr_assert_lt(channel, 150);
    cr_assert_lt(connection, 600);
}
