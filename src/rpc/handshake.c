#include "rpc/handshake.h"

#include "base/error.h"
#include "base/log.h"
#include "rpc/link_hooks.h"
#include "rpc/links.h"
#include "rpc/message.h"
#include "transport/engine/lifecycle.h"
#include "transport/packet/path_keys.h"
#include "verbs/device/nic.h"

#include <errno.h>
#include <sys/random.h>

struct handshake {
    struct verve_session *session; /* NULL once abandoned, while its work still runs */
    handshake_callback *after_work;
    uint8_t awaited;         /* enum message_type; 0 while the work runs */
    struct parameters hello; /* the client's */
    struct parameters agreed;
    struct nic_offer nics, peer_nics;
    struct path_address local, remote;

    struct blocking_work work;
    struct scheduler *scheduler;
    struct link *link; /* held; or NULL */
    struct path_options options;
    struct path *path;
    bool connects; /* `remote` is known */
    int error;
    char *reason;
};

static void release_link(struct handshake *handshake)
{
    if (handshake->link)
        path_close_link_path(handshake->scheduler, handshake->link, handshake->path);
    handshake->link = NULL;
    handshake->path = NULL;
}

static void handshake_free(struct handshake *handshake)
{
    release_link(handshake);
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

bool handshake_waits_with(const struct verve_session *session, const struct link *link)
{
    return session->handshake && session->handshake->awaited && session->handshake->link == link;
}

static const struct session_settings *own_settings(const struct verve_session *session)
{
    return session->connector ? &session->connector->settings
                              : &session_endpoint(session)->settings.session;
}

static struct parameters own_parameters(const struct verve_session *session, unsigned transports)
{
    const struct verve_endpoint *endpoint = session_endpoint(session);
    return parameters_wanted(own_settings(session), &endpoint->settings, transports,
                             endpoint->rc_sessions);
}

static int send_message(struct handshake *handshake, enum message_type type)
{
    struct handshake_message message = {
        .type = type,
        .version = PROTOCOL_VERSION,
        .parameters = type == MESSAGE_HELLO ? handshake->hello : handshake->agreed,
        .nics = handshake->nics,
        .has_address = type != MESSAGE_HELLO,
        .address = handshake->local,
    };
    uint8_t bytes[MESSAGE_SIZE_MAX];
    channel_send(handshake->session->channel, bytes, message_encode(&message, bytes));
    handshake->awaited = type + 1;
    return HANDSHAKE_WAITS;
}

/* The first usable NIC among `near`, or else among all, from the one whose turn it is. */
static void choose_nic(struct handshake *handshake, unsigned near, uint8_t turn)
{
    const struct verve_endpoint *endpoint = session_endpoint(handshake->session);
    uint32_t count = endpoint->nic_count;
    if (!count)
        return;
    unsigned best = turn % count;
    for (unsigned i = 0, best_score = 0; i < count; i++) {
        unsigned nic = (turn + i) % count;
        unsigned score = nic_is_usable(endpoint->nics[nic]) ? 1 + (near >> nic & 1) : 0;
        best = score > best_score ? nic : best;
        best_score = MAX(best_score, score);
    }
    struct nic_choice choice;
    nic_current(endpoint->nics[best], &choice);
    handshake->nics = (struct nic_offer){(uint8_t)count, (uint8_t)best, turn, 0, choice.gid};
}

static bool note_identity(struct verve_session *session)
{
    const char *identity = channel_identity(session->channel);
    free(session->identity);
    session->identity = identity ? strdup(identity) : NULL;
    return session->identity || !identity;
}

int handshake_begin(struct verve_session *session, handshake_callback *after_work)
{
    if (!note_identity(session))
        return fail(-ENOMEM, "out of memory for a peer's identity");
    struct handshake *handshake = session->handshake = malloc(sizeof(*handshake));
    if (!handshake)
        return fail(-ENOMEM, "out of memory for a handshake");
    *handshake = (struct handshake){.session = session,
                                    .after_work = after_work,
                                    .awaited = MESSAGE_HELLO,
                                    .scheduler = session->connection.path.scheduler};
    if (!session->connector)
        return HANDSHAKE_WAITS;
    handshake->hello = own_parameters(session, session->connector->settings.transports &
                                                   ~session->connector->avoid);
    choose_nic(handshake, 0, session->connector->turn);
    /* Counted from now, so that a burst of connects cannot overshoot rc_max_sessions. */
    session_count_as_rc(session, handshake->hello.flags == PARAMETER_PREFERS_RC);
    return send_message(handshake, MESSAGE_HELLO);
}

static void make_path(struct blocking_work *work)
{
    struct handshake *handshake = container_of(work, struct handshake, work);
    struct link *link = handshake->link;
    struct path *path = handshake->path;
    int error = 0;
    if (!path)
        error = link->ops->path_open(link, &handshake->options, &path, &handshake->local.link);
    if (!error)
        handshake->path = path;
    if (!error && handshake->connects)
        error = link->ops->path_connect(link, path, &handshake->remote.link);
    handshake->error = error;
    if (error) {
        free(handshake->reason);
        handshake->reason = strdup(verve_errmsg());
    }
}

static void after_making_path(struct blocking_work *work);

static int start_work(struct handshake *handshake)
{
    handshake->work.run = make_path;
    handshake->work.done = after_making_path;
    int error = blocking_work_start(session_endpoint(handshake->session), &handshake->work);
    if (error)
        return error;
    handshake->awaited = 0;
    return HANDSHAKE_WORKS;
}

/* Every rail must carry the first path's packets, and only RC cuts them to its port's size. */
static uint32_t mtu_of_all_rails(const struct verve_endpoint *endpoint, uint32_t cap)
{
    for (uint32_t i = 0; i < endpoint->nic_count; i++) {
        struct nic_choice choice;
        nic_current(endpoint->nics[i], &choice);
        if (choice.mtu >= LINK_MTU_MIN && nic_is_usable(endpoint->nics[i]))
            cap = cap ? MIN(cap, choice.mtu) : choice.mtu;
    }
    return cap;
}

static int open_path(struct handshake *handshake)
{
    struct verve_session *session = handshake->session;
    struct verve_endpoint *endpoint = session_endpoint(session);
    struct parameters *agreed = &handshake->agreed;
    enum verve_transport transport = parameters_transport(agreed);
    uint64_t random;
    if (getrandom(&random, sizeof(random), 0) != sizeof(random))
        return fail_errno("cannot get a random session tag");
    release_link(handshake);
    handshake->link =
        link_find(&endpoint->rows[is_on_nic(transport) ? handshake->nics.index : 0], transport);
    if (!handshake->link)
        return -ENETDOWN;
    scheduler_hold_link(handshake->scheduler, handshake->link);
    handshake->local.connection_id = path_new_connection_id(&session->connection.path, random);
    /* Half of the ring, so that one sender alone cannot overflow it. */
    agreed->window = MIN(agreed->window, MAX(handshake->link->receive_ring / 2, 4));
    session->tos = agreed->tos;
    session->service_level = agreed->service_level;
    session->hop_limit = agreed->hop_limit;
    session->mtu_cap = (uint16_t)MIN(agreed->mtu, UINT16_MAX);
    session_path_options(session, &handshake->options);
    if (endpoint->nic_count > 1 && is_on_nic(transport) && transport != VERVE_TRANSPORT_RC)
        handshake->options.mtu = mtu_of_all_rails(endpoint, agreed->mtu);
    session_count_as_rc(session, transport == VERVE_TRANSPORT_RC);
    return start_work(handshake);
}

static int choose(struct handshake *handshake, unsigned transports)
{
    struct verve_session *session = handshake->session;
    struct parameters ours = own_parameters(session, transports);
    int error =
        parameters_negotiate(&handshake->hello, &ours,
                             session_endpoint(session)->settings.allow_tos, &handshake->agreed);
    return error ? error : open_path(handshake);
}

static int make_keys(const struct handshake *handshake, struct path_keys **keys)
{
    const struct verve_session *session = handshake->session;
    bool is_client = session->connector;
    uint64_t ids[2];
    ids[!is_client] = handshake->local.connection_id;
    ids[is_client] = handshake->remote.connection_id;
    struct path_secrets secrets;
    int error = channel_export(session->channel, ids, &secrets, sizeof(secrets));
    *keys = error ? NULL : path_keys_new(&secrets, is_client);
    explicit_bzero(&secrets, sizeof(secrets));
    return error || *keys ? error : -ENOMEM;
}

static int go_up(struct verve_session *session)
{
    struct handshake *handshake = session->handshake;
    struct transport_parameters parameters = {
        .peer_connection_id = handshake->remote.connection_id,
        .slots = handshake->agreed.slots,
        .window = handshake->agreed.window,
        .max_message = handshake->agreed.max_message,
        .congestion_control = own_settings(session)->congestion_control,
        .bulk_qps = handshake->agreed.flags & PARAMETER_BULK_QPS,
        .nic = handshake->nics.index,
        .nics = handshake->nics.count,
        .peer_nic = handshake->peer_nics.index,
        .peer_nics = handshake->peer_nics.count,
    };
    engine_set_time(&session_endpoint(session)->engine, clock_now());
    int error = link_is_sealed(handshake->link) ? make_keys(handshake, &parameters.keys) : 0;
    if (!error && handshake->link->ops->path_start)
        error = handshake->link->ops->path_start(handshake->link, handshake->path);
    if (error) {
        path_keys_free(parameters.keys);
        return error;
    }
    connection_start(&session->connection, handshake->link, handshake->path, &parameters);
    handshake->link = NULL;
    handshake_abandon(session);
    if (!session->connector)
        channel_send(session->channel, &(uint8_t){MESSAGE_READY}, 1);
    return HANDSHAKE_DONE;
}

/* The transports that are left to try after `error`. Any may follow shared memory, and a device
 * that is out of queue pairs can still serve the session on UD. */
static unsigned fallbacks(const struct handshake *handshake, int error)
{
    const struct verve_session *session = handshake->session;
    unsigned allowed = handshake->hello.transports &
                       (session->connector ? ~0u : session_endpoint(session)->transports);
    if (handshake->agreed.transports == TRANSPORTS_SHM)
        return allowed & ~TRANSPORTS_SHM;
    bool lacks_qp = error == -ENOSPC && !handshake->path &&
                    handshake->agreed.transports == TRANSPORT_BIT(VERVE_TRANSPORT_RC);
    return lacks_qp ? allowed & TRANSPORT_BIT(VERVE_TRANSPORT_UD) : 0;
}

static void note_fallback(const struct handshake *handshake)
{
    log_debug("the session with %s cannot use %s: %s", handshake->session->connection.path.name,
              verve_transport_name(parameters_transport(&handshake->agreed)), verve_errmsg());
}

bool handshake_falls_back(struct verve_session *session, int error)
{
    unsigned left =
        session->connector && session->handshake ? fallbacks(session->handshake, error) : 0;
    if (!left)
        return false;
    note_fallback(session->handshake);
    session->connector->avoid = ~left;
    return true;
}

bool handshake_tries_next_rail(struct verve_session *session, int error)
{
    const struct handshake *handshake = session->handshake;
    struct connector *connector = session->connector;
    bool is_of_pair = error == -EHOSTUNREACH || error == -ENETUNREACH || error == -ENETDOWN ||
                      error == -EADDRNOTAVAIL || error == -ENODEV;
    if (!connector || !handshake || !is_of_pair)
        return false;
    if (++connector->turn >= MAX(handshake->nics.count, handshake->peer_nics.count))
        connector->turn = 0;
    return connector->turn;
}

static int after_failure(struct handshake *handshake)
{
    error_set("%s", handshake->reason ? handshake->reason : "cannot set up the data path");
    if (handshake->error == -ETIMEDOUT) /* resolving the GID; to a call it means its own timeout */
        return -EHOSTUNREACH;
    unsigned left = handshake->session->connector || handshake->path
                        ? 0
                        : fallbacks(handshake, handshake->error);
    if (!left)
        return handshake->error;
    note_fallback(handshake);
    return choose(handshake, left);
}

static int step_after_work(struct handshake *handshake)
{
    if (handshake->error)
        return after_failure(handshake);
    if (handshake->session->connector)
        return send_message(handshake, MESSAGE_ADDRESS);
    return handshake->connects ? go_up(handshake->session)
                               : send_message(handshake, MESSAGE_CHOICE);
}

static void after_making_path(struct blocking_work *work)
{
    struct handshake *handshake = container_of(work, struct handshake, work);
    struct verve_session *session = handshake->session;
    handshake_callback *after_work = handshake->after_work;
    if (!session) {
        handshake_free(handshake);
        return;
    }
    handshake->awaited = MESSAGE_READY; /* anything but 0: the work is back */
    if (!path_has_failed(&session->connection.path))
        after_work(session, step_after_work(handshake));
}

static int refuse_message(const struct verve_session *session)
{
    return fail(-EPROTO, "%s broke the rules of the handshake", session->connection.path.name);
}

static int refuse_version(const struct verve_session *session, unsigned theirs)
{
    return fail(-EPROTONOSUPPORT,
                "the client speaks version %u of Verve's protocol and the server version %u; "
                "upgrade the older one",
                session->connector ? PROTOCOL_VERSION : theirs,
                session->connector ? theirs : PROTOCOL_VERSION);
}

static int on_parameters(struct verve_session *session, const struct handshake_message *message)
{
    struct handshake *handshake = session->handshake;
    struct verve_endpoint *endpoint = session_endpoint(session);
    const struct parameters *theirs = &message->parameters;
    if (message->version != PROTOCOL_VERSION)
        return refuse_version(session, message->version);
    if (message->nics.count > RAILS_MAX)
        return refuse_message(session);
    handshake->peer_nics = message->nics;
    if (message->type == MESSAGE_HELLO) {
        handshake->hello = *theirs;
        choose_nic(handshake, nics_in_subnet(endpoint, &message->nics.gid), message->nics.turn);
        return choose(handshake, endpoint->transports);
    }
    if (!message->has_address ||
        !parameters_within(theirs, session->connector ? &handshake->hello : &handshake->agreed))
        return refuse_message(session);
    handshake->remote = message->address;
    handshake->connects = true;
    if (!session->connector) {
        handshake->agreed.window = theirs->window;
        return start_work(handshake);
    }
    if (parameters_transport(theirs) == VERVE_TRANSPORT_RC && !session->counts_as_rc &&
        endpoint->rc_sessions >= endpoint->settings.rc_max_sessions)
        return fail(-EUSERS, "the server takes only rc, and this endpoint is at rc_max_sessions");
    handshake->agreed = *theirs;
    return open_path(handshake);
}

int handshake_on_message(struct verve_session *session, const void *data, size_t len)
{
    uint8_t type = len ? *(const uint8_t *)data : 0;
    struct handshake_message message;
    if (!session->handshake || !type || type != session->handshake->awaited)
        return refuse_message(session);
    if (type == MESSAGE_READY)
        return go_up(session);
    return message_decode(&message, data, len) ? on_parameters(session, &message)
                                               : refuse_message(session);
}
