/*
 * Wakes the other end of a Unix socket without a message. Every shutdown wakes both ends, also a
 * repeated one, and an edge-triggered epoll reports each. So nothing is ever read: a message could
 * carry a descriptor that blocks when it is dropped. An eventfd or a pipe would not do, since the
 * peer could make a write to it block.
 */
#ifndef VERVE_SHM_DOORBELL_H
#define VERVE_SHM_DOORBELL_H

#include "shm/closer.h"

#include <sys/socket.h>

#define DOORBELL_CHECK_FDS 3

/* This end's epoll set may report it too. */
static inline void doorbell_ring(int socket)
{
    shutdown(socket, SHUT_WR);
}

int doorbell_watch(int epoll_fd, int socket, void *data);

/* Linux does not promise this, and where it did not hold a sleeper would never wake. */
int doorbell_check(struct close_batch *batch);

#endif
