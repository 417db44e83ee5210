#include "control/listener.h"

#include "base/error.h"
#include "control/dispatch.h"
#include "control/inherited.h"
#include "control/listen_state.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#define ACCEPT_BATCH 16
#define ACCEPT_RETRY (100 * MILLISECOND)
#define BACKLOG      65535               /* the kernel caps it at net.core.somaxconn */
#define GRACE_MAX    (500 * MILLISECOND) /* how long a pending connection is safe from eviction */

static struct list listeners = {&listeners, &listeners};

/* ---- Limiting pending connections ---- */

static size_t pending_limit(const struct listener *listener)
{
    size_t size = 1;
    list_for_each (node, &listener->controls)
        size = MAX(size, container_of(node, struct control, listening)->settings->max_handshakes);
    return size;
}

/* The grace shrinks as clients wait longer in the kernel's queue. Otherwise a queue full of idle
 * connections would hold up a real client for many graces. */
static int64_t grace_ends(const struct tcp_connection *connection)
{
    int64_t grace = MIN(connection->codec.own_timeout / 4, GRACE_MAX);
    return connection->since + MAX(grace - connection->listener->backlog_wait, grace / 10);
}

/* In ns. The clock of a socket that has sent no data runs from its creation. */
static int64_t time_in_backlog(int fd)
{
    struct tcp_info info = {0};
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info.tcpi_last_data_sent * MILLISECOND;
}

/* Returns 0 if there is room, or else when there will be. Meanwhile clients wait in the kernel. */
static int64_t make_room(struct listener *listener)
{
    size_t size = pending_limit(listener);
    while (listener->pending_count >= size) {
        struct tcp_connection *oldest =
            container_of(listener->pending.next, struct tcp_connection, link);
        if (clock_from_kernel() < grace_ends(oldest))
            return grace_ends(oldest);
        int64_t since = oldest->since;
        connection_receive(oldest); /* the delay may have been ours */
        watcher_wake(&oldest->watcher);
        if (!list_linked(&oldest->link) || oldest->since != since)
            continue;
        error_set("the server has max_handshakes (%zu) connections that have opened no session, "
                  "and this was the oldest",
                  size);
        connection_refuse(oldest, -EUSERS);
    }
    return 0;
}

/* ---- Accepting ---- */

static bool is_allowed(const struct settings *settings, const struct in6_addr *address)
{
    for (uint32_t i = 0; i < settings->allow_count; i++)
        if (ip_prefix_contains(&settings->allow[i], address))
            return true;
    return !settings->allow_count;
}

static void reject(struct listener *listener, int fd, const struct sockaddr_in6 *peer, int error)
{
    char text[ADDRESS_TEXT_SIZE];
    listener_note_refusal(listener, address_format(peer, text));
    socket_refuse(fd, error);
}

static void admit(struct listener *listener, int fd, const struct sockaddr_in6 *peer)
{
    const struct control *control = first_control(listener);
    char text[ADDRESS_TEXT_SIZE];
    if (!is_allowed(control->settings, &peer->sin6_addr)) {
        error_set("the server's allow list does not include %s", ip_format(&peer->sin6_addr, text));
        reject(listener, fd, peer, -EACCES);
        return;
    }
    struct tcp_connection *connection =
        connection_new(control, address_format(peer, text), NULL, connection_run);
    if (!connection) {
        reject(listener, fd, peer, -ENOMEM);
        return;
    }
    listener->backlog_wait = time_in_backlog(fd);
    connection->peer = *peer;
    connection->listener = listener;
    list_append(&listener->connections, &connection->accepted);
    pending_add(connection);
    int error = watcher_open(&connection->watcher, fd, EPOLLIN);
    if (error) {
        connection_refuse(connection, error);
        return;
    }
    connection_start_handshake(connection);
    if (!connection->codec.secure) /* a batch of TLS handshakes would keep the lock too long */
        connection_receive(connection);
}

static int accept_socket(struct listener *listener, struct sockaddr_in6 *peer)
{
    union native_address native = {0};
    int fd = accept4(listener->watcher.fd, &native.any, &(socklen_t){sizeof(native)},
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd < 0)
        return -errno;
    *peer = address_from_native(&native.any);
    return fd;
}

static int refuse_for_descriptors(struct listener *listener, int shortage)
{
    if (!control_thread_free_spare(listener->watcher.thread))
        return shortage;
    struct sockaddr_in6 peer;
    int fd = accept_socket(listener, &peer);
    if (fd >= 0) {
        struct rlimit limit = {0};
        getrlimit(RLIMIT_NOFILE, &limit);
        if (shortage == -ENFILE)
            error_set("the server's host is out of file descriptors; raise sysctl fs.file-max");
        else
            error_set("the server is out of file descriptors; raise its ulimit -n, now %llu",
                      (unsigned long long)limit.rlim_cur);
        reject(listener, fd, &peer, -EUSERS);
    }
    control_thread_restore_spare(listener->watcher.thread);
    return MIN(fd, 0);
}

static int accept_one(struct listener *listener)
{
    struct sockaddr_in6 peer;
    control_thread_restore_spare(listener->watcher.thread);
    int fd = accept_socket(listener, &peer);
    if (fd == -EMFILE || fd == -ENFILE)
        return refuse_for_descriptors(listener, fd);
    if (fd < 0)
        return fd == -ECONNABORTED ? 0 : fd;
    admit(listener, fd, &peer);
    return 0;
}

static bool client_waits(const struct listener *listener)
{
    return poll(&(struct pollfd){.fd = listener->watcher.fd, .events = POLLIN}, 1, 0) > 0;
}

