#include "control/listen_state.h"

#include "base/error.h"

void listener_note_refusal(struct listener *listener, const char *client)
{
    control_thread_warn(listener->watcher.thread, "refused %s: %s", client, verve_errmsg());
    if (!list_empty(&listener->controls))
        first_control(listener)->refusals++;
}

void pending_add(struct tcp_connection *connection)
{
    list_append(&connection->listener->pending, &connection->link);
    connection->listener->pending_count++;
}

void pending_remove(struct tcp_connection *connection)
{
    struct listener *listener = connection->listener;
    if (!list_linked(&connection->link))
        return;
    list_remove(&connection->link);
    listener->pending_count--;
    if (!listener->watcher.interest)
        watcher_wake(&listener->watcher);
}

void listener_forget(struct tcp_connection *connection)
{
    list_remove(&connection->accepted);
    if (connection->listener->watcher.fd < 0)
        watcher_wake(&connection->listener->watcher);
}
