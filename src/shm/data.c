/* Producing records, and waking their reader. */
#include "shm/shm.h"

#include "base/error.h"
#include "shm/doorbell.h"

#include <errno.h>

static ALWAYS_INLINE void touch(struct shm_link *shm, struct shm_path *path)
{
    if (unlikely(path->touched))
        return;
    path->touched = true;
    path->next_touched = shm->touched;
    shm->touched = path;
}

static ALWAYS_INLINE void clear_header(const struct shm_path *path, uint64_t position)
{
    atomic_store_explicit(record_at(&path->out, position), 0, memory_order_relaxed);
}

void shm_publish(struct link *link, struct path *opened, size_t len)
{
    struct shm_path *path = shm_path_of(opened);
    _Atomic uint64_t *header = record_at(&path->out, path->produced);
    uint64_t next = path->produced += record_span(len);
    if (unlikely(next > path->cleared))
        clear_header(path, path->cleared = next);
    atomic_store_explicit(header, len, memory_order_release);
    while (len < CLEAR_AHEAD && path->cleared < next + CLEAR_AHEAD)
        clear_header(path, path->cleared += CACHE_LINE);
    if (unlikely(next >= path->full_at))
        path->path.full = !shm_has_room(path);
    path->busy = true;
    touch(shm_link_of(link), path);
}

void shm_send(struct link *link, struct path *opened, size_t len)
{
    const uint64_t *built = shm_link_of(link)->building;
    uint64_t *packet = shm_next_packet(opened);
    if (likely(len <= ONE_LINE_PACKET && len % 8 == 0)) {
        for (size_t i = 0; i < len / 8; i++) {
            uint64_t word = built[i];
            OPAQUE(word); /* a wider load would wait for the stores that built it */
            packet[i] = word;
        }
    } else {
        memcpy(packet, built, len);
    }
    shm_publish(link, opened, len);
}

void shm_send_from(struct link *link, struct path *opened, size_t len, const struct sge *payload)
{
    char *packet = shm_next_packet(opened);
    memcpy(packet, shm_link_of(link)->building, len);
    memcpy(packet + len, payload->base, payload->len);
    shm_publish(link, opened, len + payload->len);
    link->completed = ++link->posted;
}

/* After a fence. A sleeper raises its count and then looks, so one of the two sees the other. */
static ALWAYS_INLINE void wake_peer(struct shm_path *path)
{
    uint64_t sleeps = atomic_load_explicit(&path->in.region->sleeps, memory_order_relaxed);
    if (likely(sleeps == path->peer_sleeps))
        return;
    path->peer_sleeps = sleeps;
    doorbell_ring(path->socket);
}

void shm_flush(struct link *link)
{
    struct shm_link *shm = shm_link_of(link);
    if (!shm->touched)
        return;
    shm_fence();
    for (struct shm_path *path = shm->touched; path; path = path->next_touched) {
        wake_peer(path);
        path->touched = false;
        if (unlikely(path->dozing)) /* an answer is likely */
            shm_start_polling(shm, path);
    }
    shm->touched = NULL;
}

NOINLINE void shm_tell_consumed(struct shm_path *path)
{
    atomic_store_explicit(&path->out.region->consumed, path->consumed, memory_order_release);
    path->tell_at = path->consumed + path->in.ring_size / 4;
    shm_fence();
    wake_peer(path);
}

void shm_reject(struct shm_link *shm, struct shm_path *path)
{
    shm_stop_polling(shm, path);
    shm->upcalls.path_failed(path->path.owner,
                             fail(-EPROTO, "the peer has corrupted its shared memory"));
}