/* Returns 0, or the time until which the socket is to be ignored. */
static int64_t accept_batch(struct listener *listener)
{
    for (int i = 0; i < ACCEPT_BATCH && client_waits(listener); i++) {
        int64_t room_at = make_room(listener);
        if (room_at)
            return room_at;
        int error = accept_one(listener);
        if (error && error != -EAGAIN) {
            errno = -error;
            fail_errno("cannot accept connections for now");
            control_thread_warn(listener->watcher.thread, "%s", verve_errmsg());
            return clock_from_kernel() + ACCEPT_RETRY;
        }
    }
    return 0;
}

static void run(struct io_watcher *watcher, uint32_t events)
{
    (void)events;
    struct listener *listener = container_of(watcher, struct listener, watcher);
    if (watcher->fd >= 0) {
        int64_t resume_at = accept_batch(listener);
        watcher_set_interest(watcher, resume_at ? 0 : EPOLLIN);
        watcher_set_deadline(watcher, resume_at ? resume_at : NEVER);
    } else if (list_empty(&listener->connections)) {
        watcher_remove(watcher);
        free(listener);
    }
}

/* ---- Joining and leaving ---- */

static bool covers(const struct settings *wide, const struct settings *narrow)
{
    for (uint32_t i = 0; i < narrow->allow_count; i++) {
        bool covered = false;
        for (uint32_t j = 0; j < wide->allow_count; j++)
            covered |= wide->allow[j].length <= narrow->allow[i].length &&
                       ip_prefix_contains(&wide->allow[j], &narrow->allow[i].address);
        if (!covered)
            return false;
    }
    return true;
}

/* The key on which two controls differ, or NULL. */
static const char *disagreement(const struct control *a, const struct control *b)
{
    const char *key =
        credential_settings_differ(&a->settings->credential, &b->settings->credential);
    if (key)
        return key;
    if (!covers(a->settings, b->settings) || !covers(b->settings, a->settings))
        return "allow";
    return a->settings->peer_timeout != b->settings->peer_timeout ? "peer_timeout" : NULL;
}

static struct listener *find(const struct control_thread *thread,
                             const struct address_list *addresses)
{
    list_for_each (node, &listeners) {
        struct listener *listener = container_of(node, struct listener, link);
        for (unsigned i = 0; i < addresses->count && listener->watcher.thread == thread; i++)
            if (address_equal(&listener->address, &addresses->at[i]))
                return listener;
    }
    return NULL;
}

/* Returns the socket. */
static int bind_socket(const struct sockaddr_in6 *address, bool reuse_port)
{
    union native_address native;
    socklen_t len = address_to_native(address, &native);
    int fd = socket(native.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0) {
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
        setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){reuse_port}, sizeof(int));
        if (native.any.sa_family == AF_INET6)
            setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
        if (!bind(fd, &native.any, len) && !listen(fd, BACKLOG))
            return fd;
    }
    int cause = errno;
    if (fd >= 0)
        close(fd);
    char text[ADDRESS_TEXT_SIZE];
    address_format(address, text);
    errno = cause;
    return fail_errno("cannot listen at %s%s", text, cause == EMFILE ? " (see ulimit -n)" : "");
}

static int open_listener(const struct control *control, const struct address_list *addresses,
                         struct listener **opened)
{
    int fd = inherited_socket(addresses);
    bool is_inherited = fd >= 0;
    for (unsigned i = 0; i < addresses->count && (fd == -EADDRNOTAVAIL || fd == -EAFNOSUPPORT); i++)
        fd = bind_socket(&addresses->at[i], control->settings->reuse_port);
    if (fd < 0)
        return fd;
    struct listener *listener = calloc(1, sizeof(*listener));
    if (!listener) {
        close(fd);
        return fail(-ENOMEM, "out of memory for a listener");
    }
    listener->address = address_of_socket(fd);
    listener->is_inherited = is_inherited;
    list_init(&listener->controls);
    list_init(&listener->connections);
    list_init(&listener->pending);
    watcher_add(&listener->watcher, control->thread, run);
    int error = watcher_open(&listener->watcher, fd, EPOLLIN);
    if (error) {
        watcher_wake(&listener->watcher); /* to be freed */
        return error;
    }
    list_append(&listeners, &listener->link);
    *opened = listener;
    return 0;
}

int listener_join(struct control *control, const struct address_list *addresses,
                  char bound[ADDRESS_TEXT_SIZE])
{
    char text[ADDRESS_TEXT_SIZE];
    if (control->listener)
        return fail(-EALREADY, "this endpoint already listens at %s; open another endpoint",
                    address_format(&control->listener->address, text));
    struct listener *listener = find(control->thread, addresses);
    const char *key = listener ? disagreement(control, first_control(listener)) : NULL;
    if (key)
        return fail(-EINVAL,
                    "another endpoint listens at %s with a different %s; endpoints that share an "
                    "address must agree on their credentials, allow and peer_timeout",
                    address_format(&listener->address, text), key);
    int error = listener ? 0 : open_listener(control, addresses, &listener);
    if (!listener)
        return error;
    control->listener = listener;
    list_append(&listener->controls, &control->listening);
    address_format(&listener->address, bound);
    return 0;
}

void listener_leave(struct control *control)
{
    struct listener *listener = control->listener;
    if (!listener)
        return;
    control->listener = NULL;
    list_remove(&control->listening);
    if (!list_empty(&listener->controls))
        return;

    list_remove(&listener->link);
    if (!listener->is_inherited) /* frees the port even if a new child has a copy */
        shutdown(listener->watcher.fd, SHUT_RDWR);
    watcher_close(&listener->watcher);
    watcher_wake(&listener->watcher);
    /* New sessions must find whoever listens here next, not these connections. */
    list_for_each (node, &listener->connections)
        connection_send(container_of(node, struct tcp_connection, accepted),
                        &(struct tcp_frame){.type = TCP_FRAME_RETIRE});
}
