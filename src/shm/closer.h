/*
 * Closes descriptors on threads of its own. A peer can pass one whose close blocks for as long as
 * it likes, such as a lingering socket or a FUSE file. Closing a Unix socket drops those that wait
 * in it, and before Linux 6.9 any that are garbage anywhere. So the sockets come here too.
 */
#ifndef VERVE_SHM_CLOSER_H
#define VERVE_SHM_CLOSER_H

#include <stddef.h>

#define CLOSER_THREADS 4

struct closer;

/* It is allocated beforehand, so that closing cannot fail. */
struct close_batch;

struct closer *closer_new(void);

/* Waits up to a second. After that the threads end by themselves, once they can. */
void closer_destroy(struct closer *closer);

/* Descriptors in the batches that are submitted and not finished. */
size_t closer_backlog(const struct closer *closer);

/* Any thread. */
struct close_batch *close_batch_new(struct closer *closer, size_t room);

/* Ignores a negative `fd`. It stays usable until the batch is submitted. */
void close_batch_add(struct close_batch *batch, int fd);

/* Frees it too. Harmless on NULL. */
void close_batch_submit(struct close_batch *batch);

#endif
