#include "shm/rendezvous.h"

#include "base/compiler.h"
#include "base/error.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#define PREFIX       "verve-"
#define NAME_LEN     (sizeof(PREFIX) - 1 + 16)
#define SOCKET_FLAGS (SOCK_NONBLOCK | SOCK_CLOEXEC)

enum {
    ABSTRACT,
    IN_FOLDER
};

/* An abstract name follows a zero byte. */
static struct sockaddr_un address_of(int kind, const char *folder, uint64_t name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + (kind == ABSTRACT), sizeof(address.sun_path) - 1,
             "%s/" PREFIX "%016" PRIx64, kind == ABSTRACT ? "" : folder, name);
    return address;
}

/* Any user may connect, since the token decides. Sets *fd even if it fails. */
static int listen_at(const struct sockaddr_un *address, int *fd)
{
    *fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    if (*fd >= 0 && !bind(*fd, (const struct sockaddr *)address, sizeof(*address)) &&
        !listen(*fd, RENDEZVOUS_BACKLOG) &&
        (!address->sun_path[0] ||
         !fchmodat(AT_FDCWD, address->sun_path, 0666, AT_SYMLINK_NOFOLLOW)))
        return 0;
    return fail_errno("cannot listen at %s",
                      address->sun_path[0] ? address->sun_path : "an abstract Unix socket");
}

static int connect_to(const struct sockaddr_un *address, int type)
{
    int fd = socket(AF_UNIX, type | SOCKET_FLAGS, 0);
    if (fd >= 0 && !connect(fd, (const struct sockaddr *)address, sizeof(*address)))
        return fd;
    int error = -errno;
    if (fd >= 0)
        close(fd);
    return error;
}

int rendezvous_open(struct rendezvous *rendezvous, const char *folder)
{
    struct invitation *invitation = &rendezvous->invitation;
    if (getrandom(invitation, sizeof(*invitation), 0) != sizeof(*invitation))
        return fail_errno("cannot get a random token");
    if (!folder[0])
        invitation->names[IN_FOLDER] = 0;
    for (int kind = ABSTRACT; kind <= IN_FOLDER && invitation->names[kind]; kind++) {
        struct sockaddr_un address = address_of(kind, folder, invitation->names[kind]);
        int error = listen_at(&address, &rendezvous->listeners[kind]);
        if (error)
            return error;
    }
    return 0;
}

void rendezvous_close(struct rendezvous *rendezvous, const char *folder, struct close_batch *batch)
{
    if (rendezvous->listeners[IN_FOLDER] >= 0) {
        struct sockaddr_un address =
            address_of(IN_FOLDER, folder, rendezvous->invitation.names[IN_FOLDER]);
        unlink(address.sun_path);
    }
    for (int kind = ABSTRACT; kind <= IN_FOLDER; kind++) {
        close_batch_add(batch, rendezvous->listeners[kind]);
        rendezvous->listeners[kind] = -1;
    }
}

/* Has room for one descriptor. */
struct descriptor_message {
    uint8_t token[16];
    _Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof(int))];
    struct iovec data;
    struct msghdr header;
};

static struct cmsghdr *prepare(struct descriptor_message *message)
{
    *message = (struct descriptor_message){
        .data = {message->token, sizeof(message->token)},
        .header = {.msg_iov = &message->data,
                   .msg_iovlen = 1,
                   .msg_control = message->control,
                   .msg_controllen = sizeof(message->control)},
    };
    return (struct cmsghdr *)message->control;
}

int rendezvous_send(int socket, const struct invitation *invitation, int ring_fd)
{
    struct descriptor_message message;
    struct cmsghdr *rights = prepare(&message);
    *rights = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &ring_fd, sizeof(ring_fd));
    memcpy(message.token, invitation->token, sizeof(message.token));
    return sendmsg(socket, &message.header, MSG_NOSIGNAL) < 0
               ? fail_errno("cannot pass a ring to the peer")
               : 0;
}

/* Leaves a stranger's descriptors where they are. */
static bool shows_token(int socket, const struct invitation *invitation)
{
    uint8_t token[sizeof(invitation->token)] = {0};
    uint8_t difference = recv(socket, token, sizeof(token), MSG_PEEK) != sizeof(token);
    for (size_t i = 0; i < sizeof(token); i++)
        difference |= token[i] ^ invitation->token[i];
    return !difference;
}

