#include "rpc/session.h"

#include "base/error.h"
#include "base/log.h"
#include "transport/call.h"

#include <errno.h>

#define FIRST_BACKOFF   (10 * MILLISECOND)
#define LONGEST_BACKOFF SECOND

/* The channel can end while the peer's last packets are still in the ring, or on their way. */
#define LAST_PACKETS_GRACE (2 * MILLISECOND)
#define LEAST_RING         1024 /* packets; sessions with receive buffers of their own still share a CQ */

static struct verve_session *session_new(struct verve_endpoint *endpoint, struct dialler *dialler,
                                         int *error)
{
    struct verve_session *session = calloc(1, sizeof(*session));
    if (!session) {
        *error = fail(-ENOMEM, "out of memory for a session");
        return NULL;
    }
    struct session_limits limits = {0};
    if (dialler)
        limits =
            (struct session_limits){dialler->settings.call_timeout, dialler->settings.max_queued,
                                    (uint32_t)dialler->settings.max_message};
    *error = session_init(&session->core, &endpoint->engine,
                          dialler ? dialler->address : session->peer, dialler ? &limits : NULL);
    if (*error) {
        free(session);
        return NULL;
    }
    session->dialler = dialler;
    endpoint->accepted_sessions += !dialler;
    return session;
}

static void publish(struct verve_session *session)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    pthread_mutex_lock(&endpoint->sessions_lock);
    list_append(&endpoint->sessions, &session->link);
    pthread_mutex_unlock(&endpoint->sessions_lock);
}

static void on_released(struct session *core)
{
    struct verve_session *session = session_of(core);
    struct verve_endpoint *endpoint = session_endpoint(session);
    pthread_mutex_lock(&endpoint->sessions_lock);
    metrics_retire_session(session);
    list_unlink(&session->link);
    pthread_mutex_unlock(&endpoint->sessions_lock);
    endpoint->accepted_sessions -= !session->dialler;
    free(session->dialler);
    free(session);
}

void session_count_as_rc(struct verve_session *session, bool counts)
{
    session_endpoint(session)->rc_sessions += (uint32_t)counts - session->counts_as_rc;
    session->counts_as_rc = counts;
}

static void announce(struct verve_session *session, enum verve_event event, int status)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    session->announced = event == VERVE_SESSION_UP;
    if (status)
        session_explain(&session->core);
    if (endpoint->watcher)
        endpoint->watcher(session, event, status, endpoint->watcher_arg);
}

void session_established(struct verve_session *session)
{
    session_set_alarm(&session->core, session->liveness.heard_at ? 0 : NEVER);
    if (session->dialler) {
        session->dialler->backoff = FIRST_BACKOFF;
        session->dialler->avoid_rc = false;
    }
    announce(session, VERVE_SESSION_UP, 0);
}

/* The peer is told why, unless all that there is to know is that we have gone. */
static void hang_up(struct verve_session *session)
{
    int error = session->core.error;
    bool tell = error != -ECANCELED && error != -ECONNRESET && error != -EHOSTDOWN &&
                error != -ETIMEDOUT && error != -EAGAIN && session->core.reason;
    if (session->channel)
        channel_close(session->channel, tell ? error : 0, tell ? session->core.reason : NULL);
    session->channel = NULL;
    session->liveness = (struct liveness){0};
    session->ended_at = 0;
    handshake_abandon(session);
    session_count_as_rc(session, false);
    session_set_alarm(&session->core, NEVER);
}

/* The jitter keeps a thousand clients of one server from all coming back at once. */
static void schedule_dial(struct verve_session *session)
{
    struct dialler *dialler = session->dialler;
    int64_t now = clock_now();
    int64_t half = dialler->backoff / 2;
    session_set_alarm(&session->core, now + half + (int64_t)((uint64_t)now * 40503 % half));
    dialler->backoff = MIN(2 * dialler->backoff, LONGEST_BACKOFF);
}

