#include "rpc/session.h"

#include "base/error.h"
#include "base/log.h"
#include "rpc/handshake.h"
#include "rpc/link_hooks.h"
#include "rpc/liveness.h"
#include "rpc/peers.h"
#include "rpc/workers.h"
#include "transport/call/goaway.h"
#include "transport/call/submit.h"
#include "transport/engine/lifecycle.h"
#include "verbs/device/nic.h"

#include <errno.h>

#define FIRST_BACKOFF   (10 * MILLISECOND)
#define LONGEST_BACKOFF SECOND

/* The least that a server waits for a client, whose loop may be busy with thousands of these. */
#define HANDSHAKE_TIMEOUT (30 * SECOND)

/* The channel can end while the peer's last packets are still in the ring, or on their way. */
#define LAST_PACKETS_GRACE (2 * MILLISECOND)

/* How often a draining session looks whether its calls are over, and when it gets a stand-in. */
#define DRAIN_STEP     MILLISECOND
#define STAND_IN_AFTER (10 * MILLISECOND)

/* Packets. Sessions with receive buffers of their own still share a CQ. */
#define LEAST_RING 1024

static struct path_state *path_of(struct verve_session *session)
{
    return &session->connection.path;
}

static void set_alarm(struct verve_session *session, int64_t at)
{
    list_remove(&session->alarm.link);
    if (at != NEVER)
        scheduler_start_timer(path_of(session)->scheduler, &session->alarm, at);
}

static bool takes_calls(const struct verve_session *session)
{
    return session && session->state == SESSION_UP;
}

/* Tells the watcher if the handle has come up or gone down by what became of `session`. */
static void announce(struct verve_session *session)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    struct verve_session *handle = session->principal ? session->principal : session;
    bool is_up = takes_calls(handle) || takes_calls(handle->stand_in);
    session_publish(handle, handle);
    if (handle->owner) {
        handle->owner->changed(handle, is_up);
        return;
    }
    if (is_up == handle->announced_up || (handle->connector && handle->connection.closed))
        return;
    handle->announced_up = is_up;
    if (!is_up)
        path_explain(path_of(session));
    if (endpoint->watcher)
        endpoint->watcher(handle, is_up ? VERVE_SESSION_UP : VERVE_SESSION_DOWN,
                          is_up ? 0 : path_of(session)->error, endpoint->watcher_arg);
}

/* The peer is told why, unless all that there is to know is that we have gone. */
static void hang_up(struct verve_session *session)
{
    const struct path_state *path = path_of(session);
    int error = path->error;
    bool tell = error != -ECANCELED && error != -ECONNRESET && error != -EHOSTDOWN &&
                error != -ETIMEDOUT && error != -EAGAIN && path->reason &&
                !(session->connector && error == -ESHUTDOWN);
    if (session->channel)
        channel_close(session->channel, tell ? error : 0, tell ? path->reason : NULL);
    session->channel = NULL;
    session->liveness = (struct liveness){0};
    session->state = SESSION_DOWN;
    handshake_abandon(session);
    session_count_as_rc(session, false);
    set_alarm(session, NEVER);
}

/* The jitter keeps a thousand clients of one server from all coming back at once. */
static void connect_later(struct verve_session *session)
{
    struct connector *connector = session->connector;
    int64_t now = clock_now();
    int64_t backoff = MAX(connector->backoff, FIRST_BACKOFF);
    set_alarm(session, now + backoff / 2 + (int64_t)((uint64_t)now * 40503 % (backoff / 2)));
    connector->backoff = MIN(2 * backoff, LONGEST_BACKOFF);
}

/* Gives up this attempt, with verve_errmsg() as the reason. Waiting calls stay for the next. */
static void try_again(struct verve_session *session, int error)
{
    struct path_state *path = path_of(session);
    if (path_has_failed(path) || path_is_up(path) || !session->connector) {
        path_fail(path, error);
        return;
    }
    log_debug("cannot connect to %s yet: %s", path->name, verve_errmsg());
    path_note_error(path, error);
    hang_up(session);
    if (error != -EAGAIN)
        calls_fail_impatient(&session->connection);
    connect_later(session);
    announce(session);
}

void session_connect(struct verve_session *session)
{
    struct connector *connector = session->connector;
    struct channel *channel;
    int error = channel_dial(session_endpoint(session)->control, connector->address,
                             &connector->settings, session, &channel);
    if (error) {
        try_again(session, error);
        return;
    }
    session->channel = channel;
    session->state = SESSION_CONNECTING;
}

void session_close(struct verve_session *session)
{
    for (; session && !session->connection.closed; session = session->stand_in) {
        struct path_state *path = path_of(session);
        session->connection.closed = true;
        path_fail(path, fail(-ECANCELED, "the session with %s was closed here", path->name));
    }
}

