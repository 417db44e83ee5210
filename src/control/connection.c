#include "control/connection.h"

#include "base/error.h"
#include "control/address.h"
#include "control/listen_state.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define OUTPUT_BASE        (256 * KIB)
#define OUTPUT_PER_CHANNEL (4 * KIB)

struct tcp_connection *connection_new(const struct control *control, const char *address,
                                      const char *server_name, watcher_callback *run)
{
    size_t address_size = strlen(address) + 1;
    size_t name_size = server_name ? strlen(server_name) + 1 : 0;
    struct tcp_connection *connection = calloc(1, sizeof(*connection) + address_size + name_size);
    if (!connection)
        return fail(NULL, "out of memory for a control connection");
    int64_t peer_timeout = control->settings->peer_timeout;
    struct credentials *credentials = keyring_current(control->keyring);
    codec_init(&connection->codec, !server_name, peer_timeout > 0 ? peer_timeout : NEVER);
    if (credentials && codec_use_tls(&connection->codec, credentials, server_name)) {
        free(connection);
        return NULL;
    }
    watcher_add(&connection->watcher, control->thread, run);
    list_init(&connection->link);
    memcpy(connection->address, address, address_size);
    if (server_name)
        connection->server_name =
            memcpy(connection->address + address_size, server_name, name_size);
    connection->made_at = connection->since = clock_from_kernel();
    watcher_wake(&connection->watcher);
    return connection;
}

void connection_start_handshake(struct tcp_connection *connection)
{
    int fd = connection->watcher.fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    connection->local = address_of_socket(fd);
    connection->state = CONNECTION_HANDSHAKING;
    connection->since = clock_from_kernel();
    int error = connection->codec.server ? 0 : codec_send_hello(&connection->codec);
    if (error)
        connection_end(connection, error, false);
}

/* ---- Ending ---- */

void connection_unlist(struct tcp_connection *connection)
{
    if (connection->listener)
        pending_remove(connection);
    else
        list_remove(&connection->link);
}

void connection_end(struct tcp_connection *connection, int error, bool refused)
{
    if (connection->state == CONNECTION_ENDED)
        return;
    connection->state = CONNECTION_ENDED;
    connection->error = error;
    connection->refused = refused;
    connection->reason = connection->references ? strdup(verve_errmsg()) : NULL;
    connection_unlist(connection);
    watcher_wake(&connection->watcher);
}

void connection_refuse(struct tcp_connection *connection, int error)
{
    if (connection->state == CONNECTION_ENDED)
        return;
    if (connection->codec.server) {
        listener_note_refusal(connection->listener, connection->address);
        codec_refuse(&connection->codec, error);
    }
    error_set("%s: %s", connection->address, verve_errmsg());
    connection_end(connection, error, error != -ENOMEM);
}

/* Closing a socket with unread input resets it, and drops what it has not sent. */
static void discard_input(int fd)
{
    recv(fd, NULL, MIB, MSG_TRUNC | MSG_DONTWAIT);
}

void socket_refuse(int fd, int error)
{
    struct codec codec;
    codec_init(&codec, true, NEVER);
    codec_refuse(&codec, error);
    if (codec_unsent(&codec))
        send(fd, codec_output(&codec), codec_unsent(&codec), MSG_NOSIGNAL);
    codec_release(&codec);
    discard_input(fd);
    close(fd);
}

/* Where the peer has everything, a reset loses nothing and leaves no port in TIME_WAIT. */
void connection_close_socket(struct tcp_connection *connection, bool reset)
{
    int fd = connection->watcher.fd;
    int unacknowledged = 0;
    if (fd < 0)
        return;
    if (!reset && !ioctl(fd, SIOCOUTQ, &unacknowledged) && unacknowledged)
        discard_input(fd);
    else
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    watcher_close(&connection->watcher);
}

static void mark_broken(struct tcp_connection *connection)
{
    connection->state = CONNECTION_BROKEN;
    connection_close_socket(connection, true);
    codec_release(&connection->codec);
    connection_unlist(connection);
    connection->silent = true;
    watcher_wake(&connection->watcher);
}

void connection_socket_failed(struct tcp_connection *connection, int error)
{
    bool peer_closed = !error || error == ECONNRESET || error == EPIPE;
    if (!peer_closed && connection->state == CONNECTION_OPEN && connection->channel_count) {
        mark_broken(connection);
        return;
    }
    connection_close_socket(connection, true);
    errno = error;
    error = peer_closed ? fail(-ECONNRESET, "%s closed the connection or died", connection->address)
                        : fail_errno("lost the connection to %s", connection->address);
    connection_end(connection, error, false);
}

/* ---- Sending ---- */

void connection_flush(struct tcp_connection *connection)
{
    struct codec *codec = &connection->codec;
    size_t unsent = codec_unsent(codec);
    if (!unsent || connection->watcher.fd < 0)
        return;
    ssize_t sent = send(connection->watcher.fd, codec_output(codec), unsent, MSG_NOSIGNAL);
    if (sent >= 0)
        codec_sent(codec, (size_t)sent);
    else if (errno == EPIPE || errno == ECONNRESET)
        codec_sent(codec, unsent); /* reading finds the peer's last frames, then the end */
    else if (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM)
        connection_socket_failed(connection, errno);
    if (!codec_unsent(codec))
        connection->channel_peak = connection->channel_count;
}

static bool output_full(const struct tcp_connection *connection)
{
    return codec_unsent(&connection->codec) >
           OUTPUT_BASE + connection->channel_peak * OUTPUT_PER_CHANNEL;
}

void connection_send(struct tcp_connection *connection, const struct tcp_frame *frame)
{
    if (connection->state != CONNECTION_OPEN)
        return;
    int error = codec_write(&connection->codec, frame);
    if (!error && output_full(connection)) {
        /* The thread may only be behind. */
        connection_flush(connection);
        if (output_full(connection))
            error = fail(-ENOBUFS, "%s does not read its control connection: %zu bytes wait for it",
                         connection->address, codec_unsent(&connection->codec));
    }
    if (error)
        connection_end(connection, error, false);
    connection->sent_at = clock_from_kernel();
    watcher_wake(&connection->watcher);
}

/* ---- Channels ---- */

void connection_channel_added(struct tcp_connection *connection)
{
    connection->channel_count++;
    connection->channel_peak = MAX(connection->channel_peak, connection->channel_count);
    if (connection->listener)
        pending_remove(connection);
}

void connection_channel_removed(struct tcp_connection *connection)
{
    if (--connection->channel_count || connection->state == CONNECTION_ENDED)
        return;
    connection->since = clock_from_kernel();
    watcher_wake(&connection->watcher);
    if (connection->state == CONNECTION_OPEN && connection->listener) {
        pending_add(connection);
        return;
    }
    connection_unlist(connection);
    connection->state =
        connection->state == CONNECTION_OPEN ? CONNECTION_CLOSING : CONNECTION_ENDED;
}