void session_try_again(struct verve_session *session, int error)
{
    if (list_linked(&session->core.broken) || !session->dialler) {
        session_break(&session->core, error);
        return;
    }
    log_debug("cannot connect to %s yet: %s", session->core.name, verve_errmsg());
    session_note_error(&session->core, error);
    hang_up(session);
    if (error != -EAGAIN)
        calls_fail_impatient(&session->core);
    schedule_dial(session);
}

static void on_broken(struct session *core)
{
    struct verve_session *session = session_of(core);
    if (session->over)
        return;
    if (core->error == -EHOSTUNREACH && session->liveness.heard_at)
        session_note_error(core, liveness_silent_error(session));
    if (!session->dialler && !session->announced && !core->closed && session->channel)
        counter_add(&core->engine->counters, VERVE_REFUSALS, 1);
    log_debug("the session with %s ended: %s", core->name, core->reason ? core->reason : "");
    hang_up(session);
    session_stop(core);
    if (session->announced && !(session->dialler && core->closed))
        announce(session, VERVE_SESSION_DOWN, core->error);

    if (session->dialler && !core->closed) {
        schedule_dial(session);
    } else if (!list_linked(&core->broken)) { /* else the watcher closed it, and we come again */
        core->closed = session->over = true;
        session_release(core);
    }
}

static void dial(struct verve_session *session)
{
    struct dialler *dialler = session->dialler;
    struct channel *channel;
    int error = channel_dial(session_endpoint(session)->control, dialler->address,
                             dialler->settings.peer_endpoint, session, &channel);
    if (error)
        session_try_again(session, error);
    else
        session->channel = channel;
}

/* A ring that is never found empty has still given up its old packets after its length. */
static void end_after_last_packets(struct verve_session *session)
{
    struct session *core = &session->core;
    int64_t earliest = session->ended_at + LAST_PACKETS_GRACE;
    uint32_t polled = (uint32_t)session_endpoint(session)->polled;
    session->polled_since_end += polled;
    if (core->engine->polled_at < earliest ||
        (polled && session->polled_since_end < MAX(core->link->receive_ring, LEAST_RING))) {
        session_set_alarm(core, MAX(earliest, core->engine->now + 1));
        return;
    }
    session_explain(core);
    session_break(core, core->error);
}

static void on_alarm(struct session *core)
{
    struct verve_session *session = session_of(core);
    if (list_linked(&core->broken) || core->closed)
        return;
    if (session->ended_at) {
        end_after_last_packets(session);
    } else if (session->liveness.heard_at) {
        liveness_check(session);
    } else if (!session->channel) {
        dial(session);
    } else if (!session_is_up(core) && !session->dialler) {
        session_break(core, fail(-ETIMEDOUT, "%s did not finish its handshake", core->name));
    }
}

const struct engine_hooks session_hooks = {
    .broken = on_broken,
    .alarm = on_alarm,
    .stalled = liveness_on_stall,
    .released = on_released,
    .start_errand = errand_start,
};

static void note_peer(struct verve_session *session)
{
    struct sockaddr_in6 local;
    struct sockaddr_in6 peer;
    channel_addresses(session->channel, &local, &peer);
    address_format(&peer, session->peer);
}

static void *on_accepted(void *arg, struct channel *channel, int *error)
{
    struct verve_endpoint *endpoint = arg;
    struct verve_session *session = NULL;
    if (endpoint->closing || endpoint->engine.draining)
        *error = fail(-ESHUTDOWN, "the server is shutting down");
    else if (endpoint->accepted_sessions >= endpoint->settings.max_sessions)
        *error = fail(-EUSERS, "the server already has %u sessions, which is its max_sessions",
                      endpoint->accepted_sessions);
    else
        session = session_new(endpoint, NULL, error);
    if (!session) {
        counter_add(&endpoint->engine.counters, VERVE_REFUSALS, 1);
        return NULL;
    }
    session->channel = channel;
    note_peer(session);
    publish(session);
    handshake_begin(session);
    return session;
}

static void on_connected(void *owner)
{
    note_peer(owner);
    handshake_begin(owner);
}

