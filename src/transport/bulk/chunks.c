#include "transport/bulk/bulk_qp.h"

#include "base/error.h"
#include "transport/bulk/fragments.h"
#include "transport/packet/path_keys.h"

#include <errno.h>

/* How long unwanted chunks get to drain before their bulk QP is destroyed. */
#define DRAIN_TIME (100 * MILLISECOND)

/* How long a sender may leave our bounce buffers empty. Its parts then resume on a new bulk QP. */
#define BOUNCE_TIME SECOND

static struct path_state *path_of(const struct bulk_qp_end *end)
{
    return end->bulk_qps->bulk->path;
}

/* Each direction has half of the buffers: a receive may wait on a peer, but a send never does, so
 * two hosts cannot each hold what the other needs. One bulk QP gets half of those. */
static uint32_t bounces_each_way(const struct link *link)
{
    return MIN(link->bounce.len / BULK_QP_BOUNCE_SIZE / 2, 64);
}

/* Bytes of a part that fit in a bounce buffer. With a seal, chunks still start on cache lines. */
static uint32_t bounce_room(const struct bulk_qp_end *end)
{
    return BULK_QP_BOUNCE_SIZE - (path_of(end)->keys ? ROUND_UP(RECORD_OVERHEAD, CACHE_LINE) : 0);
}

static struct sge bounce_sge(const struct bulk_qp_end *end, const struct chunk *chunk)
{
    const struct link *link = end->bulk_qps->link;
    size_t index = (size_t)chunk->bounce + (end->sending ? bounces_each_way(link) : 0);
    return (struct sge){(char *)link->bounce.base + index * BULK_QP_BOUNCE_SIZE,
                        chunk->len + (path_of(end)->keys ? RECORD_OVERHEAD : 0), link->bounce.key};
}

/* What a chunk's tag also covers, so that it can land nowhere else. */
struct chunk_place {
    struct frame_header grant;
    uint64_t epoch;
};

/* `part` is NULL for an empty chunk. A seal takes the place of the copy, where it can. */
static int fill_bounce(struct bulk_qp_end *end, const struct chunk *chunk, struct part *part)
{
    struct path_keys *keys = path_of(end)->keys;
    struct chunk_place place = {chunk->grant, end->epoch};
    void *bounce = bounce_sge(end, chunk).base;
    size_t offset = chunk->grant.value;
    void *direct = keys && part ? iov_iter_contiguous(&part->memory, offset, chunk->len) : NULL;
    if (part && !direct)
        iov_iter_read(&part->memory, offset, bounce, chunk->len);
    path_count(path_of(end), VERVE_BYTES_COPIED, chunk->len);
    struct aead_message message = {&place, sizeof(place), direct ? direct : bounce, bounce,
                                   chunk->len};
    return keys ? record_seal(&keys->chunks_out, &message) : 0;
}

/* The reverse, of `len` bytes. `part` is NULL if they are unwanted. False if they are forged. */
static bool empty_bounce(struct bulk_qp_end *end, const struct chunk *chunk, struct part *part,
                         size_t len)
{
    struct path_keys *keys = path_of(end)->keys;
    struct chunk_place place = {chunk->grant, end->epoch};
    void *bounce = bounce_sge(end, chunk).base;
    void *direct = keys && part ? iov_iter_contiguous(&part->memory, part->received, len) : NULL;
    struct aead_message message = {&place, sizeof(place), bounce, direct ? direct : bounce, len};
    if (keys && record_open(&keys->chunks_in, &message) > RECORD_OPENED_AFTER_GAP)
        return false;
    if (part && !direct)
        iov_iter_write(&part->memory, part->received, bounce, len);
    path_count(path_of(end), VERVE_BYTES_COPIED, part ? len : 0);
    return true;
}

static bool take_bounce(struct bulk_qp_end *end, struct chunk *chunk)
{
    struct bulk_context *context = end->bulk_qps->bulk->context;
    uint64_t *in_use = &context->bounce_in_use[end->sending];
    uint32_t count = bounces_each_way(end->bulk_qps->link);
    if (end->bounces && end->bounces >= count / 2)
        return false;
    if ((uint32_t)__builtin_popcountll(*in_use) == count) {
        if (end->sending && !list_linked(&end->starved))
            list_append(&context->starved, &end->starved);
        return false;
    }
    chunk->bounce = __builtin_ctzll(~*in_use);
    *in_use |= 1ull << chunk->bounce;
    end->bounces++;
    return true;
}

