/*
 * From a new channel to a session that is up: HELLO, CHOICE, ADDRESS, READY. The server chooses
 * the transport before either end makes a queue pair, and both make theirs on errands.
 */
#include "rpc/session.h"

#include "base/error.h"
#include "rpc/terms.h"

#include <errno.h>
#include <sys/random.h>

/* The least that a server waits for a client, whose loop may be busy with thousands of these. */
#define HANDSHAKE_PATIENCE (30 * SECOND)

struct handshake {
    struct verve_session *session; /* NULL once abandoned, while its errand still runs */
    uint8_t awaited;               /* enum channel_message; 0 while the errand runs */
    struct terms hello;            /* the client's */
    struct terms terms;            /* as settled so far, with our own address */
    uint64_t peer_route;

    struct errand errand;
    struct link *link;
    struct path_options options;
    struct path *path;
    struct link_address remote;
    bool connects; /* `remote` is known */
    int error;
    char *reason;
};

static void handshake_free(struct handshake *handshake)
{
    if (handshake->path)
        handshake->link->ops->path_close(handshake->link, handshake->path);
    free(handshake->reason);
    free(handshake);
}

void handshake_abandon(struct verve_session *session)
{
    struct handshake *handshake = session->handshake;
    session->handshake = NULL;
    if (handshake && handshake->awaited)
        handshake_free(handshake);
    else if (handshake)
        handshake->session = NULL;
}

static void await(struct handshake *handshake, enum channel_message message)
{
    struct session *core = &handshake->session->core;
    handshake->awaited = message;
    if (!core->client && !handshake->session->liveness.heard_at)
        session_set_alarm(core,
                          clock_now() + MAX(HANDSHAKE_PATIENCE, 2 * core->engine->peer_timeout));
}

static struct terms own_terms(const struct verve_session *session, unsigned transports)
{
    const struct verve_endpoint *endpoint = session_endpoint(session);
    return terms_wanted(session->dialler ? &session->dialler->settings
                                         : &endpoint->settings.session,
                        &endpoint->settings, transports, endpoint->rc_sessions);
}

static void send_hello(struct verve_session *session)
{
    struct terms *hello = &session->handshake->hello;
    unsigned transports = session->dialler->settings.transports;
    if (session->dialler->avoid_rc)
        transports = TRANSPORT_BIT(VERVE_TRANSPORT_UD);
    *hello = own_terms(session, transports);
    hello->type = MESSAGE_HELLO;
    /* Counted from now, so that a burst of connects cannot overshoot rc_max_sessions. */
    session_count_as_rc(session, hello->flags == TERMS_PREFERS_RC);
    channel_send(session->channel, hello, sizeof(*hello));
}

void handshake_begin(struct verve_session *session)
{
    session->handshake = calloc(1, sizeof(*session->handshake));
    if (!session->handshake) {
        session_break(&session->core, fail(-ENOMEM, "out of memory for a handshake"));
        return;
    }
    session->handshake->session = session;
    if (session->dialler)
        send_hello(session);
    await(session->handshake, session->dialler ? MESSAGE_CHOICE : MESSAGE_HELLO);
}

static void make_path(struct errand *errand)
{
    struct handshake *handshake = container_of(errand, struct handshake, errand);
    struct link *link = handshake->link;
    struct path *path = handshake->path;
    int error = 0;
    if (!path)
        error = link->ops->path_open(link, &handshake->options, &path, &handshake->terms.address);
    if (!error)
        handshake->path = path;
    if (!error && handshake->connects)
        error = link->ops->path_connect(link, path, &handshake->remote);
    handshake->error = error;
    if (error) {
        free(handshake->reason);
        handshake->reason = strdup(verve_errmsg());
    }
}

static void after_making_path(struct errand *errand);

static int start_errand(struct handshake *handshake)
{
    struct session *core = &handshake->session->core;
    handshake->errand.run = make_path;
    handshake->errand.done = after_making_path;
    int error = errand_start(core->engine, &handshake->errand);
    if (error)
        return error;
    handshake->awaited = 0;
    if (!handshake->session->liveness.heard_at)
        session_set_alarm(core, NEVER);
    return 0;
}

static int open_path(struct handshake *handshake)
{
    struct verve_session *session = handshake->session;
    struct terms *terms = &handshake->terms;
    enum verve_transport transport = terms_transport(terms);
    uint64_t random;
    if (getrandom(&random, sizeof(random), 0) != sizeof(random))
        return fail_errno("cannot get a random session tag");
    handshake->link = session_endpoint(session)->links[transport];
    terms->route = session_new_route(&session->core, random);
    /* Half of the ring, so that one sender alone cannot overflow it. */
    terms->window = MIN(terms->window, MAX(handshake->link->receive_ring / 2, 4));
    handshake->options = (struct path_options){
        .tos = terms->tos,
        .service_level = terms->service_level,
        .hop_limit = terms->hop_limit,
        .mtu = terms->mtu,
        .peer_timeout = session->core.engine->peer_timeout,
    };
    channel_addresses(session->channel, &handshake->options.local_ip, &handshake->options.peer_ip);
    session_count_as_rc(session, transport == VERVE_TRANSPORT_RC);
    return start_errand(handshake);
}