static void on_message(void *owner, const void *data, size_t len)
{
    struct verve_session *session = owner;
    uint8_t type = len ? *(const uint8_t *)data : 0;
    if (list_linked(&session->core.broken))
        return;
    if (type == MESSAGE_POKE || type == MESSAGE_POKED)
        liveness_on_poke(session, type);
    else if (type <= MESSAGE_READY) /* later versions may add more */
        handshake_on_message(session, data, len);
}

static void on_ended(void *owner, int error, bool refused)
{
    struct verve_session *session = owner;
    struct session *core = &session->core;
    channel_close(session->channel, 0, NULL);
    session->channel = NULL;
    if (session_is_up(core) && !list_linked(&core->broken)) {
        session_note_error(core, error);
        session->ended_at = clock_now();
        session->polled_since_end = 0;
        session_set_alarm(core, session->ended_at + LAST_PACKETS_GRACE);
    } else if (refused && error != -ESHUTDOWN) {
        session_break(core, error);
    } else {
        session_try_again(session, error);
    }
}

const struct channel_events session_events = {
    .accepted = on_accepted,
    .connected = on_connected,
    .message = on_message,
    .silence = liveness_on_silence,
    .ended = on_ended,
};

static int make_dialler(struct verve_endpoint *endpoint, const char *address,
                        const verve_config *overrides, struct dialler **made)
{
    struct session_settings settings = endpoint->settings.session;
    int error = address_check(address);
    if (!error && overrides)
        error = config_override_session(overrides, &settings);
    int transports = error ? error : links_for_session(endpoint, settings.transports);
    if (transports < 0)
        return transports;
    settings.transports = (unsigned)transports;

    size_t size = strlen(address) + 1;
    struct dialler *dialler = malloc(sizeof(*dialler) + size);
    if (!dialler)
        return fail(-ENOMEM, "out of memory for a session");
    *dialler = (struct dialler){.settings = settings, .backoff = FIRST_BACKOFF};
    memcpy(dialler->address, address, size);
    *made = dialler;
    return 0;
}

int verve_connect(verve_endpoint *endpoint, const char *address, const verve_config *overrides,
                  verve_session **session)
{
    *session = NULL;
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    if (endpoint->closing)
        return fail(-ESHUTDOWN, "the endpoint is closing");
    if (!address)
        return fail(-EINVAL, "there is no address to connect to");
    struct dialler *dialler = NULL;
    int error = make_dialler(endpoint, address, overrides, &dialler);
    if (!error)
        *session = session_new(endpoint, dialler, &error);
    if (!*session) {
        free(dialler);
        return error;
    }
    publish(*session);
    dial(*session);
    return 0;
}

void session_close(struct verve_session *session)
{
    struct session *core = &session->core;
    if (core->closed)
        return;
    core->closed = true;
    session_break(core, fail(-ECANCELED, "the session with %s was closed here", core->name));
}

int verve_disconnect(verve_session *session)
{
    if (!session)
        return 0;
    struct verve_endpoint *endpoint = session_endpoint(session);
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    if (!session->dialler)
        verve_flush(endpoint); /* a last reply still goes out */
    session_close(session);
    return 0;
}

int verve_watch(verve_endpoint *endpoint, verve_watcher *watcher, void *arg)
{
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    endpoint->watcher = watcher;
    endpoint->watcher_arg = arg;
    return 0;
}

void verve_session_set_user(verve_session *session, void *user)
{
    atomic_store_explicit(&session->user, user, memory_order_release);
}

void *verve_session_user(const verve_session *session)
{
    return atomic_load_explicit(&session->user, memory_order_acquire);
}

int verve_session_describe(verve_session *session, struct verve_session_info *info, size_t size)
{
    const struct session *core = &session->core;
    if (!is_owner(session_endpoint(session)))
        return refuse_thread(session_endpoint(session));
    struct verve_session_info all = {.accepted = !core->client};
    memcpy(all.peer, session->peer, sizeof(all.peer));
    if (session_is_up(core)) {
        all.transport = core->link->transport;
        all.mtu = core->path->mtu;
        all.slots = core->slot_count;
        all.tos = session->tos;
        all.window = core->window;
        all.max_message = core->max_message;
    }
    copy_info(info, size, &all, sizeof(all));
    return 0;
}
