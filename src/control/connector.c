#include "control/connector.h"

#include "base/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

struct connector {
    struct job job;
    struct tcp_connection
        *connection; /* NULL once it has gone; the lookup then frees the connector */
    bool resolving;
    struct host_port name;
    struct address_list addresses;
    unsigned tried;
    int64_t attempt_ends;
    int error; /* of the most telling failure so far */
    char reason[REASON_SIZE];
};

/* That a family is missing from this machine says the least. */
static void note_failure(struct connector *connector, int error)
{
    if (connector->error &&
        (error == -EAFNOSUPPORT || error == -EADDRNOTAVAIL || error == -ENETUNREACH))
        return;
    connector->error = error;
    snprintf(connector->reason, sizeof(connector->reason), "%s", verve_errmsg());
}

static void resolve(struct job *job)
{
    struct connector *connector = container_of(job, struct connector, job);
    control_lock();
    bool wanted = connector->connection;
    control_unlock();
    int error = wanted ? address_resolve(&connector->name, &connector->addresses) : 0;

    control_lock();
    struct tcp_connection *connection = connector->connection;
    if (connection) {
        connector->resolving = false;
        if (error)
            note_failure(connector, error);
        watcher_wake(&connection->watcher);
    } else {
        free(connector);
    }
    control_thread_lookup_done();
    control_unlock();
}

void connector_release(struct tcp_connection *connection)
{
    struct connector *connector = connection->connector;
    if (connector && connector->resolving)
        connector->connection = NULL;
    else
        free(connector);
    connection->connector = NULL;
}

int connector_start(struct tcp_connection *connection, const struct host_port *name)
{
    struct connector *connector = calloc(1, sizeof(*connector));
    if (!connector)
        return fail(-ENOMEM, "out of memory for a control connection");
    connector->job.run = resolve;
    connector->connection = connection;
    connector->name = *name;
    connection->connector = connector;
    return 0;
}

/* `error` is an errno. */
static void fail_attempt(struct tcp_connection *connection, int error)
{
    char numeric[ADDRESS_TEXT_SIZE];
    address_format(&connection->peer, numeric);
    const char *hint = "";
    if (error == ECONNREFUSED)
        hint = "; is the server listening there?";
    else if (error == ETIMEDOUT)
        hint = "; the host is down, or a firewall drops TCP to that port";
    else if (error == EMFILE || error == ENFILE)
        hint = "; raise ulimit -n";
    errno = error;
    if (strcmp(numeric, connection->address) != 0)
        fail_errno("cannot connect to %s (%s)", connection->address, numeric);
    else
        fail_errno("cannot connect to %s", numeric);
    note_failure(connection->connector, fail(-error, "%s%s", verve_errmsg(), hint));
    watcher_close(&connection->watcher);
}

/* The addresses share the timeout, so one that hangs does not hide the others. */
static void start_attempt(struct tcp_connection *connection)
{
    struct connector *connector = connection->connector;
    connector->attempt_ends =
        time_after(clock_from_kernel(), connection->codec.own_timeout / connector->addresses.count);
    connection->peer = connector->addresses.at[connector->tried++];

    union native_address native;
    socklen_t len = address_to_native(&connection->peer, &native);
    int fd = socket(native.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        fail_attempt(connection, errno);
        return;
    }
    int error = watcher_open(&connection->watcher, fd, EPOLLOUT);
    if (error)
        note_failure(connector, error);
    else if (connect(fd, &native.any, len) && errno != EINPROGRESS)
        fail_attempt(connection, errno);
}

/* 0 once connected, EINPROGRESS, or why it failed. */
static int attempt_result(struct tcp_connection *connection)
{
    int fd = connection->watcher.fd;
    int error = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    if (error)
        return error;
    union native_address native = {0};
    if (getpeername(fd, &native.any, &(socklen_t){sizeof(native)}))
        return EINPROGRESS;
    connection->peer = address_from_native(&native.any);
    struct sockaddr_in6 local = address_of_socket(fd);
    if (!address_equal(&local, &connection->peer))
        return 0;
    /* TCP connects a socket to itself when it is given the very port that it connects to. A reset
     * frees the port for the server. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    return ECONNREFUSED;
}

/* Whether it has connected. If it has failed, its socket is closed. */
static bool check_attempt(struct tcp_connection *connection)
{
    bool overdue = clock_from_kernel() >= connection->connector->attempt_ends;
    int error = attempt_result(connection);
    if (error && (error != EINPROGRESS || overdue))
        fail_attempt(connection, error == EINPROGRESS ? ETIMEDOUT : error);
    return !error;
}

static void find_addresses(struct tcp_connection *connection)
{
    struct connector *connector = connection->connector;
    if (address_numeric(&connector->name, &connector->addresses))
        return;
    int error = control_thread_start_lookup(connection->watcher.thread, &connector->job);
    connector->resolving = !error;
    if (error)
        note_failure(connector, error);
}

void connector_advance(struct tcp_connection *connection)
{
    struct connector *connector = connection->connector;
    if (!connector->resolving && !connector->addresses.count && !connector->error)
        find_addresses(connection);
    if (connector->resolving)
        return;
    if (connection->watcher.fd >= 0 && check_attempt(connection)) {
        connector_release(connection);
        connection_start_handshake(connection);
        return;
    }
    while (connection->watcher.fd < 0 && connector->tried < connector->addresses.count)
        start_attempt(connection);
    if (connection->watcher.fd >= 0)
        watcher_set_deadline(&connection->watcher, connector->attempt_ends);
    else
        connection_end(connection, fail(connector->error, "%s", connector->reason), false);
}
