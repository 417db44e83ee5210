/*
 * How the two ends of a path find each other. The server listens on Unix sockets with random names,
 * for one client, and tells it those and a token. Reaching one proves that the client is on this
 * host. Nothing here waits for the peer.
 */
#ifndef VERVE_SHM_RENDEZVOUS_H
#define VERVE_SHM_RENDEZVOUS_H

#include "shm/closer.h"

#include <stdint.h>

#define RENDEZVOUS_BACKLOG 16

/* The room that one rendezvous needs in its `batch`: for two listeners, all who wait at them, and a
 * descriptor from each. */
#define RENDEZVOUS_FDS (2 * (1 + 2 * (RENDEZVOUS_BACKLOG + 1)))

/* The server's link address. */
struct invitation {
    uint64_t names[2]; /* of the abstract socket and of the one in the folder; 0: none */
    uint8_t token[16];
};

struct rendezvous {
    struct invitation invitation;
    int listeners[2]; /* -1: none */
};

/* `folder` is shm_dir, and may be empty. */
int rendezvous_open(struct rendezvous *rendezvous, const char *folder);
void rendezvous_close(struct rendezvous *rendezvous, const char *folder, struct close_batch *batch);

/* These two return the connected socket. The second also receives the client's ring. */
int rendezvous_call(const struct invitation *invitation, const char *folder);
int rendezvous_answer(const struct rendezvous *rendezvous, int *ring_fd, struct close_batch *batch);

/* The token with a ring, from the client and then from the server. The second returns the ring's
 * descriptor, which is in `batch`. */
int rendezvous_send(int socket, const struct invitation *invitation, int ring_fd);
int rendezvous_receive(int socket, const struct invitation *invitation, struct close_batch *batch);

/* Checks the folder, and removes the sockets of servers that were killed during a handshake. */
int rendezvous_sweep(const char *folder);

#endif