/* ---- Draining ---- */

void session_send_goaway(struct verve_session *session)
{
    const struct call_table *table = &session->connection.table;
    if (session->state == SESSION_CONNECTING)
        path_fail(path_of(session), fail(-ESHUTDOWN, "the server is shutting down"));
    for (uint16_t first = 0; first < table->slot_limit && session->channel; first += GOAWAY_SLOTS) {
        struct goaway message = {.type = MESSAGE_GOAWAY, .first_slot = first};
        size_t count = MIN(table->slot_limit - first, GOAWAY_SLOTS);
        for (size_t i = 0; i < count; i++)
            message.sequences[i] = first + i < table->request_slots
                                       ? table->slots[first + i].sequence
                                       : FIRST_SEQUENCE;
        channel_send(session->channel, &message,
                     offsetof(struct goaway, sequences) + count * sizeof(uint32_t));
    }
}

static void begin_draining(struct verve_session *session)
{
    session->state = SESSION_DRAINING;
    session->ended_at = clock_now();
    set_alarm(session, 0);
}

static void on_goaway(struct verve_session *session, const void *data, size_t len)
{
    struct connection *connection = &session->connection;
    struct goaway message;
    size_t start = offsetof(struct goaway, sequences);
    if (len < start || !connection->table.call_slots)
        return;
    memcpy(&message, data, MIN(len, sizeof(message)));
    size_t count = MIN((len - start) / sizeof(uint32_t), GOAWAY_SLOTS);
    for (uint32_t i = 0; i < count && message.first_slot + i < connection->table.call_slots; i++)
        call_on_goaway(connection, message.first_slot + i, message.sequences[i]);
    if (session->state == SESSION_UP && connection->draining) {
        begin_draining(session);
        announce(session);
    }
}

/* Without memory for one, new calls only wait longer. */
static void start_stand_in(struct verve_session *session)
{
    size_t size = sizeof(struct connector) + strlen(session->connector->address) + 1;
    struct connector *connector = malloc(size);
    int error;
    struct verve_session *stand_in =
        connector ? session_new(session_endpoint(session),
                                memcpy(connector, session->connector, size), &error)
                  : NULL;
    if (!stand_in)
        return;
    connection_hold(&session->connection);
    stand_in->principal = session;
    session->stand_in = stand_in;
    session->connection.forward = &stand_in->connection;
    calls_move(&session->connection, &stand_in->connection);
    session_connect(stand_in);
}

/* The principal is up again. */
static void dismiss_stand_in(struct verve_session *session)
{
    struct verve_session *stand_in = session->stand_in;
    session->connection.forward = NULL;
    stand_in->connection.forward = &session->connection;
    calls_move(&stand_in->connection, &session->connection);
    if (stand_in->state == SESSION_UP)
        begin_draining(stand_in);
    else if (!path_is_up(path_of(stand_in)))
        session_close(stand_in);
}

static bool is_dismissed(const struct verve_session *session)
{
    return session->principal && session->connection.forward;
}

static void check_draining(struct verve_session *session)
{
    struct path_state *path = path_of(session);
    int64_t so_far = path->scheduler->now - session->ended_at;
    if (!calls_any_active(&session->connection)) {
        path_fail(path, fail(-ESHUTDOWN, "%s is draining", path->name));
        return;
    }
    if (so_far >= STAND_IN_AFTER && !session->stand_in && !session->principal)
        start_stand_in(session);
    set_alarm(session, path->scheduler->now + MIN(DRAIN_STEP + so_far / 8, STAND_IN_AFTER));
}

/* ---- The handshake ---- */

/* A link or an address that is gone may be back soon. */
static bool is_passing(int error)
{
    return error == -ESHUTDOWN || error == -ENETDOWN || error == -EADDRNOTAVAIL;
}

static void fail_handshake(struct verve_session *session, int error)
{
    if (handshake_tries_next_rail(session, error) ||
        (!is_passing(error) && handshake_falls_back(session, error)))
        try_again(session, -EAGAIN);
    else if (is_passing(error))
        try_again(session, error);
    else
        path_fail(path_of(session), error);
}

void session_on_dead_link(struct verve_session *session, const struct link *link)
{
    if (handshake_waits_with(session, link) && !path_has_failed(path_of(session)))
        fail_handshake(session, fail(-ENETDOWN, "the NIC failed during the handshake with %s",
                                     path_of(session)->name));
}

static void after_handshake_step(struct verve_session *session, int verdict)
{
    int64_t timeout = MAX(HANDSHAKE_TIMEOUT, 2 * path_of(session)->scheduler->peer_timeout);
    if (verdict < 0) {
        fail_handshake(session, verdict);
        return;
    }
    if (!session->liveness.heard_at)
        set_alarm(session, verdict == HANDSHAKE_WAITS && !session->connector ? clock_now() + timeout
                                                                             : NEVER);
    if (verdict != HANDSHAKE_DONE)
        return;
    session->state = SESSION_UP;
    if (session->connector) {
        session->connector->backoff = 0;
        session->connector->avoid = session->connector->turn = 0;
    }
    if (session->stand_in && session->connection.forward)
        dismiss_stand_in(session);
    announce(session);
}

