#include "control/rig.h"

#include "base/error.h"
#include "control/address.h"
#include "control/pki.h"

#include <dirent.h>
#include <poll.h>
#include <stdlib.h>

/* The rig's own memory is not subject to faults.c. */
#define ZEROED(type) ((type *)memset(aligned_alloc(_Alignof(type), sizeof(type)), 0, sizeof(type)))

static struct list nodes = {&nodes, &nodes};
static atomic_int warnings;
static char warning[ERROR_TEXT_SIZE];

static void note_warning(enum verve_log_level level, const char *message, void *arg)
{
    (void)level;
    (void)arg;
    if (!warnings)
        snprintf(warning, sizeof(warning), "%s", message);
    warnings++;
}

void rig_start(void)
{
    verve_set_logger(VERVE_LOG_WARNING, note_warning, NULL);
}

int warnings_logged(void)
{
    return warnings;
}

const char *first_warning(void)
{
    return warning;
}

struct party *party_new(struct node *node)
{
    struct party *party = ZEROED(struct party);
    party->node = node;
    list_append(&node->parties, &party->link);
    node->newest = party;
    return party;
}

void party_close(struct party *party, int error, const char *reason)
{
    if (party->channel)
        channel_close(party->channel, error, reason);
    party->channel = NULL;
}

void party_free(struct party *party)
{
    party_close(party, 0, NULL);
    list_unlink(&party->link);
    free(party);
}

static void *on_accepted(void *arg, struct channel *channel, int *error)
{
    struct node *node = arg;
    if (node->refuse_with) {
        *error = fail(node->refuse_with, "not today");
        return NULL;
    }
    struct party *party = party_new(node);
    party->channel = channel;
    party->connected = true;
    node->accepted++;
    return party;
}

static void on_connected(void *owner)
{
    struct party *party = owner;
    if (party->connected || !party->channel)
        cr_assert_fail("a second `connected`, or one after the close");
    party->connected = true;
    party->node->connected++;
}

static void on_message(void *owner, const void *data, size_t len)
{
    struct party *party = owner;
    if (!party->connected || !party->channel)
        cr_assert_fail("a message on a channel that is not open");
    memset(party->last_message, 0, sizeof(party->last_message));
    memcpy(party->last_message, data, MIN(len, sizeof(party->last_message) - 1));
    party->messages++;
    party->node->messages++;
    if (party->node->echo)
        channel_send(party->channel, data, len);
}

static void on_silence(void *owner, int64_t silent_ns)
{
    struct party *party = owner;
    party->silent_ns = silent_ns;
    party->silences += silent_ns != 0;
}

static void on_ended(void *owner, int error, bool refused)
{
    struct party *party = owner;
    if (!party->channel)
        cr_assert_fail("`ended` after the close");
    party->ended = true;
    party->error = error;
    party->refused = refused;
    snprintf(party->reason, sizeof(party->reason), "%s", verve_errmsg());
    party->node->ended++;
    party_close(party, 0, NULL);
}

struct node *node_new(void)
{
    struct node *node = ZEROED(struct node);
    node->settings.peer_timeout = AWAIT_TIMEOUT;
    node->settings.max_sessions = 32768;
    node->settings.max_handshakes = 256;
    list_init(&node->parties);
    if (task_queue_init(&node->task_queue))
        cr_assert_fail("%s", verve_errmsg());
    list_append(&nodes, &node->link);
    return node;
}

int node_try_open(struct node *node)
{
    static const struct channel_events events = {on_accepted, on_connected, on_message, on_silence,
                                                 on_ended};
    return control_open(&node->control, &node->settings, &node->task_queue, &events, node);
}

struct node *node_open(struct node *node)
{
    if (node_try_open(node))
        cr_assert_fail("%s", verve_errmsg());
    return node;
}

struct node *node_listen(struct node *node, const char *address)
{
    node->echo = true;
    if (control_listen(node_open(node)->control, address, node->address))
        cr_assert_fail("%s", verve_errmsg());
    return node;
}

