/* From a name to a connected socket. */
#include "base/error.h"
#include "control/address.h"
#include "control/connection.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

struct dial {
    struct job job;
    struct connection *connection; /* NULL once it has gone; the lookup then frees the dial */
    bool resolving;
    struct host_port name;
    struct address_list addresses;
    unsigned tried;
    int64_t attempt_ends;
    int error; /* of the most telling failure so far */
    char reason[REASON_SIZE];
};

/* That a family is missing from this machine says the least. */
static void note_failure(struct dial *dial, int error)
{
    if (dial->error && (error == -EAFNOSUPPORT || error == -EADDRNOTAVAIL || error == -ENETUNREACH))
        return;
    dial->error = error;
    snprintf(dial->reason, sizeof(dial->reason), "%s", verve_errmsg());
}

static void resolve(struct job *job)
{
    struct dial *dial = container_of(job, struct dial, job);
    plane_lock();
    bool wanted = dial->connection;
    plane_unlock();
    int error = wanted ? address_resolve(&dial->name, &dial->addresses) : 0;

    plane_lock();
    struct connection *connection = dial->connection;
    if (connection) {
        dial->resolving = false;
        if (error)
            note_failure(dial, error);
        watch_wake(&connection->watch);
    } else {
        free(dial);
    }
    plane_lookup_done();
    plane_unlock();
}

void dial_release(struct connection *connection)
{
    struct dial *dial = connection->dial;
    if (dial && dial->resolving)
        dial->connection = NULL;
    else
        free(dial);
    connection->dial = NULL;
}

static struct connection *find_live(struct control *control, const char *address)
{
    list_for_each (node, &control->connections) {
        struct connection *connection = container_of(node, struct connection, link);
        if (!connection->silent && !strcasecmp(connection->address, address))
            return connection;
    }
    return NULL;
}

int dial_connection(struct control *control, const char *address, struct connection **connection)
{
    struct host_port name;
    int error = address_parse(&name, address);
    if (error)
        return error;
    if (!name.port)
        return fail(-EINVAL, "cannot connect to '%s': give the port that the server listens at",
                    address);
    *connection = find_live(control, address);
    if (*connection)
        return 0;

    struct dial *dial = calloc(1, sizeof(*dial));
    if (dial)
        *connection = connection_new(control->plane, false, address, &control->key,
                                     control->settings->peer_timeout);
    if (!*connection) {
        free(dial);
        return fail(-ENOMEM, "out of memory for a control connection");
    }
    dial->job.run = resolve;
    dial->connection = *connection;
    dial->name = name;
    (*connection)->dial = dial;
    list_append(&control->connections, &(*connection)->link);
    return 0;
}

/* `error` is an errno. */
static void fail_attempt(struct connection *connection, int error)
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
    note_failure(connection->dial, fail(-error, "%s%s", verve_errmsg(), hint));
    watch_close(&connection->watch);
}

/* The addresses share the timeout, so one that hangs does not hide the others. */
static void start_attempt(struct connection *connection)
{
    struct dial *dial = connection->dial;
    dial->attempt_ends =
        time_after(clock_from_kernel(), connection->dialogue.own_timeout / dial->addresses.count);
    connection->peer = dial->addresses.at[dial->tried++];

    union native_address native;
    socklen_t len = address_to_native(&connection->peer, &native);
    int fd = socket(native.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        fail_attempt(connection, errno);
        return;
    }
    int error = watch_open(&connection->watch, fd, EPOLLOUT);
    if (error)
        note_failure(dial, error);
    else if (connect(fd, &native.any, len) && errno != EINPROGRESS)
        fail_attempt(connection, errno);
}

/* 0 once connected, EINPROGRESS, or why it failed. */
static int attempt_result(struct connection *connection)
{
    int fd = connection->watch.fd;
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
    /* TCP connects a socket to itself when it is given the very port that it dials. A reset frees
     * the port for the server. */
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    return ECONNREFUSED;
}

/* Whether it has connected. If it has failed, its socket is closed. */
static bool check_attempt(struct connection *connection)
{
    bool overdue = clock_from_kernel() >= connection->dial->attempt_ends;
    int error = attempt_result(connection);
    if (error && (error != EINPROGRESS || overdue))
        fail_attempt(connection, error == EINPROGRESS ? ETIMEDOUT : error);
    return !error;
}

static void find_addresses(struct connection *connection)
{
    struct dial *dial = connection->dial;
    if (address_numeric(&dial->name, &dial->addresses))
        return;
    int error = plane_start_lookup(connection->watch.plane, &dial->job);
    dial->resolving = !error;
    if (error)
        note_failure(dial, error);
}

void dial_advance(struct connection *connection)
{
    struct dial *dial = connection->dial;
    if (!dial->resolving && !dial->addresses.count && !dial->error)
        find_addresses(connection);
    if (dial->resolving)
        return;
    if (connection->watch.fd >= 0 && check_attempt(connection)) {
        dial_release(connection);
        connection_greet(connection);
        return;
    }
    while (connection->watch.fd < 0 && dial->tried < dial->addresses.count)
        start_attempt(connection);
    if (connection->watch.fd >= 0)
        watch_set_deadline(&connection->watch, dial->attempt_ends);
    else
        connection_end(connection, fail(dial->error, "%s", dial->reason), false);
}
