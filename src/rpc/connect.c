/* The public side of sessions. */
#include "rpc/session.h"

#include "base/error.h"

#include <errno.h>

static int make_connector(struct verve_endpoint *endpoint, const char *address,
                          const verve_config *overrides, struct connector **made)
{
    struct session_settings settings = endpoint->settings.session;
    int error = address_check(address);
    if (!error && overrides)
        error = config_override_session(overrides, &settings);
    if (!error)
        error = control_check_session(endpoint->control, &settings);
    int transports = error ? error : links_for_session(endpoint, settings.transports);
    if (transports < 0)
        return transports;
    settings.transports = (unsigned)transports;

    size_t size = strlen(address) + 1;
    struct connector *connector = malloc(sizeof(*connector) + size);
    if (!connector)
        return fail(-ENOMEM, "out of memory for a session");
    *connector = (struct connector){.settings = settings};
    memcpy(connector->address, address, size);
    *made = connector;
    return 0;
}

int verve_connect(verve_endpoint *endpoint, const char *address, const verve_config *overrides,
                  verve_session **session)
{
    *session = NULL;
    if (!loop_take_work(endpoint))
        return refuse_thread(endpoint);
    if (endpoint->closing)
        return fail(-ESHUTDOWN, "the endpoint is closing");
    if (!address)
        return fail(-EINVAL, "there is no address to connect to");
    struct connector *connector = NULL;
    int error = make_connector(endpoint, address, overrides, &connector);
    if (!error)
        *session = session_new(endpoint, connector, &error);
    if (!*session)
        return error;
    session_connect(*session);
    return 0;
}

int verve_disconnect(verve_session *session)
{
    if (!session)
        return 0;
    struct verve_endpoint *endpoint = session_endpoint(session);
    if (!loop_take_work(endpoint))
        return refuse_thread(endpoint);
    if (!session->connector)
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

const char *verve_session_identity(const verve_session *session)
{
    return session->identity ? session->identity : "";
}

int verve_session_describe(verve_session *session, struct verve_session_info *info, size_t size)
{
    if (!is_owner(session_endpoint(session)))
        return refuse_thread(session_endpoint(session));
    if (session->connection.forward)
        session = session_of(session->connection.forward);
    const struct connection *connection = &session->connection;
    const struct path_state *path = &connection->path;
    struct verve_session_info all = {.accepted = !session->connector};
    memcpy(all.peer, session->peer, sizeof(all.peer));
    if (path_is_up(path) && !connection->draining) {
        all.transport = path->link->transport;
        all.mtu = path->link_path->mtu;
        all.slots = connection_slots(connection);
        all.sealed = path->keys != NULL;
        all.tos = session->tos;
        all.window = path->window;
        all.max_message = connection->max_message;
    }
    copy_info(info, size, &all, sizeof(all));
    return 0;
}