struct node *node_serve(struct node *node)
{
    return node_listen(node, "127.0.0.1:0");
}

void node_close(struct node *node)
{
    list_for_each (entry, &node->parties)
        party_free(container_of(entry, struct party, link));
    control_close(node->control);
    while (task_queue_run(&node->task_queue, 1000))
        continue;
    task_queue_destroy(&node->task_queue);
    list_unlink(&node->link);
    free(node);
}

void close_all_nodes(void)
{
    list_for_each (entry, &nodes)
        node_close(container_of(entry, struct node, link));
    pki_remove();
}

const char *address_via(const char *host, const struct node *server)
{
    static char address[2 * ADDRESS_TEXT_SIZE];
    snprintf(address, sizeof(address), "%s%s", host, strrchr(server->address, ':'));
    return address;
}

struct party *dial(struct node *node, const char *address, const char *endpoint_name)
{
    struct party *party = party_new(node);
    struct session_settings session = node->settings.session;
    snprintf(session.peer_endpoint, sizeof(session.peer_endpoint), "%s", endpoint_name);
    if (channel_dial(node->control, address, &session, party, &party->channel))
        cr_assert_fail("%s", verve_errmsg());
    return party;
}

struct party *establish(struct node *client, struct node *server)
{
    int accepted = server->accepted;
    struct party *party = dial(client, server->address, "");
    AWAIT(party->ended || (party->connected && server->accepted > accepted));
    cr_assert(!party->ended, "%s", party->reason);
    return party;
}

void expect_echo(struct party *party)
{
    int messages = party->messages;
    AWAIT(party->connected || party->ended);
    if (!party->ended)
        channel_send(party->channel, "ping", 4);
    AWAIT(party->messages > messages || party->ended);
    cr_assert(!party->ended, "%s", party->reason);
    cr_assert_str_eq(party->last_message, "ping");
}

void expect_end(struct party *party, int error, bool refused, const char *words)
{
    AWAIT(party->ended);
    cr_assert_eq(party->error, error, "%d: %s", party->error, party->reason);
    cr_assert_eq(party->refused, refused, "%s", party->reason);
    EXPECT_WORDS(party->reason, words);
}

void pump(void)
{
    struct pollfd fds[8];
    nfds_t count = 0;
    int delivered = 0;
    list_for_each (entry, &nodes) {
        struct node *node = container_of(entry, struct node, link);
        if (node->blocked)
            continue;
        if (task_queue_has_tasks(&node->task_queue))
            delivered += task_queue_run(&node->task_queue, 1000);
        delivered += !task_queue_arm(&node->task_queue);
        if (count < COUNT_OF(fds))
            fds[count++] = (struct pollfd){.fd = node->task_queue.fd, .events = POLLIN};
    }
    if (!delivered)
        poll(fds, count, 2);
    list_for_each (entry, &nodes)
        task_queue_disarm(&container_of(entry, struct node, link)->task_queue);
}

void pump_for(int64_t ns)
{
    for (int64_t end = clock_from_kernel() + ns; clock_from_kernel() < end;)
        pump();
}

struct node *with_key(struct node *node, const char *text)
{
    static int count;
    char name[16];
    snprintf(name, sizeof(name), "key-%d", count++);
    SET_TEXT(node->settings.credential.key_file, pki_write(name, text).text);
    return node;
}

struct node *with_certificate(struct node *node, const char *name, const char *authority)
{
    struct credential_settings *settings = &node->settings.credential;
    snprintf(settings->cert_file, sizeof(settings->cert_file), "%s.crt", pki_path(name).text);
    snprintf(settings->cert_key_file, sizeof(settings->cert_key_file), "%s.key",
             pki_path(name).text);
    snprintf(settings->ca_file, sizeof(settings->ca_file), "%s.crt", pki_path(authority).text);
    return node;
}