static int choose(struct handshake *handshake, unsigned transports)
{
    struct verve_session *session = handshake->session;
    struct terms ours = own_terms(session, transports);
    int error = terms_settle(&handshake->hello, &ours,
                             session_endpoint(session)->settings.allow_tos, &handshake->terms);
    return error ? error : open_path(handshake);
}

static int go_up(struct verve_session *session)
{
    struct handshake *handshake = session->handshake;
    const struct session_settings *own = session->dialler
                                             ? &session->dialler->settings
                                             : &session_endpoint(session)->settings.session;
    struct session_terms terms = {
        .peer_route = handshake->peer_route,
        .slots = handshake->terms.slots,
        .window = handshake->terms.window,
        .max_message = handshake->terms.max_message,
        .congestion_control = own->congestion_control,
    };
    session->core.engine->now = clock_now();
    int error = session_start(&session->core, handshake->link, handshake->path, &terms);
    if (error)
        return error;
    turn_choose(session_endpoint(session));
    session->tos = handshake->terms.tos;
    handshake->path = NULL;
    handshake_abandon(session);
    if (!session->dialler)
        channel_send(session->channel, &(uint8_t){MESSAGE_READY}, 1);
    session_established(session);
    return 0;
}

/* A device that is out of queue pairs can still serve the session on UD. */
static int after_failure(struct handshake *handshake)
{
    struct verve_session *session = handshake->session;
    unsigned ud = TRANSPORT_BIT(VERVE_TRANSPORT_UD);
    unsigned allowed = handshake->hello.transports &
                       (session->dialler ? ud : session_endpoint(session)->transports);
    error_set("%s", handshake->reason ? handshake->reason : "cannot set up the data path");
    if (handshake->error == -ETIMEDOUT) /* resolving the GID; to a call it means its own timeout */
        return -EHOSTUNREACH;
    if (handshake->error != -ENOSPC || handshake->path || !(allowed & ud) ||
        terms_transport(&handshake->terms) != VERVE_TRANSPORT_RC)
        return handshake->error;
    if (!session->dialler)
        return choose(handshake, ud);
    session->dialler->avoid_rc = true;
    session_try_again(session, -EAGAIN);
    return 0;
}

static int send_terms(struct handshake *handshake, enum channel_message type)
{
    handshake->terms.type = type;
    channel_send(handshake->session->channel, &handshake->terms, sizeof(handshake->terms));
    await(handshake, type + 1);
    return 0;
}

static void after_making_path(struct errand *errand)
{
    struct handshake *handshake = container_of(errand, struct handshake, errand);
    struct verve_session *session = handshake->session;
    if (!session) {
        handshake_free(handshake);
        return;
    }
    handshake->awaited = MESSAGE_READY; /* anything but 0: the errand is back */
    if (list_linked(&session->core.broken))
        return;
    int error;
    if (handshake->error)
        error = after_failure(handshake);
    else if (session->dialler)
        error = send_terms(handshake, MESSAGE_ADDRESS);
    else
        error = handshake->connects ? go_up(session) : send_terms(handshake, MESSAGE_CHOICE);
    if (error)
        session_break(&session->core, error);
}

static int refuse_message(const struct verve_session *session)
{
    return fail(-EPROTO, "%s broke the rules of the handshake", session->core.name);
}

static int on_terms(struct verve_session *session, const struct terms *theirs)
{
    struct handshake *handshake = session->handshake;
    struct verve_endpoint *endpoint = session_endpoint(session);
    if (theirs->type == MESSAGE_HELLO) {
        handshake->hello = *theirs;
        return choose(handshake, endpoint->transports);
    }
    if (!terms_within(theirs, session->dialler ? &handshake->hello : &handshake->terms))
        return refuse_message(session);
    handshake->peer_route = theirs->route;
    handshake->remote = theirs->address;
    handshake->connects = true;
    if (!session->dialler) {
        handshake->terms.window = theirs->window;
        return start_errand(handshake);
    }
    if (terms_transport(theirs) == VERVE_TRANSPORT_RC && !session->counts_as_rc &&
        endpoint->rc_sessions >= endpoint->settings.rc_max_sessions)
        return fail(-EUSERS, "the server takes only rc, and this endpoint is at rc_max_sessions");
    handshake->terms = *theirs;
    return open_path(handshake);
}

void handshake_on_message(struct verve_session *session, const void *data, size_t len)
{
    struct terms theirs = {0};
    memcpy(&theirs, data, MIN(len, sizeof(theirs)));
    int error;
    if (!session->handshake || !theirs.type || theirs.type != session->handshake->awaited)
        error = refuse_message(session);
    else if (theirs.type == MESSAGE_READY)
        error = go_up(session);
    else
        error = len < sizeof(theirs) ? refuse_message(session) : on_terms(session, &theirs);
    if (error)
        session_break(&session->core, error);
}
