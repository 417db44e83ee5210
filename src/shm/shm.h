/*
 * The link between processes of one host: a pair of rings for each path, and a Unix socket that
 * is only a doorbell. The control connection reports a peer's death, in order with its last
 * messages.
 *
 * The loop polls the rings that were lately busy. The others are dozing: their producers ring the
 * socket, as they do for a loop that sleeps.
 */
#ifndef VERVE_SHM_SHM_H
#define VERVE_SHM_SHM_H

#include "base/clock.h"
#include "base/list.h"
#include "shm/rendezvous.h"
#include "shm/ring.h"

#include <string.h>

struct shm_path {
    struct path path;
    struct list turn;             /* in shm->polled, unless it is dozing or has failed */
    const _Atomic uint64_t *next; /* the header that is to come */
    struct mapping in, out;
    uint64_t consumed, tell_at; /* bytes: read from `in`; and when the peer next hears of that */
    uint64_t produced, cleared; /* bytes: written to `out`; and the last header that is cleared */
    uint64_t full_at;           /* the value of `produced` from which a record may not fit */
    uint64_t connection_id;     /* the only one that its packets may have */
    uint64_t peer_sleeps;       /* the last that we rang for */
    struct shm_path *next_touched;
    bool touched; /* the peer may have to be woken */
    bool busy;    /* since the last sweep */
    bool dozing;
    bool is_large;
    int socket;
    struct rendezvous rendezvous;
    struct close_batch *at_start, *at_close; /* what is closed then; the first is NULL afterwards */
};

struct shm_link {
    struct link link;
    struct list polled;
    struct shm_path *touched;
    int64_t check_at; /* when the sockets and the sweep are next due */
    void *arg;
    struct link_upcalls upcalls;
    int64_t sweep_at;
    uint32_t polled_count, dozing_count;
    atomic_uint paths, large_paths;
    const char *folder;
    struct closer *closer;

    /* Private: a packet is parsed here, where the peer cannot change it. */
    _Alignas(CACHE_LINE) uint64_t received[(LINK_MTU_MAX + CACHE_LINE) / sizeof(uint64_t)];
    uint64_t building[(LINK_MTU_MAX + CACHE_LINE) / sizeof(uint64_t)];
};

static inline struct shm_link *shm_link_of(struct link *link)
{
    return container_of(link, struct shm_link, link);
}

static inline struct shm_path *shm_path_of(struct path *path)
{
    return container_of(path, struct shm_path, path);
}

int shm_link_open(struct link **link, const struct link_options *options);

/* The same for all processes under one kernel. It only says whether to try. */
uint64_t shm_host_hint(void);

void shm_send(struct link *link, struct path *opened, size_t len);
void shm_send_from(struct link *link, struct path *opened, size_t len, const struct sge *payload);
void shm_flush(struct link *link);

/* A caller that knows the path beforehand can build its packet in the ring, and then publish it. */
static inline void *shm_next_packet(struct path *opened)
{
    const struct shm_path *path = shm_path_of(opened);
    return (char *)record_at(&path->out, path->produced) + RECORD_HEADER;
}

void shm_publish(struct link *link, struct path *opened, size_t len);

/* polling.c */
void shm_start_polling(struct shm_link *shm, struct shm_path *path);
void shm_stop_polling(struct shm_link *shm, struct shm_path *path);
void shm_arm(struct link *link);

/* Returns the work done. A peer rings once for each arming, so a loop that took a ring must arm
 * again before it sleeps. */
int shm_check(struct shm_link *shm, int64_t now);

/* These are for shm_poll_rings. */
COLD void shm_reject(struct shm_link *shm, struct shm_path *path);
bool shm_has_room(struct shm_path *path); /* after a new look at what the peer has consumed */
void shm_tell_consumed(struct shm_path *path);

/* Copies the next packet, if it is one that the peer may send. */
static ALWAYS_INLINE bool shm_take(struct shm_link *shm, struct shm_path *path, uint64_t len)
{
    const uint64_t *packet = (const uint64_t *)path->next + 1;
    if (likely(len <= ONE_LINE_PACKET)) {
        /* The peer polls the line that an answer will take, so ask for it while the handler runs.
         * A longer answer would lose it again before it was written. */
        prefetch_for_writing(shm_next_packet(&path->path));
        shm->received[0] = packet[0];
        atomic_signal_fence(memory_order_seq_cst); /* or the payload's loads span two stores */
        memcpy(shm->received + 1, packet + 1, ONE_LINE_PACKET - sizeof(*packet));
    } else if (likely(len <= LINK_MTU_MAX)) {
        memcpy(shm->received, packet, len);
    } else {
        return false;
    }
    atomic_signal_fence(memory_order_seq_cst); /* the compiler must not go back to the ring */

    /* Or a peer could guess at those of other sessions, as fast as it can write. */
    if (unlikely(shm->received[0] != path->connection_id))
        return false;
    path->consumed += record_span(len);
    path->next = record_at(&path->in, path->consumed);
    __builtin_prefetch((const char *)path->next + CACHE_LINE);
    path->busy = true;
    if (unlikely(path->consumed >= path->tell_at))
        shm_tell_consumed(path);
    return true;
}

/* All of `poll`. Inline, so that a caller's own `deliver` can be too. */
static ALWAYS_INLINE int shm_poll_rings(struct shm_link *shm, int64_t now, packet_upcall *deliver)
{
    int work = unlikely(now >= shm->check_at) ? shm_check(shm, now) : 0;
    for (struct list *node = shm->polled.next; node != &shm->polled; node = node->next) {
        struct shm_path *path = container_of(node, struct shm_path, turn);
        if (unlikely(path->path.full) && shm_has_room(path)) {
            path->path.full = false;
            work++;
        }
        for (uint64_t len; (len = atomic_load_explicit(path->next, memory_order_acquire));) {
            if (unlikely(!shm_take(shm, path, len))) {
                shm_reject(shm, path);
                return work + 1;
            }
            deliver(shm->arg, shm->received, len, false);
            if (unlikely(++work >= LINK_BATCH)) { /* the next poll starts after this path */
                list_unlink(&shm->polled);
                list_prepend(node, &shm->polled);
                return work;
            }
        }
    }
    return work;
}

#endif
