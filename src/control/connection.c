#include "control/connection.h"

#include "base/error.h"
#include "control/address.h"
#include "control/listener.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define READ_BATCH         (16 * KIB) /* from one connection in one turn */
#define OUTPUT_PAUSE       (64 * KIB) /* a server reads no more while this much is unsent */
#define OUTPUT_BASE        (256 * KIB)
#define OUTPUT_PER_CHANNEL (4 * KIB)
#define HEARTBEATS         8 /* in one of the peer's timeouts */
#define HEARTBEAT_GAP_MIN  (5 * MILLISECOND)

static void run(struct watch *watch, uint32_t events);

struct connection *connection_new(struct plane *plane, bool server, const char *address,
                                  const struct key *key, int64_t peer_timeout)
{
    size_t address_size = strlen(address) + 1;
    struct connection *connection = calloc(1, sizeof(*connection) + address_size);
    if (!connection)
        return fail(NULL, "out of memory for a control connection");
    watch_add(&connection->watch, plane, run);
    dialogue_init(&connection->dialogue, server, key, peer_timeout > 0 ? peer_timeout : NEVER);
    list_init(&connection->link);
    memcpy(connection->address, address, address_size);
    connection->since = clock_from_kernel();
    watch_wake(&connection->watch);
    return connection;
}

void connection_greet(struct connection *connection)
{
    int fd = connection->watch.fd;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    connection->local = address_of_socket(fd);
    connection->state = CONNECTION_GREETING;
    connection->since = clock_from_kernel();
    int error = connection->dialogue.server ? 0 : dialogue_greet(&connection->dialogue);
    if (error)
        connection_end(connection, error, false);
}

/* ---- Ending ---- */

static void leave_list(struct connection *connection)
{
    if (connection->listener)
        lobby_leave(connection);
    else
        list_remove(&connection->link);
}

void connection_end(struct connection *connection, int error, bool refused)
{
    if (connection->state == CONNECTION_ENDED)
        return;
    connection->state = CONNECTION_ENDED;
    connection->error = error;
    connection->refused = refused;
    connection->reason = connection->holders ? strdup(verve_errmsg()) : NULL;
    leave_list(connection);
    watch_wake(&connection->watch);
}

static void write_refusal(struct dialogue *dialogue, int error)
{
    const char *reason = verve_errmsg();
    dialogue_write(
        dialogue, &(struct frame){
                      .type = FRAME_REFUSE, .error = error, .data = reason, .len = strlen(reason)});
}

void connection_refuse(struct connection *connection, int error)
{
    if (connection->state == CONNECTION_ENDED)
        return;
    if (connection->dialogue.server) {
        listener_note_refusal(connection->listener, connection->address);
        write_refusal(&connection->dialogue, error);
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
    struct dialogue dialogue;
    dialogue_init(&dialogue, true, &(struct key){0}, NEVER);
    write_refusal(&dialogue, error);
    if (dialogue_unsent(&dialogue))
        send(fd, dialogue_output(&dialogue), dialogue_unsent(&dialogue), MSG_NOSIGNAL);
    dialogue_release(&dialogue);
    discard_input(fd);
    close(fd);
}

/* Where the peer has everything, a reset loses nothing and leaves no port in TIME_WAIT. */
static void close_socket(struct connection *connection, bool unwanted)
{
    int fd = connection->watch.fd;
    int unacknowledged = 0;
    if (fd < 0)
        return;
    if (!unwanted && !ioctl(fd, SIOCOUTQ, &unacknowledged) && unacknowledged)
        discard_input(fd);
    else
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1},
                   sizeof(struct linger));
    watch_close(&connection->watch);
}

static void set_silent(struct connection *connection, bool silent)
{
    if (connection->silent == silent)
        return;
    connection->silent = silent;
    channels_note_silence(connection);
}

static void sever(struct connection *connection)
{
    connection->state = CONNECTION_SEVERED;
    close_socket(connection, true);
    dialogue_release(&connection->dialogue);
    leave_list(connection);
    set_silent(connection, true);
}

