#include "control/dispatch.h"

#include "base/error.h"
#include "control/channel.h"
#include "control/connector.h"
#include "control/listen_state.h"
#include "control/route.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

#define READ_BATCH        (16 * KIB) /* from one connection in one run */
#define OUTPUT_PAUSE      (64 * KIB) /* a server reads no more while this much is unsent */
#define HEARTBEATS        8          /* in one of the peer's timeouts */
#define HEARTBEAT_GAP_MIN (5 * MILLISECOND)

static void set_silent(struct tcp_connection *connection, bool silent)
{
    if (connection->silent == silent)
        return;
    connection->silent = silent;
    channels_note_silence(connection);
}

/* ---- Receiving ---- */

static bool is_active(const struct tcp_connection *connection)
{
    return connection->state == CONNECTION_HANDSHAKING || connection->state == CONNECTION_OPEN;
}

static void take_event(struct tcp_connection *connection, int event, const struct tcp_frame *frame)
{
    char reason[REASON_SIZE];
    if (event < 0) {
        connection_refuse(connection, event);
    } else if (event == CODEC_REFUSED && frame->error == -EPROTO &&
               connection->state == CONNECTION_HANDSHAKING) {
        /* Our first bytes are well formed, so only a server that knows no better says otherwise. */
        error_set("%s refused the connection: the client speaks version 2, and the server seems to "
                  "speak version 1; upgrade the server",
                  connection->address);
        connection_end(connection, -EPROTONOSUPPORT, true);
    } else if (event == CODEC_REFUSED) {
        error_set("%s refused the connection: %s", connection->address,
                  tcp_frame_text(frame, reason, sizeof(reason)));
        connection_end(connection, frame->error, true);
    } else if (event == CODEC_OPENED) {
        connection->state = CONNECTION_OPEN;
        connection->sent_at = connection->received_at;
        if (connection->codec.tls)
            connection->identity = tls_take_identity(connection->codec.tls);
        channels_open(connection);
    } else if (frame->type == TCP_FRAME_OPEN) {
        listener_route(connection, frame);
    } else if (frame->type == TCP_FRAME_RETIRE) {
        connection_unlist(connection);
    } else {
        channel_receive(connection, frame);
    }
}

/* The peer has a fresh timeout for the next step, since we may have been slow to read this one. */
static void note_handshake_step(struct tcp_connection *connection)
{
    connection->since = connection->received_at;
    if (connection->listener && !connection->channel_count) {
        pending_remove(connection);
        pending_add(connection);
    }
}

void connection_receive(struct tcp_connection *connection)
{
    uint8_t bytes[READ_BATCH];
    ssize_t len = recv(connection->watcher.fd, bytes, sizeof(bytes), 0);
    if (len <= 0) {
        if (len == 0 || errno != EAGAIN)
            connection_socket_failed(connection, len ? errno : 0);
        return;
    }
    connection->received_at = clock_from_kernel();
    set_silent(connection, false);
    struct unread unread = {bytes, (size_t)len};
    unsigned steps = connection->codec.steps;
    while (is_active(connection)) {
        struct tcp_frame frame;
        int event = codec_read(&connection->codec, &unread, &frame);
        if (event == CODEC_NEEDS_MORE)
            break;
        take_event(connection, event, &frame);
    }
    if (is_active(connection) && connection->codec.steps > steps)
        note_handshake_step(connection);
}

/* ---- Time ---- */

/* When the peer will have kept us waiting too long. */
static int64_t peer_deadline(const struct tcp_connection *connection)
{
    int64_t timeout = connection->codec.own_timeout;
    if (connection->state != CONNECTION_OPEN || !connection->channel_count)
        return time_after(connection->since, timeout);
    return connection->silent ? NEVER : time_after(connection->received_at, timeout / 2);
}

static void peer_timed_out(struct tcp_connection *connection)
{
    long long ms = connection->codec.own_timeout / MILLISECOND;
    if (connection->state == CONNECTION_OPEN && connection->channel_count) {
        set_silent(connection, true);
    } else if (connection->listener) {
        error_set("the client opened no session within peer_timeout (%lld ms)", ms);
        connection_refuse(connection, -ETIMEDOUT);
    } else {
        error_set("%s took the connection but did not answer within peer_timeout (%lld ms); it "
                  "is stopped, overloaded or not a Verve server",
                  connection->address, ms);
        connection_end(connection, -ETIMEDOUT, false);
    }
}

/* Returns when the next one is due. They fall on multiples of the gap, so that those of many
 * connections share one wake-up. */
static int64_t send_heartbeat(struct tcp_connection *connection, int64_t now)
{
    int64_t gap = MAX(connection->codec.peer_timeout / HEARTBEATS, HEARTBEAT_GAP_MIN);
    if (connection->state != CONNECTION_OPEN)
        return NEVER;
    if (now / gap > connection->sent_at / gap && !codec_unsent(&connection->codec))
        connection_send(connection, &(struct tcp_frame){.type = TCP_FRAME_HEARTBEAT});
    return (now / gap + 1) * gap;
}

/* ---- Running ---- */

static bool has_live_socket(const struct tcp_connection *connection)
{
    return is_active(connection) || connection->state == CONNECTION_CLOSING;
}

static void await_socket(struct tcp_connection *connection)
{
    size_t unsent = codec_unsent(&connection->codec);
    if (connection->state == CONNECTION_CLOSING && !unsent && !connection->half_closed) {
        shutdown(connection->watcher.fd, SHUT_WR);
        connection->half_closed = true;
    }
    /* Only servers pause, so the two sides never wait for each other. */
    bool paused = connection->listener && unsent > OUTPUT_PAUSE;
    watcher_set_interest(&connection->watcher, (paused ? 0 : EPOLLIN) | (unsent ? EPOLLOUT : 0));
}

static void serve_socket(struct tcp_connection *connection, uint32_t events)
{
    /* The time is taken before the socket is read, so a pause of this process at any point is
     * never blamed on the peer. */
    int64_t now = clock_from_kernel();
    if ((events & ~EPOLLOUT) || now >= peer_deadline(connection))
        connection_receive(connection);
    if (has_live_socket(connection) && now >= peer_deadline(connection))
        peer_timed_out(connection);
    int64_t next_heartbeat = send_heartbeat(connection, now);
    connection_flush(connection);
    if (!has_live_socket(connection))
        return;
    await_socket(connection);
    int64_t deadline = peer_deadline(connection);
    watcher_set_deadline(&connection->watcher, MIN(deadline, next_heartbeat));
}

static void finish(struct tcp_connection *connection)
{
    channels_end(connection);
    connector_release(connection);
    connection_flush(connection);
    connection_close_socket(connection, codec_unsent(&connection->codec) && connection->error);
    codec_release(&connection->codec);
    if (connection->references)
        return;
    if (connection->listener)
        listener_forget(connection);
    watcher_remove(&connection->watcher);
    free(connection->identity);
    free(connection->reason);
    free(connection);
}

void connection_run(struct io_watcher *watcher, uint32_t events)
{
    struct tcp_connection *connection = container_of(watcher, struct tcp_connection, watcher);
    if (control_thread_stopping(watcher->thread))
        connection_end(connection, 0, false);
    if (connection->state == CONNECTION_CONNECTING)
        connector_advance(connection);
    if (has_live_socket(connection))
        serve_socket(connection, events);
    if (connection->state == CONNECTION_BROKEN)
        channels_note_silence(connection);
    if (connection->state == CONNECTION_ENDED)
        finish(connection);
}
