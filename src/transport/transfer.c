#include "transport/transfer.h"

#include "transport/bulk_qp.h"
#include "transport/call.h"
#include "transport/fragments.h"
#include "transport/reassembly.h"
#include "transport/request.h"

struct transfer *transfer_new(struct session *session, struct item *head)
{
    struct transfer *transfer = calloc(1, sizeof(*transfer));
    if (!transfer)
        return NULL;
    transfer->session = session;
    transfer->head = head;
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
    for (size_t id = 0; id < COUNT_OF(transfer->parts); id++) {
        spans_destroy(&transfer->parts[id].memory);
        free(transfer->parts[id].seen);
    }
    buffer_put(&transfer->session->engine->buffers, &transfer->head_payload);
    buffer_put(&transfer->session->engine->buffers, &transfer->reply);
    free(transfer);
}

static void set_size(struct part *part, size_t size)
{
    uint32_t step = part->transfer->session->max_payload;
    part->size = (uint32_t)size;
    part->fragments = (part->size + step - 1) / step;
}

static bool goes_by_bulk_qp(const struct part *part)
{
    return part->transfer->session->reliable && part->size > BULK_QP_THRESHOLD;
}

static uint32_t largest_chunk(struct part *part)
{
    if (!goes_by_bulk_qp(part))
        return 0;
    size_t direct = spans_gather_limit(&part->memory, part->transfer->session->link);
    return direct >= BULK_QP_THRESHOLD ? (uint32_t)direct : BULK_QP_BOUNCE_SIZE;
}

bool transfer_send(struct transfer *transfer, enum part_id first)
{
    struct session *session = transfer->session;
    struct part *parts = &transfer->parts[first];
    struct message_sizes sizes;
    for (int i = PART_DATA; i <= PART_BODY; i++) {
        set_size(&parts[i], iov_total(parts[i].memory.iov, parts[i].memory.count));
        sizes.size[i] = parts[i].size;
        sizes.chunk[i] = largest_chunk(&parts[i]);
    }
    bool fits = sizeof(sizes) + parts->size <= session->max_payload;
    size_t inline_len = fits ? parts->size : 0;
    if (!buffer_get(&session->engine->buffers, &transfer->head_payload, sizeof(sizes) + inline_len))
        return false;

    char *payload = transfer->head_payload.data;
    memcpy(payload, &sizes, sizeof(sizes));
    spans_read(&parts->memory, 0, payload + sizeof(sizes), inline_len);
    transfer->head->payload = payload;
    transfer->head->frame.len = (uint16_t)transfer->head_payload.len;
    transfer->head->frame.type = first == PART_DATA ? FRAME_REQUEST_HEAD : FRAME_REPLY_HEAD;

    for (int i = PART_DATA; i <= PART_BODY; i++) {
        parts[i].all_sent = i == PART_DATA ? fits : !parts[i].size;
        parts[i].state = parts[i].all_sent ? PART_DONE : PART_MOVING;
        if (!parts[i].all_sent && !goes_by_bulk_qp(&parts[i]))
            fragments_start_sending(&parts[i]);
    }
    return true;
}

const struct message_sizes *transfer_read_head(const struct frame *frame, const void **data)
{
    const struct message_sizes *sizes = (const struct message_sizes *)(frame + 1);
    if (frame->len < sizeof(*sizes))
        return NULL;
    size_t inline_len = frame->len - sizeof(*sizes);
    *data = inline_len == sizes->size[PART_DATA] ? sizes + 1 : NULL;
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

void part_receive(struct part *part)
{
    part->state = PART_MOVING;
    if (goes_by_bulk_qp(part))
        bulk_qps_pull(part);
    else
        fragments_pull(part, false);
}

void part_received(struct part *part)
{
    part->state = PART_DONE;
    if (part->id & PART_OF_REPLY)
        call_check_reply(part->transfer);
    else if (part->id == PART_BODY)
        request_end_body(part->transfer, 0);
    else
        reassembly_complete(part->transfer);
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
    struct engine *engine = transfer->session->engine;
    for (size_t id = 0; id < COUNT_OF(transfer->parts); id++)
        part_stop(&transfer->parts[id]);
    if (transfer->chunks)
        bulk_qps_review(transfer->session);
    transfer->settled = settled;
    list_append(&engine->settling, &transfer->settling);
    engine_want_chores(engine);
}

static bool nic_has_let_go(const struct transfer *transfer)
{
    return !transfer->chunks && (!transfer->link || transfer->link->completed >= transfer->fence);
}

void transfers_settle(struct engine *engine)
{
    struct list turn;
    list_init(&turn);
    list_splice(&turn, &engine->settling);
    while (!list_empty(&turn)) {
        struct transfer *transfer = container_of(turn.next, struct transfer, settling);
        list_remove(&transfer->settling);
        if (nic_has_let_go(transfer)) {
            engine->work++;
            transfer->settled(transfer);
        } else {
            list_append(&engine->settling, &transfer->settling);
            engine_want_chores(engine);
        }
    }
}

struct part *part_of_frame(struct session *session, const struct frame *frame)
{
    const struct slot *slot = &session->slots[frame->slot];
    if (frame->sequence != slot->sequence || !slot->owner || slot->owner == SLOT_ABANDONED)
        return NULL;
    struct transfer *transfer = session->client ? call_state(slot->owner)->transfer
                                                : ((struct verve_request *)slot->owner)->transfer;
    return transfer ? &transfer->parts[frame->part % COUNT_OF(transfer->parts)] : NULL;
}