static void let_go(struct bulk_qp_end *end, struct chunk *chunk)
{
    struct bulk_context *context = end->bulk_qps->bulk->context;
    if (chunk->part)
        chunk->part->transfer->chunks--;
    if (chunk->bounce < 0)
        return;
    context->bounce_in_use[end->sending] &= ~(1ull << chunk->bounce);
    end->bounces--;
    if (!list_empty(&context->starved))
        scheduler_defer(path_of(end)->scheduler);
}

void bulk_qps_feed_starved(struct bulk_context *context)
{
    struct list due;
    list_init(&due);
    list_splice(&due, &context->starved);
    while (!list_empty(&due)) {
        struct bulk_qp_end *end = container_of(due.next, struct bulk_qp_end, starved);
        list_remove(&end->starved);
        chunks_post(end);
    }
}

static void post(struct bulk_qp_end *end, struct chunk *chunk, const struct sge *sges, int count)
{
    struct link *link = end->bulk_qps->link;
    if (chunk->part)
        chunk->part->transfer->chunks++;
    if (chunk->bounce >= 0 && !end->sending)
        path_wake_by(path_of(end), path_of(end)->scheduler->now + BOUNCE_TIME);
    end->posted++;
    link->ops->bulk_qp_post(link, end->bulk_qp, sges, count);
    scheduler_defer(path_of(end)->scheduler); /* for the flush */
}

/* Other peers have all the bounce buffers, and may have paused. Returns whether it did so. */
static bool pull_fragments_instead(const struct bulk_qp_end *end, struct part *part)
{
    if (end->bounces || part->granted != part->received)
        return false;
    list_remove(&part->link);
    fragments_pull(part, true);
    return true;
}

static bool grant_next(struct bulk_qp_end *end, struct part *part)
{
    struct link *link = end->bulk_qps->link;
    struct chunk *chunk = &end->ring[end->end % CHUNK_RING];
    struct sge sges[BULK_QP_SGES];
    int count = (int)link->bulk_qp_sges;
    uint32_t wanted = MIN(part->len - part->granted, part->chunk);
    size_t direct = iov_iter_gather(&part->memory, link, part->granted, wanted, sges, &count);

    *chunk = (struct chunk){part_frame(part, FRAME_GRANT), part, (uint32_t)direct, -1, 0};
    if (direct < MIN(wanted, BULK_QP_THRESHOLD)) {
        chunk->len = MIN(wanted, bounce_room(end));
        if (!take_bounce(end, chunk))
            return pull_fragments_instead(end, part);
        sges[0] = bounce_sge(end, chunk);
        count = 1;
    }
    chunk->grant.value = part->first + part->granted;
    chunk->grant.len = sizeof(struct grant);
    part->granted += chunk->len;
    end->end++;
    post(end, chunk, sges, count);
    control_frame_send(path_of(end), chunk->grant, &(struct grant){chunk->len, end->epoch});

    list_remove(&part->link);
    if (part->granted < part->len)
        list_append(&end->bulk_qps->wanting, &part->link);
    return true;
}

static bool send_from_bounce(struct bulk_qp_end *end, struct chunk *chunk, struct part *part)
{
    struct path_state *path = path_of(end);
    if (chunk->len > bounce_room(end)) {
        path_fail(path, fail(-EFAULT,
                             "memory on its way to %s was unregistered, or the peer asked "
                             "for a larger chunk than it was offered",
                             path->name));
        return false;
    }
    if (!take_bounce(end, chunk))
        return false;
    int error = fill_bounce(end, chunk, part);
    if (error) {
        let_go(end, chunk);
        path_fail(path, error);
        return false;
    }
    struct sge sge = bounce_sge(end, chunk);
    post(end, chunk, &sge, 1);
    return true;
}

/* A grant for a call that is over gets an empty chunk, which keeps the bulk QP in step. */
static bool send_granted(struct bulk_qp_end *end)
{
    struct bulk *bulk = end->bulk_qps->bulk;
    struct chunk *chunk = &end->ring[end->posted % CHUNK_RING];
    struct part *part = bulk->context->find_part(bulk, &chunk->grant);
    struct sge sges[BULK_QP_SGES];
    size_t offset = chunk->grant.value;
    if (!part || part->state != PART_MOVING || !chunk->len || offset + chunk->len > part->size) {
        chunk->len = 0;
        if (bulk->path->keys)
            return send_from_bounce(end, chunk, NULL);
        post(end, chunk, sges, 0);
        return true;
    }
    int count = (int)bulk->path->link->bulk_qp_sges;
    if (iov_iter_gather(&part->memory, bulk->path->link, offset, chunk->len, sges, &count) ==
        chunk->len) {
        chunk->part = part;
        post(end, chunk, sges, count);
    } else if (!send_from_bounce(end, chunk, part)) {
        return false;
    }
    part->transfer->progressed = true;
    part->all_sent |= offset + chunk->len == part->size;
    return true;
}

