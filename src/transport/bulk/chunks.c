#include "transport/bulk/chunks.h"

#include "transport/packet/path_keys.h"

#include <string.h>

/* How long unwanted chunks get to drain before their bulk QP is destroyed. */
#define DRAIN_TIME (100 * MILLISECOND)

/* How long a peer may hold our bounce buffers up. Its parts then resume on a new bulk QP. */
#define BOUNCE_TIME SECOND

void chunk_post(struct bulk_qp_end *end, const struct sge *sges, int count)
{
    struct scheduler *scheduler = end->context->scheduler;
    const struct chunk *chunk = chunk_at(end, end->posted);
    if (chunk->part)
        chunk->part->chunks++;
    if (!chunks_posted(end)) {
        end->moved_at = scheduler->now;
        end->link->granting += !end->sending;
    }
    end->posted++;
    end->bytes += chunk->len;
    end->link->ops->bulk_qp_post(end->link, end->bulk_qp, sges, count);
    scheduler_defer(scheduler); /* for the flush */
}

void chunk_let_go(struct bulk_qp_end *end)
{
    const struct chunk *chunk = chunk_at(end, end->oldest++);
    end->bytes -= chunk->len;
    end->link->granting -= !end->sending && !chunks_posted(end);
    if (chunk->part)
        chunk->part->chunks--;
    if (chunk->bounce < 0)
        return;
    end->link->bounce_in_use[end->sending] &= ~(1ull << chunk->bounce);
    end->bounces--;
    if (!list_empty(&end->context->starved))
        bulk_context_wake_by(end->context, 0);
}

int64_t chunks_drain_deadline(struct bulk_qp_end *end, int64_t now)
{
    int64_t deadline = end->bounces ? end->moved_at + BOUNCE_TIME : NEVER;
    for (uint32_t i = end->oldest; i != end->posted; i++) {
        struct chunk *chunk = chunk_at(end, i);
        if (!chunk->part || chunk->part->state == PART_MOVING)
            continue;
        if (!chunk->unwanted_at)
            chunk->unwanted_at = now;
        deadline = MIN(deadline, chunk->unwanted_at + DRAIN_TIME);
    }
    return deadline;
}

/* Each direction has half of the buffers: a receive may wait on a peer, but a send never does, so
 * two hosts cannot each hold what the other needs. One bulk QP gets half of those. */
static uint32_t bounces_each_way(const struct link *link)
{
    return MIN(link->bounce.len / BULK_QP_BOUNCE_SIZE / 2, 64);
}

/* With a seal, chunks still start on cache lines. */
uint32_t bounce_room(const struct bulk_qp_end *end)
{
    return BULK_QP_BOUNCE_SIZE -
           (end->bulk->path->keys ? ROUND_UP(RECORD_OVERHEAD, CACHE_LINE) : 0);
}

struct sge bounce_sge(const struct bulk_qp_end *end, const struct chunk *chunk)
{
    const struct link *link = end->link;
    size_t index = (size_t)chunk->bounce + (end->sending ? bounces_each_way(link) : 0);
    return (struct sge){(char *)link->bounce.base + index * BULK_QP_BOUNCE_SIZE,
                        chunk->len + (end->bulk->path->keys ? RECORD_OVERHEAD : 0),
                        link->bounce.key};
}

static bool others_wait(const struct bulk_qp_end *end)
{
    list_for_each (node, &end->context->starved) {
        const struct bulk_qp_end *other = container_of(node, struct bulk_qp_end, starved);
        if (other->link == end->link && other->sending == end->sending)
            return true;
    }
    return false;
}

bool bounce_take(struct bulk_qp_end *end, struct chunk *chunk)
{
    uint64_t *in_use = &end->link->bounce_in_use[end->sending];
    uint32_t count = bounces_each_way(end->link);
    if (end->bounces && end->bounces >= count / 2)
        return false;
    if ((uint32_t)__builtin_popcountll(*in_use) == count || others_wait(end)) {
        if (!list_linked(&end->starved))
            list_append(&end->context->starved, &end->starved);
        return false;
    }
    chunk->bounce = (int16_t)__builtin_ctzll(~*in_use);
    *in_use |= 1ull << chunk->bounce;
    end->bounces++;
    path_wake_by(end->bulk->path, end->context->scheduler->now + BOUNCE_TIME);
    return true;
}

/* What a chunk's tag also covers, so that it can land nowhere else. */
struct chunk_place {
    struct frame_header grant;
    uint32_t epoch, number;
};

/* A seal takes the place of the copy, where it can. */
void bounce_fill(struct bulk_qp_end *end, const struct chunk *chunk, struct part *part)
{
    struct path_state *path = end->bulk->path;
    struct chunk_place place = {chunk->grant, end->epoch, end->posted};
    void *bounce = bounce_sge(end, chunk).base;
    size_t offset = chunk->grant.value;
    void *direct =
        path->keys && part ? iov_iter_contiguous(&part->memory, offset, chunk->len) : NULL;
    int error = part && !direct ? iov_iter_read(&part->memory, offset, bounce, chunk->len) : 0;
    path_count(path, VERVE_BYTES_COPIED, chunk->len);
    struct aead_message message = {&place, sizeof(place), direct ? direct : bounce, bounce,
                                   chunk->len};
    if (!error && path->keys)
        error = record_seal(&path->keys->chunks_out, &message);
    if (error)
        path_fail(path, error);
}

bool bounce_empty(struct bulk_qp_end *end, const struct chunk *chunk, struct part *part, size_t len)
{
    struct path_state *path = end->bulk->path;
    struct chunk_place place = {chunk->grant, end->epoch, end->oldest};
    void *bounce = bounce_sge(end, chunk).base;
    size_t offset = part ? chunk->grant.value - part->first : 0;
    void *direct = path->keys && part ? iov_iter_contiguous(&part->memory, offset, len) : NULL;
    struct aead_message message = {&place, sizeof(place), bounce, direct ? direct : bounce, len};
    if (path->keys && record_open(&path->keys->chunks_in, &message) != RECORD_OPENED)
        return false;
    int error = part && !direct ? iov_iter_write(&part->memory, offset, bounce, len) : 0;
    path_count(path, VERVE_BYTES_COPIED, part ? len : 0);
    if (error)
        path_fail(path, error);
    return true;
}
