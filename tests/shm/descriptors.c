/*
 * A mock peer passes sockets whose last close blocks until the test lets it end. This thread is the
 * loop: if it dropped one, the test would hang.
 */
#include "shm/shm.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#define LINGERERS_MAX 8

static struct link *victim;
static struct path *path;
static struct link_address address;
static struct invitation invitation;

/* The far ends of the lingering sockets, which have read nothing. */
static int readers[LINGERERS_MAX], reader_count;

static void open_victim(void)
{
    static const struct link_upcalls upcalls;
    cr_assert(!shm_link_open(&victim, &(struct link_options){.upcalls = &upcalls, .shm_dir = ""}));
}

/* A reader sees the end of its stream only if the victim has let go of the socket. */
static void let_closes_end(void)
{
    static char bytes[1 << 16];
    for (int i = 0; i < reader_count; i++) {
        ssize_t len;
        while ((len = read(readers[i], bytes, sizeof(bytes))) > 0)
            continue;
        cr_assert_eq(len, 0);
    }
    reader_count = 0;
}

static void close_victim(void)
{
    let_closes_end();
    if (victim)
        victim->ops->close(victim);
}

TestSuite(descriptors, .init = open_victim, .fini = close_victim, .timeout = 60);

static int lingering_socket(void)
{
    static const char bytes[1 << 16];
    struct sockaddr_in at = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    cr_assert(
        !setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){1 << 16}, sizeof(int)) &&
        !setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){1 << 17}, sizeof(int)) &&
        !setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 3600}, sizeof(struct linger)) &&
        !bind(listener, (struct sockaddr *)&at, sizeof(at)) && !listen(listener, 1) &&
        !getsockname(listener, (struct sockaddr *)&at, &(socklen_t){sizeof(at)}) &&
        !connect(fd, (struct sockaddr *)&at, sizeof(at)));
    readers[reader_count++] = accept(listener, NULL, NULL);
    close(listener);
    while (send(fd, bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
        continue;
    return fd;
}

/* Sends `len` bytes of `token` with a lingering socket, after `ring` unless that is -1. The message
 * is then all that holds the socket. */
static void pass_lingerer(int socket, const uint8_t *token, size_t len, int ring)
{
    int fds[] = {ring, lingering_socket()};
    size_t size = (ring < 0 ? 1 : 2) * sizeof(int);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))] = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)token, len},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = CMSG_SPACE(size)};
    *CMSG_FIRSTHDR(&message) = (struct cmsghdr){CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &fds[ring < 0], size);
    cr_assert_eq(sendmsg(socket, &message, 0), (ssize_t)len);
    close(fds[1]);
}

static int good_ring(void)
{
    return mapping_create(&(struct mapping){0}, RING_SIZE_MIN);
}

static int open_path(bool is_server)
{
    struct path_options options = {.is_server = is_server};
    int error = victim->ops->path_open(victim, &options, &path, &address);
    memcpy(&invitation, &address, sizeof(invitation));
    return error;
}

/* Returns the mock client's socket. */
static int finish_handshake(void)
{
    int mock = rendezvous_call(&invitation, "");
    cr_assert(!rendezvous_send(mock, &invitation, good_ring()) &&
              !victim->ops->path_connect(victim, path, &address) &&
              !victim->ops->path_start(victim, path));
    path->owner = victim;
    return mock;
}

static void pass_as_stranger(void)
{
    static const uint8_t wrong_token[sizeof(invitation.token)];
    pass_lingerer(rendezvous_call(&invitation, ""), wrong_token, sizeof(wrong_token), -1);
}

/* Which also shows that the mock's sockets do linger. */
static void close_path_and_see_it_stuck(void)
{
    victim->ops->path_close(victim, path);
    usleep(20000);
    cr_assert_gt(closer_backlog(shm_link_of(victim)->closer), 0);
}

Test(descriptors, one_instead_of_a_wake_up__is_never_read)
{
    for (size_t len = 0; len <= 1; len++) {
        cr_assert(!open_path(true));
        pass_lingerer(finish_handshake(), invitation.token, len, -1);
        struct pollfd woken = {.fd = victim->fd, .events = POLLIN};
        cr_assert_eq(poll(&woken, 1, 0), 1);
        victim->ops->arm(victim);
        cr_assert(!victim->ops->poll(victim) && !poll(&woken, 1, 0));
        close_path_and_see_it_stuck();
    }
}

Test(descriptors, one_that_is_unread__does_not_hold_up_the_close)
{
    cr_assert(!open_path(true));
    pass_lingerer(finish_handshake(), invitation.token, 1, -1);
    close_path_and_see_it_stuck();
}

Test(descriptors, a_strangers__does_not_hold_up_an_abandoned_handshake)
{
    cr_assert(!open_path(true));
    pass_as_stranger();
    close_path_and_see_it_stuck();
}

Test(descriptors, a_strangers__does_not_keep_the_client_out)
{
    cr_assert(!open_path(true));
    pass_as_stranger();
    finish_handshake();
    close_path_and_see_it_stuck();
}

Test(descriptors, a_clients_for_its_ring_or_beside_it__is_refused)
{
    for (int beside = 0; beside <= 1; beside++) {
        cr_assert(!open_path(true));
        pass_lingerer(rendezvous_call(&invitation, ""), invitation.token, sizeof(invitation.token),
                      beside ? good_ring() : -1);
        cr_assert_eq(victim->ops->path_connect(victim, path, &address), -EPROTO);
        close_path_and_see_it_stuck();
    }
}

Test(descriptors, a_servers_for_its_ring_or_beside_it__is_refused)
{
    for (int beside = 0; beside <= 1; beside++) {
        struct rendezvous mock = {.listeners = {-1, -1}};
        cr_assert(!open_path(false) && !rendezvous_open(&mock, ""));
        memcpy(&address, &mock.invitation, sizeof(mock.invitation));
        cr_assert(!victim->ops->path_connect(victim, path, &address));
        pass_lingerer(accept(mock.listeners[0], NULL, NULL), mock.invitation.token,
                      sizeof(mock.invitation.token), beside ? good_ring() : -1);
        cr_assert_eq(victim->ops->path_start(victim, path), -EPROTO);
        close_path_and_see_it_stuck();
    }
}

Test(descriptors, with_every_thread_stuck__their_number_is_bounded_and_the_link_closes)
{
    struct rlimit limit;
    cr_assert(!getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = 200;
    cr_assert(!setrlimit(RLIMIT_NOFILE, &limit));
    int error;
    for (int paths = 0; !(error = open_path(true)); paths++) {
        cr_assert_lt(paths, 60);
        if (paths < CLOSER_THREADS)
            pass_as_stranger();
        victim->ops->path_close(victim, path);
    }
    cr_assert(error == -ENOSPC && strstr(verve_errmsg(), "close blocks"));
    victim->ops->close(victim);
    victim = NULL;
}
