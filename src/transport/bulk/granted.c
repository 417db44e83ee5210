#include "transport/bulk/granted.h"

#include "base/error.h"
#include "transport/bulk/chunks.h"
#include "transport/rail/probes.h"

#include <errno.h>

static bool send_from_bounce(struct bulk_qp_end *end, struct chunk *chunk, struct part *part)
{
    if (part && part_is_direct(part)) {
        bulk_qp_lacks_key(end, part);
        return false;
    }
    if (chunk->len > bounce_room(end)) { /* this NIC has lost its key since the RTS */
        bulk_qp_retire(end, RETIRE_FAILED);
        return false;
    }
    if (!bounce_take(end, chunk))
        return false;
    bounce_fill(end, chunk, part);
    struct sge sge = bounce_sge(end, chunk);
    chunk_post(end, &sge, !path_has_failed(end->bulk->path));
    return true;
}

/* A grant for a call that is over gets an empty chunk, which keeps the bulk QP in step. */
static bool send_next(struct bulk_qp_end *end, struct chunk *chunk)
{
    struct bulk *bulk = end->bulk;
    struct part *part = bulk->context->find_part(bulk, &chunk->grant);
    struct sge sges[BULK_QP_SGES];
    size_t offset = chunk->grant.value;
    if (!part || part->state != PART_MOVING || !chunk->len || offset + chunk->len > part->size) {
        bool is_sealed = bulk->path->keys && chunk->len;
        uint32_t granted = chunk->len;
        chunk->len = 0;
        if (!is_sealed)
            chunk_post(end, sges, 0);
        else if (!send_from_bounce(end, chunk, NULL))
            chunk->len = granted;
        return !chunk->len;
    }
    int count = (int)end->link->bulk_qp_sges;
    if (iov_iter_gather(&part->memory, end->link, offset, chunk->len, sges, &count) == chunk->len) {
        chunk->part = part;
        chunk_post(end, sges, count);
    } else if (!send_from_bounce(end, chunk, part)) {
        return false;
    }
    part->transfer->progressed = true;
    part->moved += MIN(chunk->len, part->size - part->moved);
    part->all_sent |= part->moved == part->size;
    return true;
}

void granted_send(struct bulk_qp_end *end)
{
    while (end->bulk && chunks_posted(end) < BULK_QP_DEPTH) {
        struct chunk *chunk = chunk_at(end, end->posted);
        if (!chunk->is_granted || !send_next(end, chunk))
            return;
        chunk->is_granted = false;
    }
}

/* Grants may come twice, and out of order. */
bool granted_on_frame(struct bulk *bulk, const struct frame_header *frame)
{
    const struct grant *grant = (const struct grant *)(frame + 1);
    if (frame->len != sizeof(*grant) || !part_is_outgoing(bulk, frame->part) ||
        frame->code >= rail_count(bulk->path))
        return false;
    struct bulk_qp_end *end = bulk->bulk_qps ? bulk->bulk_qps->rails[frame->code].ends[true] : NULL;
    if (!end || end->state != BULK_QP_READY || grant->epoch != end->epoch ||
        serial_diff(grant->number, end->posted) < 0)
        return true;
    if (grant->len > BULK_QP_CHUNK_MAX || grant->number - end->oldest >= CHUNK_RING)
        return false;
    *chunk_at(end, grant->number) =
        (struct chunk){.grant = *frame, .len = grant->len, .bounce = -1, .is_granted = true};
    granted_send(end);
    return true;
}

void granted_on_sent(struct bulk_qp_end *end)
{
    path_count(end->bulk->path, VERVE_BYTES_SENT, chunk_at(end, end->oldest)->len);
    chunk_let_go(end);
    granted_send(end);
}
