#include "control/route.h"

#include "base/error.h"
#include "control/channel.h"
#include "control/listen_state.h"

#include <errno.h>
#include <string.h>

static bool is_named(const struct control *control, const struct tcp_frame *open)
{
    const char *name = control->settings->endpoint_name;
    return !open->len || (strlen(name) == open->len && !memcmp(name, open->data, open->len));
}

static bool is_full(const struct control *control)
{
    return control->accepted >= control->settings->max_sessions;
}

static bool is_better(const struct control *control, const struct control *best)
{
    if (is_full(control) != is_full(best))
        return is_full(best);
    return control->accepted < best->accepted;
}

/* Its handshake might not pass now. */
static bool is_stale(const struct tcp_connection *connection)
{
    list_for_each (node, &connection->listener->controls)
        if (keyring_changed_since(container_of(node, struct control, listening)->keyring,
                                  connection->made_at))
            return true;
    return connection->codec.tls && tls_has_expired(connection->codec.tls);
}

static int route(struct tcp_connection *connection, const struct tcp_frame *open)
{
    if (list_empty(&connection->listener->controls))
        return fail(-ESHUTDOWN, "the server has stopped listening");
    if (is_stale(connection)) {
        connection_send(connection, &(struct tcp_frame){.type = TCP_FRAME_RETIRE});
        return fail(-ESHUTDOWN, "credentials have changed or expired, so a new session needs a "
                                "new connection");
    }
    struct control *best = NULL;
    list_for_each (node, &connection->listener->controls) {
        struct control *control = container_of(node, struct control, listening);
        if (is_named(control, open) && (!best || is_better(control, best)))
            best = control;
    }
    char name[ENDPOINT_NAME_SIZE];
    if (!best)
        return fail(-ENXIO, "no endpoint of the server has the endpoint_name '%s'",
                    tcp_frame_text(open, name, sizeof(name)));
    /* The endpoint may find room for a peer that has few, at the cost of one that has most. */
    if (is_full(best) && 2 * (connection->channel_count + 1) >= best->settings->max_sessions)
        return fail(-EUSERS, "the server has reached its max_sessions (%u)",
                    best->settings->max_sessions);
    return channel_accept(best, connection, open->channel);
}

void listener_route(struct tcp_connection *connection, const struct tcp_frame *open)
{
    int error = route(connection, open);
    if (!error)
        return;
    const char *reason = verve_errmsg();
    listener_note_refusal(connection->listener, connection->address);
    connection_send(connection, &(struct tcp_frame){.type = TCP_FRAME_CLOSE,
                                                    .channel = open->channel,
                                                    .error = error,
                                                    .data = reason,
                                                    .len = strlen(reason)});
}