void chunks_post(struct bulk_qp_end *end)
{
    struct list *wanting = &end->bulk_qps->wanting;
    if (end->state != BULK_QP_READY || end->closing)
        return;
    for (bool went = true; went && end->posted - end->oldest < BULK_QP_DEPTH;) {
        if (end->sending)
            went = end->posted != end->end && send_granted(end);
        else
            went = !list_empty(wanting) &&
                   grant_next(end, container_of(wanting->next, struct part, link));
    }
}

bool chunks_on_grant(struct bulk_qp_end *end, const struct frame_header *frame)
{
    const struct grant *grant = (const struct grant *)(frame + 1);
    if (frame->len != sizeof(*grant) || !part_is_outgoing(end->bulk_qps->bulk, frame->part))
        return false;
    if (end->state != BULK_QP_READY || grant->epoch != end->epoch)
        return true;
    if (grant->len > BULK_QP_CHUNK_MAX || end->end - end->oldest == CHUNK_RING)
        return false;
    end->ring[end->end++ % CHUNK_RING] = (struct chunk){*frame, NULL, grant->len, -1, 0};
    chunks_post(end);
    return true;
}

/* Returns false if the chunk is forged. */
static bool take_in(struct bulk_qp_end *end, const struct chunk *chunk, size_t len)
{
    struct part *part = chunk->part;
    size_t overhead = path_of(end)->keys ? RECORD_OVERHEAD : 0;
    bool is_moving = part->state == PART_MOVING;
    bool fits = is_moving && len == chunk->len + overhead &&
                chunk->grant.value == part->first + part->received;
    if (len < overhead ||
        (chunk->bounce >= 0 && !empty_bounce(end, chunk, fits ? part : NULL, len - overhead))) {
        path_count_drop(path_of(end), VERVE_DROPS_FORGED);
        return false;
    }
    if (fits) {
        part->received += chunk->len;
        part->transfer->progressed = true;
        end->bulk_qps->failures = 0;
    } else if (is_moving) {
        list_remove(&part->link); /* the sender has given the call up, and will say so */
    }
    return true;
}

bool chunks_on_done(struct bulk_qp_end *end, size_t len)
{
    struct chunk chunk = end->ring[end->oldest % CHUNK_RING];
    if (!end->sending && !take_in(end, &chunk, len))
        return false;
    end->oldest++;
    bool was_last = !end->sending && chunk.part->state == PART_MOVING &&
                    chunk.part->received == chunk.part->len;
    path_count(path_of(end), end->sending ? VERVE_BYTES_SENT : VERVE_BYTES_RECEIVED,
               end->sending ? chunk.len : len);
    let_go(end, &chunk);
    /* Senders that are waiting for a bounce buffer get this one first. */
    if (!list_empty(&end->bulk_qps->bulk->context->starved))
        bulk_qps_feed_starved(end->bulk_qps->bulk->context);
    chunks_post(end);
    if (was_last)
        part_complete(chunk.part);
    return true;
}

void chunks_recall(struct bulk_qp_end *end)
{
    for (; end->oldest != end->posted; end->oldest++) {
        struct chunk *chunk = &end->ring[end->oldest % CHUNK_RING];
        struct part *part = chunk->part;
        let_go(end, chunk);
        if (end->sending || part->state != PART_MOVING)
            continue;
        part->granted = part->received;
        if (!list_linked(&part->link))
            list_append(&end->bulk_qps->wanting, &part->link);
    }
    end->end = end->posted;
    end->idle_since = 0;
    list_remove(&end->starved);
}

int64_t chunks_drain_deadline(struct bulk_qp_end *end, int64_t now)
{
    int64_t deadline = NEVER;
    if (end->bounces && !end->sending) {
        if (!end->idle_since || end->idle_oldest != end->oldest)
            end->idle_since = now;
        end->idle_oldest = end->oldest;
        deadline = end->idle_since + BOUNCE_TIME;
    }
    for (uint32_t i = end->oldest; i != end->posted; i++) {
        struct chunk *chunk = &end->ring[i % CHUNK_RING];
        if (!chunk->part || chunk->part->state == PART_MOVING)
            continue;
        if (!chunk->unwanted_at)
            chunk->unwanted_at = now;
        deadline = MIN(deadline, chunk->unwanted_at + DRAIN_TIME);
    }
    return deadline;
}