/* ---- The alarm ---- */

/* A ring that is never found empty has still given up its old packets after its length. */
static void end_after_last_packets(struct verve_session *session)
{
    const struct verve_endpoint *endpoint = session_endpoint(session);
    struct path_state *path = path_of(session);
    int64_t earliest = session->ended_at + LAST_PACKETS_GRACE;
    session->polled_since_end += (uint32_t)endpoint->polled;
    if (endpoint->polled_at < earliest ||
        (endpoint->polled && path->link &&
         session->polled_since_end < MAX(path->link->receive_ring, LEAST_RING))) {
        set_alarm(session, MAX(earliest, path->scheduler->now + 1));
        return;
    }
    path_explain(path);
    path_fail(path, path->error);
}

static void check_silent_peer(struct verve_session *session)
{
    int64_t next;
    int error = liveness_check(session, &next);
    if (error)
        try_again(session, error);
    else
        set_alarm(session, next);
}

static void on_alarm(struct timer *alarm)
{
    struct verve_session *session = container_of(alarm, struct verve_session, alarm);
    struct path_state *path = path_of(session);
    if (path_has_failed(path) || session->connection.closed)
        return;
    if (session->state == SESSION_ENDING)
        end_after_last_packets(session);
    else if (session->liveness.heard_at)
        check_silent_peer(session);
    else if (session->state == SESSION_DRAINING)
        check_draining(session);
    else if (session->state == SESSION_DOWN)
        session_connect(session);
    else if (session->state == SESSION_CONNECTING && !session->connector)
        path_fail(path, fail(-ETIMEDOUT, "%s did not finish its handshake", path->name));
}

/* ---- From the engine ---- */

static void part_with_stand_in(struct verve_session *session)
{
    session->stand_in = NULL;
    session->connection.forward = NULL;
}

static void on_failed(struct connection *connection)
{
    struct verve_session *session = session_of(connection);
    struct path_state *path = &connection->path;
    bool was_up = path_is_up(path);
    if (session->state == SESSION_OVER)
        return;
    if (path->error == -EHOSTUNREACH && session->liveness.heard_at)
        path_note_error(path, liveness_silent_error(session));
    if (!session->connector && !was_up && !connection->closed && session->channel)
        counter_add(&path->scheduler->counters, VERVE_REFUSALS, 1);
    log_debug("the session with %s ended: %s", path->name, path->reason ? path->reason : "");
    hang_up(session);
    connection_stop(connection);
    if (session->connector)
        session->connector->avoid = session->connector->turn = 0;
    announce(session);

    if (session->connector && !connection->closed && !is_dismissed(session)) {
        connect_later(session);
    } else if (!path_has_failed(path)) { /* else the watcher closed it, and we come again */
        connection->closed = true;
        session->state = SESSION_OVER;
        if (session->principal && session->principal->stand_in == session)
            part_with_stand_in(session->principal);
        connection_release(connection);
    }
}

static void on_stalled(struct connection *connection, bool wants_ping)
{
    int error = liveness_on_stall(session_of(connection), wants_ping);
    if (error)
        path_fail(&connection->path, error);
}

static void on_released(struct connection *connection)
{
    struct verve_session *session = session_of(connection);
    struct verve_endpoint *endpoint = session_endpoint(session);
    pthread_mutex_lock(&endpoint->sessions_lock);
    metrics_retire_session(session);
    list_unlink(&session->link);
    pthread_mutex_unlock(&endpoint->sessions_lock);
    endpoint->accepted_sessions -= !session->connector;
    peer_leave(session);
    struct verve_session *principal = session->principal;
    if (session->owner)
        session->owner->released(session);
    process_retire_connection(connection);
    free(session->connector);
    free(session->identity);
    free(session);
    if (principal)
        connection_release(&principal->connection);
}

static int64_t read_clock(struct server *server)
{
    (void)server;
    return clock_now();
}

static int check_destination(const struct connection *connection, const struct verve_call *call)
{
    return nic_check_destination(endpoint_of(connection)->nics[0], call->response_body,
                                 call->response_body_count);
}

const struct engine_hooks session_hooks = {
    .failed = on_failed,
    .stalled = on_stalled,
    .read_clock = read_clock,
    .start_worker = worker_start,
    .released = on_released,
    .check_destination = check_destination,
    .links = &session_link_hooks,
};

/* ---- From the channel ---- */