/* `error` is the socket's errno, or 0 at the end of its stream. */
static void lose_socket(struct connection *connection, int error)
{
    bool peer_closed = !error || error == ECONNRESET || error == EPIPE;
    if (!peer_closed && connection->state == CONNECTION_OPEN && connection->channel_count) {
        sever(connection);
        return;
    }
    close_socket(connection, true);
    errno = error;
    error = peer_closed ? fail(-ECONNRESET, "%s closed the connection or died", connection->address)
                        : fail_errno("lost the connection to %s", connection->address);
    connection_end(connection, error, false);
}

/* ---- Sending ---- */

static void flush(struct connection *connection)
{
    struct dialogue *dialogue = &connection->dialogue;
    size_t unsent = dialogue_unsent(dialogue);
    if (!unsent || connection->watch.fd < 0)
        return;
    ssize_t sent = send(connection->watch.fd, dialogue_output(dialogue), unsent, MSG_NOSIGNAL);
    if (sent >= 0)
        dialogue_sent(dialogue, (size_t)sent);
    else if (errno == EPIPE || errno == ECONNRESET)
        dialogue_sent(dialogue, unsent); /* reading finds the peer's last words, then the end */
    else if (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM)
        lose_socket(connection, errno);
    if (!dialogue_unsent(dialogue))
        connection->channel_peak = connection->channel_count;
}

static bool output_full(const struct connection *connection)
{
    return dialogue_unsent(&connection->dialogue) >
           OUTPUT_BASE + connection->channel_peak * OUTPUT_PER_CHANNEL;
}

void connection_send(struct connection *connection, const struct frame *frame)
{
    if (connection->state != CONNECTION_OPEN)
        return;
    int error = dialogue_write(&connection->dialogue, frame);
    if (!error && output_full(connection)) {
        /* The thread may only be behind. */
        flush(connection);
        if (output_full(connection))
            error = fail(-ENOBUFS, "%s does not read its control connection: %zu bytes wait for it",
                         connection->address, dialogue_unsent(&connection->dialogue));
    }
    if (error)
        connection_end(connection, error, false);
    connection->spoke_at = clock_from_kernel();
    watch_wake(&connection->watch);
}

/* ---- Receiving ---- */

static bool is_talking(const struct connection *connection)
{
    return connection->state == CONNECTION_GREETING || connection->state == CONNECTION_OPEN;
}

static void take_event(struct connection *connection, int event, const struct frame *frame)
{
    char reason[REASON_SIZE];
    if (event < 0) {
        connection_refuse(connection, event);
    } else if (event == DIALOGUE_REFUSED) {
        error_set("%s refused the connection: %s", connection->address,
                  frame_text(frame, reason, sizeof(reason)));
        connection_end(connection, frame->error, true);
    } else if (event == DIALOGUE_OPENED) {
        connection->state = CONNECTION_OPEN;
        connection->spoke_at = connection->heard_at;
        channels_open(connection);
    } else if (frame->type == FRAME_OPEN) {
        listener_route(connection, frame);
    } else if (frame->type == FRAME_RETIRE) {
        leave_list(connection);
    } else {
        channel_receive(connection, frame);
    }
}

/* The peer has a fresh timeout for the next step, since we may have been slow to read this one. */
static void note_handshake_step(struct connection *connection)
{
    connection->since = connection->heard_at;
    if (connection->listener && !connection->channel_count) {
        lobby_leave(connection);
        lobby_enter(connection);
    }
}

void connection_receive(struct connection *connection)
{
    uint8_t bytes[READ_BATCH];
    ssize_t len = recv(connection->watch.fd, bytes, sizeof(bytes), 0);
    if (len <= 0) {
        if (len == 0 || errno != EAGAIN)
            lose_socket(connection, len ? errno : 0);
        return;
    }
    connection->heard_at = clock_from_kernel();
    set_silent(connection, false);
    struct unread unread = {bytes, (size_t)len};
    enum dialogue_phase phase = MAX(connection->dialogue.phase, AWAITING_HELLO);
    while (is_talking(connection)) {
        struct frame frame;
        int event = dialogue_read(&connection->dialogue, &unread, &frame);
        if (event == DIALOGUE_NEEDS_MORE)
            break;
        take_event(connection, event, &frame);
    }
    if (is_talking(connection) && connection->dialogue.phase > phase)
        note_handshake_step(connection);
}