/* Reading a message drops its descriptors on this thread, so it is read only once we hold all. */
int rendezvous_receive(int socket, const struct invitation *invitation, struct close_batch *batch)
{
    if (!shows_token(socket, invitation))
        return fail(-EPROTO, "the peer did not show the token on the Unix socket");
    struct descriptor_message message;
    const struct cmsghdr *rights = prepare(&message);
    int fd = -1;
    if (recvmsg(socket, &message.header, MSG_PEEK | MSG_CMSG_CLOEXEC) < 0)
        return fail_errno("cannot receive the peer's ring");
    if (message.header.msg_controllen && rights->cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
    close_batch_add(batch, fd);
    bool has_more = message.header.msg_flags & MSG_CTRUNC;
    if (fd < 0 && has_more)
        return fail(-EMFILE, "no descriptor is left for the peer's ring (see ulimit -n)");
    if (fd < 0 || has_more)
        return fail(-EPROTO, "the peer did not pass exactly one descriptor with the token");
    recv(socket, NULL, 0, 0);
    return fd;
}

int rendezvous_call(const struct invitation *invitation, const char *folder)
{
    int fd = -ENOENT;
    for (int kind = ABSTRACT; fd < 0 && kind <= (folder[0] ? IN_FOLDER : ABSTRACT); kind++) {
        struct sockaddr_un address = address_of(kind, folder, invitation->names[kind]);
        fd = connect_to(&address, SOCK_SEQPACKET);
    }
    if (fd == -ENOENT || fd == -ECONNREFUSED)
        return fail(-EHOSTUNREACH,
                    "the server's Unix socket is out of reach: it is on another host, or in "
                    "another network namespace with no shm_dir in common");
    if (fd < 0) {
        errno = -fd;
        return fail_errno("cannot reach the server's Unix socket");
    }
    return fd;
}

/* Others may have connected too. */
int rendezvous_answer(const struct rendezvous *rendezvous, int *ring_fd, struct close_batch *batch)
{
    int error = fail(-EPROTO, "the client did not come to the Unix socket");
    for (int kind = ABSTRACT; kind <= IN_FOLDER; kind++) {
        for (int i = 0; i <= RENDEZVOUS_BACKLOG && rendezvous->listeners[kind] >= 0; i++) {
            int fd = accept4(rendezvous->listeners[kind], NULL, NULL, SOCKET_FLAGS);
            if (fd < 0 && errno != EAGAIN)
                return fail_errno("cannot accept on a Unix socket");
            if (fd < 0)
                break;
            error = *ring_fd = rendezvous_receive(fd, &rendezvous->invitation, batch);
            if (error >= 0)
                return fd;
            close_batch_add(batch, fd);
        }
    }
    return error;
}

/* A live socket answers that the type is wrong, and nothing can be sent to a datagram socket that
 * has no name. One that has only just been made may not be bound yet. */
static bool is_abandoned(const struct sockaddr_un *address)
{
    struct stat file;
    if (lstat(address->sun_path, &file) || !S_ISSOCK(file.st_mode) ||
        time(NULL) - file.st_mtime < 2)
        return false;
    int fd = connect_to(address, SOCK_DGRAM);
    if (fd >= 0)
        close(fd);
    return fd == -ECONNREFUSED;
}

int rendezvous_sweep(const char *folder)
{
    size_t longest = sizeof((struct sockaddr_un){0}.sun_path) - NAME_LEN - 3;
    if (strlen(folder) > longest)
        return fail(-ENAMETOOLONG, "shm_dir has over %zu bytes, too many for a socket's name",
                    longest);
    DIR *listing = opendir(folder);
    if (!listing)
        return fail_errno("cannot use shm_dir %s", folder);
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): the stream is this thread's */
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (strlen(entry->d_name) != NAME_LEN ||
            strncmp(entry->d_name, PREFIX, strlen(PREFIX)) != 0)
            continue;
        struct sockaddr_un address =
            address_of(IN_FOLDER, folder, strtoull(entry->d_name + strlen(PREFIX), NULL, 16));
        if (is_abandoned(&address))
            unlink(address.sun_path);
    }
    closedir(listing);
    return 0;
}