static struct verve_session *make_session(struct verve_endpoint *endpoint,
                                          struct connector *connector, int *error)
{
    struct verve_session *session = aligned_alloc(_Alignof(struct verve_session), sizeof(*session));
    if (!session) {
        *error = fail(-ENOMEM, "out of memory for a session");
        return NULL;
    }
    *session = (struct verve_session){.connector = connector, .alarm.expire = on_alarm};
    list_init(&session->alarm.link);
    struct client_limits limits = {0};
    if (connector)
        limits =
            (struct client_limits){connector->settings.call_timeout, connector->settings.max_queued,
                                   (uint32_t)connector->settings.max_message};
    *error =
        connection_init(&session->connection, &endpoint->engine,
                        connector ? connector->address : session->peer, connector ? &limits : NULL);
    if (!*error)
        return session;
    free(session);
    return NULL;
}

static void publish(struct verve_session *session)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    endpoint->accepted_sessions += !session->connector;
    pthread_mutex_lock(&endpoint->sessions_lock);
    list_append(&endpoint->sessions, &session->link);
    pthread_mutex_unlock(&endpoint->sessions_lock);
}

struct verve_session *session_new(struct verve_endpoint *endpoint, struct connector *connector,
                                  int *error)
{
    struct verve_session *session = make_session(endpoint, connector, error);
    if (session)
        publish(session);
    else
        free(connector);
    return session;
}

static void format_peer(const struct channel *channel, char text[ADDRESS_TEXT_SIZE])
{
    struct sockaddr_in6 local;
    struct sockaddr_in6 peer;
    channel_addresses(channel, &local, &peer);
    address_format(&peer, text);
}

/* At the limit, a peer that has far more than its share gives one up. */
static int make_room(struct verve_endpoint *endpoint, const char *address)
{
    if (endpoint->accepted_sessions < endpoint->settings.max_sessions)
        return 0;
    struct verve_session *surplus = peers_find_surplus(endpoint, address);
    int error = fail(-EUSERS, "the server already has %u sessions, which is its max_sessions",
                     endpoint->accepted_sessions);
    if (surplus)
        path_fail(path_of(surplus), error);
    return surplus ? 0 : error;
}

static void *on_accepted(void *arg, struct channel *channel, int *error)
{
    struct verve_endpoint *endpoint = arg;
    char address[ADDRESS_TEXT_SIZE];
    format_peer(channel, address);
    *error = endpoint->closing || endpoint->engine.calls.server.draining
                 ? fail(-ESHUTDOWN, "the server is shutting down")
                 : make_room(endpoint, address);
    struct verve_session *session = *error ? NULL : make_session(endpoint, NULL, error);
    if (!session) {
        counter_add(&endpoint->engine.scheduler.counters, VERVE_REFUSALS, 1);
        return NULL;
    }
    session->channel = channel;
    session->state = SESSION_CONNECTING;
    memcpy(session->peer, address, sizeof(address));
    publish(session);
    int verdict = peer_join(session);
    after_handshake_step(session,
                         verdict ? verdict : handshake_begin(session, after_handshake_step));
    return session;
}

static void on_connected(void *owner)
{
    struct verve_session *session = owner;
    format_peer(session->channel, session->peer);
    after_handshake_step(session, handshake_begin(session, after_handshake_step));
}

static void on_message(void *session, const void *data, size_t len)
{
    uint8_t type = len ? *(const uint8_t *)data : 0;
    if (path_has_failed(path_of(session)))
        return;
    if (type == MESSAGE_PING)
        liveness_on_ping(session);
    else if (type == MESSAGE_PONG)
        liveness_on_pong(session, data, len);
    else if (type == MESSAGE_GOAWAY)
        on_goaway(session, data, len);
    else if (type == MESSAGE_RAIL)
        session_on_rail_message(session, data, len);
    else if (type <= MESSAGE_READY)
        after_handshake_step(session, handshake_on_message(session, data, len));
}

static void on_silence(void *session, int64_t silent_ns)
{
    liveness_on_silence(session, silent_ns);
    if (silent_ns)
        set_alarm(session, 0);
}

static void on_ended(void *owner, int error, bool refused)
{
    struct verve_session *session = owner;
    struct path_state *path = path_of(session);
    channel_close(session->channel, 0, NULL);
    session->channel = NULL;
    if (path_is_up(path) && !path_has_failed(path)) {
        path_note_error(path, error);
        session->state = SESSION_ENDING;
        session->ended_at = clock_now();
        session->polled_since_end = 0;
        set_alarm(session, session->ended_at + LAST_PACKETS_GRACE);
    } else if (refused) {
        fail_handshake(session, error);
    } else {
        try_again(session, error);
    }
}

const struct channel_events session_events = {
    .accepted = on_accepted,
    .connected = on_connected,
    .message = on_message,
    .silence = on_silence,
    .ended = on_ended,
};
