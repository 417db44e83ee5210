/* How a session describes itself, to the loop and to other threads. */
#include "rpc/session.h"

#include "transport/rail/rails.h"

static struct verve_session_info describe(const struct verve_session *session)
{
    if (session->connection.forward)
        session = session_of(session->connection.forward);
    const struct connection *connection = &session->connection;
    const struct path_state *path = &connection->path;
    struct verve_session_info all = {.accepted = !session->connector};
    memcpy(all.peer, session->peer, sizeof(all.peer));
    if (path_is_up(path) && !connection->draining) {
        all.transport = path->transport;
        all.mtu = path->link_mtu;
        all.slots = connection->table.slot_limit;
        all.sealed = path->keys != NULL;
        all.rails = (uint32_t)__builtin_popcount(rails_ready(path));
        all.tos = session->tos;
        all.window = path->window;
        all.max_message = connection->max_message;
    }
    return all;
}

void session_publish(struct verve_session *session, const struct verve_session *source)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    pthread_mutex_lock(&endpoint->sessions_lock);
    session->info = describe(source);
    pthread_mutex_unlock(&endpoint->sessions_lock);
}

int verve_session_describe(verve_session *session, struct verve_session_info *info, size_t size)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    if (endpoint->forked)
        return refuse_thread(endpoint);
    pthread_mutex_lock(&endpoint->sessions_lock);
    struct verve_session_info all =
        is_owner(endpoint) && !session->router ? describe(session) : session->info;
    pthread_mutex_unlock(&endpoint->sessions_lock);
    copy_info(info, size, &all, sizeof(all));
    return 0;
}
