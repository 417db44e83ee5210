#include "base/error.h"
#include "control/channel.h"
#include "control/connector.h"
#include "control/dispatch.h"
#include "control/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

int control_open(struct control **control, const struct settings *settings,
                 struct task_queue *task_queue, const struct channel_events *events, void *arg)
{
    struct control *opened = malloc(sizeof(*opened));
    if (!opened)
        return fail(-ENOMEM, "out of memory for an endpoint's control plane");
    *opened = (struct control){
        .settings = settings, .task_queue = task_queue, .events = events, .arg = arg};
    list_init(&opened->connections);
    list_init(&opened->channels);
    int error = control_thread_acquire(&opened->thread);
    if (error) {
        free(opened);
        return error;
    }
    error = keyring_open(&opened->keyring, opened->thread, &settings->credential);
    if (error) {
        control_close(opened);
        return error;
    }
    *control = opened;
    return 0;
}

void control_close(struct control *control)
{
    if (!control)
        return;
    control_lock();
    bool inherited = control_thread_inherited(control->thread);
    if (!inherited) {
        listener_leave(control);
        channels_close(control);
        keyring_close(control->keyring);
    }
    control_unlock();
    if (inherited)
        return;
    control_thread_release(control->thread);
    free(control);
}

int control_listen(struct control *control, const char *address, char bound[ADDRESS_TEXT_SIZE])
{
    struct host_port name;
    struct address_list addresses;
    int error = address_parse(&name, address);
    if (!error)
        error = address_resolve(&name, &addresses);
    if (error)
        return error;
    control_lock();
    if (control_thread_inherited(control->thread))
        error = fail(-EPERM, "a forked child cannot use its parent's endpoint; open a new one");
    else
        error = listener_join(control, &addresses, bound);
    control_unlock();
    return error;
}

void control_stop_listening(struct control *control)
{
    control_lock();
    if (!control_thread_inherited(control->thread))
        listener_leave(control);
    control_unlock();
}

uint64_t control_refusals(const struct control *control)
{
    return control->refusals;
}

static struct tcp_connection *find_live(struct control *control, const char *address,
                                        const char *server_name)
{
    list_for_each (node, &control->connections) {
        struct tcp_connection *connection = container_of(node, struct tcp_connection, link);
        if (!connection->silent && !strcasecmp(connection->address, address) &&
            !strcmp(connection->server_name, server_name))
            return connection;
    }
    return NULL;
}

/* The control's live connection to `address`, or a new one. */
static int find_or_connect(struct control *control, const char *address, const char *peer_identity,
                           struct tcp_connection **connection)
{
    struct host_port name;
    int error = address_parse(&name, address);
    if (error)
        return error;
    if (!name.port)
        return fail(-EINVAL, "cannot connect to '%s': give the port that the server listens at",
                    address);
    const char *server_name = *peer_identity ? peer_identity : name.host;
    if (!*control->settings->credential.cert_file)
        server_name = "";
    *connection = find_live(control, address, server_name);
    if (*connection)
        return 0;

    *connection = connection_new(control, address, server_name, connection_run);
    if (!*connection)
        return -ENOMEM;
    list_append(&control->connections, &(*connection)->link);
    error = connector_start(*connection, &name);
    if (error)
        connection_end(*connection, error, false);
    return error;
}

static int dial_locked(struct control *control, const char *address,
                       const struct session_settings *session, void *owner,
                       struct channel **channel)
{
    if (control_thread_inherited(control->thread))
        return fail(-EPERM, "a forked child cannot use its parent's endpoint; open a new one");
    struct tcp_connection *connection;
    int error = find_or_connect(control, address, session->peer_identity, &connection);
    if (error)
        return error;
    *channel = channel_connect(control, connection, session->peer_endpoint, owner);
    if (!*channel && !connection->channel_count)
        connection_end(connection, -ENOMEM, false);
    return *channel ? 0 : -ENOMEM;
}

int control_check_session(const struct control *control, const struct session_settings *session)
{
    if (*session->peer_identity && !*control->settings->credential.cert_file)
        return fail(-EINVAL, "peer_identity needs cert_file, cert_key_file and ca_file");
    return 0;
}

int channel_dial(struct control *control, const char *address,
                 const struct session_settings *session, void *owner, struct channel **channel)
{
    control_lock();
    int error = dial_locked(control, address, session, owner, channel);
    control_unlock();
    return error;
}
