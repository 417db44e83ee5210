/* The public side of sessions. */
#include "rpc/session.h"

#include "base/error.h"
#include "rpc/links.h"

#include <errno.h>

struct connector *connector_new(const struct session_settings *settings, const char *address)
{
    size_t size = strlen(address) + 1;
    struct connector *connector = malloc(sizeof(*connector) + size);
    if (!connector)
        return NULL;
    *connector = (struct connector){.settings = *settings};
    memcpy(connector->address, address, size);
    return connector;
}

int session_prepare(struct verve_endpoint *endpoint, const char *address,
                    const verve_config *overrides, struct verve_session **session)
{
    if (!loop_take_work(endpoint))
        return refuse_thread(endpoint);
    if (endpoint->closing)
        return fail(-ESHUTDOWN, "the endpoint is closing");
    if (!address)
        return fail(-EINVAL, "there is no address to connect to");
    struct session_settings settings = endpoint->settings.session;
    int error = overrides ? config_override_session(overrides, &settings) : 0;
    if (!error)
        error = control_check_session(endpoint->control, &settings);
    int transports = error ? error : links_for_session(endpoint, settings.transports);
    if (transports < 0)
        return transports;
    settings.transports = (unsigned)transports;

    struct connector *connector = connector_new(&settings, address);
    if (!connector)
        return fail(-ENOMEM, "out of memory for a session");
    *session = session_new(endpoint, connector, &error);
    return error;
}

int verve_connect(verve_endpoint *endpoint, const char *address, const verve_config *overrides,
                  verve_session **session)
{
    BORROW(endpoint);
    *session = NULL;
    int error = address ? address_check(address) : 0;
    if (!error)
        error = session_prepare(endpoint, address, overrides, session);
    if (*session)
        session_connect(*session);
    return error;
}

static void release_disconnected(struct task *task)
{
    connection_release(&container_of(task, struct verve_session, disconnected)->connection);
}

int verve_disconnect(verve_session *session)
{
    if (!session)
        return 0;
    struct verve_endpoint *endpoint = session_endpoint(session);
    BORROW(endpoint);
    if (!loop_take_work(endpoint))
        return refuse_thread(endpoint);
    if (!session->connector)
        verve_flush(endpoint); /* a last reply still goes out */
    if (session->connector && !session->connection.closed) {
        connection_hold(&session->connection);
        session->disconnected.run = release_disconnected;
        task_queue_post(&endpoint->task_queue, &session->disconnected);
    }
    session_close(session);
    return 0;
}

int verve_watch(verve_endpoint *endpoint, verve_watcher *watcher, void *arg)
{
    BORROW(endpoint);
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
