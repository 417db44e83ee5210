#include "transport/bulk/transfer.h"

#include "transport/bulk/bulk_qp.h"
#include "transport/bulk/fragments.h"

struct transfer *transfer_new(struct bulk *bulk, struct frame *rts)
{
    struct transfer *transfer = pool_get(&bulk->context->transfers, sizeof(*transfer));
    if (!transfer)
        return NULL;
    /* The congestion window opens slowly enough for this to be in time. Half is for
     * acknowledgements. */
    path_expect(bulk->path, 2 * bulk->path->window);
    *transfer = (struct transfer){.bulk = bulk, .rts = rts};
    list_init(&transfer->room);
    list_init(&transfer->settling);
    for (size_t id = 0; id < COUNT_OF(transfer->parts); id++) {
        struct part *part = &transfer->parts[id];
        part->transfer = transfer;
        part->id = (uint8_t)id;
        list_init(&part->link);
        list_init(&part->lost);
    }
    return transfer;
}

void transfer_free(struct transfer *transfer)
{
    if (!transfer)
        return;
    struct bulk_context *context = transfer->bulk->context;
    for (size_t id = 0; id < COUNT_OF(transfer->parts); id++) {
        struct part *part = &transfer->parts[id];
        iov_iter_destroy(&part->memory);
        if (part->seen != &part->few_seen)
            free(part->seen);
    }
    buffer_put(&context->buffers, &transfer->rts_payload);
    buffer_put(&context->buffers, &transfer->reply);
    pool_put(&context->transfers, transfer);
}

static void set_size(struct part *part, size_t size)
{
    part->size = (uint32_t)size;
    part_set_range(part, 0, part->size);
}

static bool goes_by_bulk_qp(const struct part *part)
{
    return part_path(part)->link->ops->bulk_qp_open && part->len > BULK_QP_THRESHOLD;
}

static uint32_t largest_chunk(struct part *part)
{
    if (!goes_by_bulk_qp(part))
        return 0;
    size_t direct = iov_iter_gather_limit(&part->memory, part_path(part)->link);
    return direct >= BULK_QP_THRESHOLD ? (uint32_t)direct : BULK_QP_BOUNCE_SIZE;
}

bool transfer_send(struct transfer *transfer, enum part_id first, part_callback *on_complete)
{
    struct bulk *bulk = transfer->bulk;
    struct part *parts = &transfer->parts[first];
    struct message_sizes sizes;
    for (int i = PART_DATA; i <= PART_BODY; i++) {
        set_size(&parts[i], iov_total(parts[i].memory.iov, parts[i].memory.count));
        sizes.size[i] = parts[i].size;
        sizes.chunk[i] = largest_chunk(&parts[i]);
    }
    size_t head = sizeof(sizes) + (transfer->trace ? sizeof(*transfer->trace) : 0);
    bool fits = head + parts->size <= bulk->path->max_payload;
    size_t inline_len = fits ? parts->size : 0;
    if (!buffer_get(&bulk->context->buffers, &transfer->rts_payload, head + inline_len))
        return false;

    char *payload = transfer->rts_payload.data;
    memcpy(payload, &sizes, sizeof(sizes));
    if (transfer->trace)
        memcpy(payload + sizeof(sizes), transfer->trace, sizeof(*transfer->trace));
    iov_iter_read(&parts->memory, 0, payload + head, inline_len);
    transfer->rts->header.part = transfer->trace ? RTS_TRACED : 0;
    transfer->rts->payload = payload;
    transfer->rts->header.len = (uint16_t)transfer->rts_payload.len;
    transfer->rts->header.type = first == PART_DATA ? FRAME_REQUEST_RTS : FRAME_REPLY_RTS;

    for (int i = PART_DATA; i <= PART_BODY; i++) {
        parts[i].on_complete = on_complete;
        parts[i].all_sent = i == PART_DATA ? fits : !parts[i].size;
        parts[i].state = parts[i].all_sent ? PART_DONE : PART_MOVING;
        if (!parts[i].all_sent && !goes_by_bulk_qp(&parts[i]))
            fragments_start_sending(&parts[i]);
    }
    return true;
}

const struct message_sizes *transfer_read_rts(const struct frame_header *frame, const void **data)
{
    const struct message_sizes *sizes = (const struct message_sizes *)(frame + 1);
    size_t head = sizeof(*sizes) + (frame->part == RTS_TRACED ? sizeof(struct trace_context) : 0);
    if (frame->len < head)
        return NULL;
    size_t inline_len = frame->len - head;
    *data = inline_len == sizes->size[PART_DATA] ? (const char *)sizes + head : NULL;
    return *data || !inline_len ? sizes : NULL;
}

void transfer_expect(struct transfer *transfer, enum part_id first,
                     const struct message_sizes *sizes)
{
    for (int i = PART_DATA; i <= PART_BODY; i++) {
        struct part *part = &transfer->parts[first + i];
        set_size(part, sizes->size[i]);
        part->chunk = MAX(BULK_QP_THRESHOLD, MIN(sizes->chunk[i], BULK_QP_CHUNK_MAX));
    }
}

bool part_choose_range(struct part *part, uint32_t first, uint32_t len, const struct iovec *place,
                       int count)
{
    if (part->seen != &part->few_seen)
        free(part->seen);
    iov_iter_destroy(&part->memory);
    part->memory = (struct iov_iter){0};
    part->seen = NULL;
    part->few_seen = part->granted = part->received = 0;
    part_set_range(part, first, len);
    return iov_iter_copy(&part->memory, place, count);
}

void part_receive(struct part *part, part_callback *on_complete)
{
    part->on_complete = on_complete;
    part->state = PART_MOVING;
    if (goes_by_bulk_qp(part))
        bulk_qps_pull(part);
    else
        fragments_pull(part, false);
}

void part_stop(struct part *part)
{
    if (part->state == PART_MOVING)
        part->state = PART_IDLE;
    list_remove(&part->link);
    fragments_forget(part);
}

void transfer_settle(struct transfer *transfer, void (*settled)(struct transfer *transfer))
{
    struct bulk *bulk = transfer->bulk;
    for (size_t id = 0; id < COUNT_OF(transfer->parts); id++)
        part_stop(&transfer->parts[id]);
    if (transfer->chunks)
        bulk_qps_review(bulk);
    transfer->settled = settled;
    list_append(&bulk->context->settling, &transfer->settling);
    scheduler_defer(bulk->path->scheduler);
    bulk->path->scheduler->work++; /* it may be too late for this poll, so no sleep must follow */
}

static bool nic_has_let_go(const struct transfer *transfer)
{
    return !transfer->chunks && (!transfer->link || transfer->link->completed >= transfer->fence);
}

void transfers_settle(struct bulk_context *context, struct scheduler *scheduler)
{
    struct list due;
    list_init(&due);
    list_splice(&due, &context->settling);
    while (!list_empty(&due)) {
        struct transfer *transfer = container_of(due.next, struct transfer, settling);
        list_remove(&transfer->settling);
        if (nic_has_let_go(transfer)) {
            scheduler->work++;
            transfer->settled(transfer);
        } else {
            list_append(&context->settling, &transfer->settling);
            scheduler_defer(scheduler);
        }
    }
}