/* ---- Channels ---- */

void connection_channel_added(struct connection *connection)
{
    connection->channel_count++;
    connection->channel_peak = MAX(connection->channel_peak, connection->channel_count);
    if (connection->listener)
        lobby_leave(connection);
}

void connection_channel_removed(struct connection *connection)
{
    if (--connection->channel_count || connection->state == CONNECTION_ENDED)
        return;
    connection->since = clock_from_kernel();
    watch_wake(&connection->watch);
    if (connection->state == CONNECTION_OPEN && connection->listener) {
        lobby_enter(connection);
        return;
    }
    leave_list(connection);
    connection->state =
        connection->state == CONNECTION_OPEN ? CONNECTION_CLOSING : CONNECTION_ENDED;
}

/* ---- Time ---- */

/* When the peer will have kept us waiting too long. */
static int64_t patience_ends(const struct connection *connection)
{
    int64_t timeout = connection->dialogue.own_timeout;
    if (connection->state != CONNECTION_OPEN || !connection->channel_count)
        return time_after(connection->since, timeout);
    return connection->silent ? NEVER : time_after(connection->heard_at, timeout / 2);
}

static void lose_patience(struct connection *connection)
{
    long long ms = connection->dialogue.own_timeout / MILLISECOND;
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
static int64_t send_heartbeat(struct connection *connection, int64_t now)
{
    int64_t gap = MAX(connection->dialogue.peer_timeout / HEARTBEATS, HEARTBEAT_GAP_MIN);
    if (connection->state != CONNECTION_OPEN)
        return NEVER;
    if (now / gap > connection->spoke_at / gap && !dialogue_unsent(&connection->dialogue))
        connection_send(connection, &(struct frame){.type = FRAME_HEARTBEAT});
    return (now / gap + 1) * gap;
}

/* ---- Running ---- */

static bool has_live_socket(const struct connection *connection)
{
    return is_talking(connection) || connection->state == CONNECTION_CLOSING;
}

static void await_socket(struct connection *connection)
{
    size_t unsent = dialogue_unsent(&connection->dialogue);
    if (connection->state == CONNECTION_CLOSING && !unsent && !connection->half_closed) {
        shutdown(connection->watch.fd, SHUT_WR);
        connection->half_closed = true;
    }
    /* Only servers pause, so the two sides never wait for each other. */
    bool paused = connection->listener && unsent > OUTPUT_PAUSE;
    watch_set_interest(&connection->watch, (paused ? 0 : EPOLLIN) | (unsent ? EPOLLOUT : 0));
}

static void converse(struct connection *connection, uint32_t events)
{
    /* The time is taken before the socket is read, so a pause of this process at any point is
     * never blamed on the peer. */
    int64_t now = clock_from_kernel();
    if ((events & ~EPOLLOUT) || now >= patience_ends(connection))
        connection_receive(connection);
    if (has_live_socket(connection) && now >= patience_ends(connection))
        lose_patience(connection);
    int64_t next_heartbeat = send_heartbeat(connection, now);
    flush(connection);
    if (!has_live_socket(connection))
        return;
    await_socket(connection);
    int64_t deadline = patience_ends(connection);
    watch_set_deadline(&connection->watch, MIN(deadline, next_heartbeat));
}

static void finish(struct connection *connection)
{
    channels_end(connection);
    dial_release(connection);
    flush(connection);
    close_socket(connection, dialogue_unsent(&connection->dialogue) && connection->error);
    dialogue_release(&connection->dialogue);
    if (connection->holders)
        return;
    if (connection->listener)
        listener_forget(connection);
    watch_remove(&connection->watch);
    free(connection->reason);
    free(connection);
}

static void run(struct watch *watch, uint32_t events)
{
    struct connection *connection = container_of(watch, struct connection, watch);
    if (plane_stopping(watch->plane))
        connection_end(connection, 0, false);
    if (connection->state == CONNECTION_DIALLING)
        dial_advance(connection);
    if (has_live_socket(connection))
        converse(connection, events);
    if (connection->state == CONNECTION_ENDED)
        finish(connection);
}
