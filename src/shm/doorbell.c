#include "shm/doorbell.h"

#include "base/error.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <sys/epoll.h>

int doorbell_watch(int epoll_fd, int socket, void *data)
{
    struct epoll_event rung = {.events = EPOLLIN | EPOLLET, .data.ptr = data};
    return epoll_ctl(epoll_fd, EPOLL_CTL_ADD, socket, &rung)
               ? fail_errno("cannot watch a Unix socket")
               : 0;
}

static bool is_heard_once(int epoll_fd, int socket)
{
    struct epoll_event event;
    doorbell_ring(socket);
    int heard = epoll_wait(epoll_fd, &event, 1, 0);
    return heard == 1 && !epoll_wait(epoll_fd, &event, 1, 0);
}

int doorbell_check(struct close_batch *batch)
{
    static atomic_bool works;
    if (works)
        return 0;
    int ends[2] = {-1, -1};
    int epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    int error = epoll_fd < 0 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)
                    ? fail_errno("cannot open a Unix socket")
                    : doorbell_watch(epoll_fd, ends[0], NULL);
    close_batch_add(batch, epoll_fd);
    close_batch_add(batch, ends[0]);
    close_batch_add(batch, ends[1]);
    for (int i = 0; i < 2 && !error; i++) {
        if (!is_heard_once(epoll_fd, ends[1]))
            error = fail(-ENOTSUP, "on this kernel, shutdown does not wake a Unix socket's peer");
        doorbell_ring(ends[0]); /* the second time, both directions are down */
        epoll_wait(epoll_fd, &(struct epoll_event){0}, 1, 0);
    }
    if (!error)
        works = true;
    return error;
}