int count_own(const char *folder)
{
    char path[64];
    snprintf(path, sizeof(path), "/proc/self/%s", folder);
    DIR *entries = opendir(path);
    if (!entries)
        return -1;
    int count = 0;
    while (readdir(entries))
        count++;
    closedir(entries);
    return count;
}

/* ---- Peers driven by hand ---- */

static int socket_for(const char *address, union native_address *native, socklen_t *len)
{
    struct host_port name;
    struct address_list list;
    cr_assert(!address_parse(&name, address) && address_numeric(&name, &list));
    *len = address_to_native(&list.at[0], native);
    return socket(native->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
}

int tcp_connect(const char *address)
{
    union native_address native;
    socklen_t len;
    int fd = socket_for(address, &native, &len);
    cr_assert_eq(connect(fd, &native.any, len), 0, "errno %d", errno);
    return fd;
}

int tcp_listen(const char *address, int backlog, char bound[ADDRESS_TEXT_SIZE])
{
    union native_address native;
    socklen_t len;
    int fd = socket_for(address, &native, &len);
    cr_assert(!bind(fd, &native.any, len) && !listen(fd, backlog), "errno %d", errno);
    struct sockaddr_in6 local = address_of_socket(fd);
    address_format(&local, bound);
    return fd;
}

bool raw_peer_flush(struct raw_peer *raw_peer)
{
    size_t len = codec_unsent(&raw_peer->codec);
    bool sent = !len || send(raw_peer->fd, codec_output(&raw_peer->codec), len, MSG_NOSIGNAL) ==
                            (ssize_t)len;
    codec_sent(&raw_peer->codec, len);
    return sent;
}

bool raw_peer_send(struct raw_peer *raw_peer, struct tcp_frame frame)
{
    return !codec_write(&raw_peer->codec, &frame) && raw_peer_flush(raw_peer);
}

int raw_peer_next(struct raw_peer *raw_peer, struct tcp_frame *frame)
{
    for (;;) {
        int event = codec_read(&raw_peer->codec, &raw_peer->unread, frame);
        raw_peer_flush(raw_peer);
        if (event != CODEC_NEEDS_MORE)
            return event;
        ssize_t len = read(raw_peer->fd, raw_peer->bytes, sizeof(raw_peer->bytes));
        if (len <= 0)
            return -ECONNRESET;
        raw_peer->unread = (struct unread){raw_peer->bytes, (size_t)len};
    }
}

void raw_peer_attach(struct raw_peer *raw_peer, int fd, bool server)
{
    *raw_peer = (struct raw_peer){.fd = fd};
    codec_init(&raw_peer->codec, server, AWAIT_TIMEOUT);
}

void raw_peer_dial(struct raw_peer *raw_peer, const char *address)
{
    raw_peer_attach(raw_peer, tcp_connect(address), false);
    cr_assert_eq(codec_send_hello(&raw_peer->codec), 0);
    cr_assert_eq(raw_peer_next(raw_peer, &(struct tcp_frame){0}), CODEC_OPENED);
}

void raw_peer_accept(struct raw_peer *raw_peer, int listen_fd)
{
    raw_peer_attach(raw_peer, accept(listen_fd, NULL, NULL), true);
    cr_assert_eq(raw_peer_next(raw_peer, &(struct tcp_frame){0}), CODEC_OPENED);
}

void raw_peer_expect_refusal(struct raw_peer *raw_peer, int error, const char *words)
{
    struct tcp_frame frame;
    char buffer[REASON_SIZE];
    cr_assert_eq(raw_peer_next(raw_peer, &frame), CODEC_REFUSED);
    const char *reason = tcp_frame_text(&frame, buffer, sizeof(buffer));
    cr_assert_eq(frame.error, error, "%d: %s", frame.error, reason);
    EXPECT_WORDS(reason, words);
    cr_assert_eq(raw_peer_next(raw_peer, &frame), -ECONNRESET);
    raw_peer_close(raw_peer);
}

void raw_peer_close(struct raw_peer *raw_peer)
{
    close(raw_peer->fd);
    codec_release(&raw_peer->codec);
}
