#include "transport/bulk/transfer.h"

#include "memory/device_memory.h"
#include "transport/bulk/bulk_qp.h"
#include "transport/bulk/fragments.h"
#include "transport/rail/rails.h"

#include <limits.h>

/* Fragments that stay in a send queue for so many of these are recalled. They are counted, so that
 * a pause of the loop is only one. */
#define SEND_WAIT  (100 * MILLISECOND)
#define MOST_WAITS 3

struct transfer *transfer_new(struct bulk *bulk, struct frame *rts)
{
    struct transfer *transfer = pool_get(&bulk->context->transfers, sizeof(*transfer));
    if (!transfer)
        return NULL;
    bulk_expect(bulk); /* the congestion window opens slowly enough for this to be in time */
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

int bulk_check_memory(const struct bulk *bulk, bool is_up, const struct iovec *iov, int count)
{
    if (!device_memory_any())
        return 0;
    bool on_device = iov_is_on_device(iov, count);
    for (int i = 0; i < count; i++)
        if (iov[i].iov_len && device_memory_holds(iov[i].iov_base, iov[i].iov_len) != on_device)
            return fail(-EFAULT,
                        "a body lies wholly in device memory or wholly outside it, but "
                        "entry %d differs from the first",
                        i);
    int stray = on_device ? bulk->context->find_unregistered(bulk->context, iov, count) : count;
    if (stray < count)
        return fail(-EFAULT,
                    "entry %d of the body is device memory, but lies in no one range that this "
                    "endpoint gave to verve_register_device",
                    stray);
    if (!on_device || !is_up || bulk->reaches_devices || bulk->context->copier.copy)
        return 0;
    return bulk_explain_unreachable(bulk);
}

int bulk_explain_unreachable(const struct bulk *bulk)
{
    const char *cause = bulk->kind != BULK_QPS_NONE ? "is sealed, which takes the CPU"
                        : bulk->path->transport == VERVE_TRANSPORT_UD
                            ? "is on ud, and one end does not also allow rc"
                        : bulk->path->local ? "is on shared memory"
                                            : "has no queue pair for bodies";
    return fail(-EOPNOTSUPP,
                "the body is in device memory, but the session with %s %s; change `transports` or "
                "`encrypt`, or use verve_set_copier",
                bulk->path->name, cause);
}

static void find_copier(struct part *part)
{
    if (part->id & PART_BODY && iov_is_on_device(part->memory.iov, part->memory.count))
        part->memory.copier = &part->transfer->bulk->context->copier;
}

/* The rails whose NICs are nearest to the part's memory, if those outside `favoured` were a step
 * further off. */
static uint16_t nearest_rails(const struct part *part, unsigned favoured)
{
    const struct path_state *path = part_path(part);
    const void *start = iov_start(part->memory.iov, part->memory.count);
    unsigned nearest = 0;
    unsigned least = UINT_MAX;
    for (unsigned rail = 0; rail < rail_count(path) && rail_count(path) > 1; rail++) {
        struct link *link = rail_bulk_link(path, rail);
        if (!link)
            continue;
        unsigned distance = link->ops->distance(link, start) + !(favoured >> rail & 1);
        nearest = (distance < least ? 0 : nearest) | (unsigned)(distance <= least) << rail;
        least = MIN(least, distance);
    }
    return (uint16_t)nearest;
}

/* Any rail may be granted, and a chunk that its NIC cannot gather must fit a bounce buffer. */
static uint32_t largest_chunk(const struct part *part)
{
    size_t direct = BULK_QP_CHUNK_MAX;
    bool any = false;
    for (unsigned rail = 0; rail < rail_count(part_path(part)); rail++) {
        struct link *link = rail_bulk_link(part_path(part), rail);
        size_t limit = link ? iov_iter_gather_limit(&part->memory, link) : 0;
        if (!link || (!limit && part_is_direct(part)))
            continue;
        direct = MIN(direct, limit);
        any = true;
    }
    if (part_is_direct(part))
        return (uint32_t)(any ? direct : iov_shortest(part->memory.iov, part->memory.count));
    return any && direct >= BULK_QP_THRESHOLD ? (uint32_t)direct : BULK_QP_BOUNCE_SIZE;
}

/* Fills in entry `i` of the sizes, for a part that does not fit in the RTS. */
static void plan_sending(struct part *part, struct message_sizes *sizes, int i)
{
    find_copier(part);
    if (iov_iter_is_out_of_reach(&part->memory))
        part->flags = PART_DIRECT;
    if (part->id == PART_BODY || bulk_qps_suit(part))
        part->flags |= PART_SCHEDULED;
    sizes->flags[i] = part->flags;
    if (part->transfer->bulk->kind == BULK_QPS_NONE || !(part->flags & PART_SCHEDULED) ||
        (part->size <= BULK_QP_THRESHOLD && !part->memory.copier))
        return;
    sizes->chunk[i] = largest_chunk(part);
    sizes->nearest[i] = nearest_rails(part, UINT_MAX);
}

bool transfer_send(struct transfer *transfer, enum part_id first, part_callback *on_complete)
{
    struct bulk *bulk = transfer->bulk;
    struct part *parts = &transfer->parts[first];
    struct message_sizes sizes = {.chunk = {BULK_QP_BOUNCE_SIZE, BULK_QP_BOUNCE_SIZE}};
    for (int i = PART_DATA; i <= PART_BODY; i++) {
        set_size(&parts[i], iov_total(parts[i].memory.iov, parts[i].memory.count));
        sizes.size[i] = parts[i].size;
    }
    size_t head = sizeof(sizes) + (transfer->trace ? sizeof(*transfer->trace) : 0);
    bool fits = head + parts->size <= bulk->path->max_payload;
    size_t inline_len = fits ? parts->size : 0;
    for (int i = fits; i <= PART_BODY; i++)
        if (parts[i].size)
            plan_sending(&parts[i], &sizes, i);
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
        if (!parts[i].all_sent && !(parts[i].flags & PART_SCHEDULED))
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
        part->flags = sizes->flags[i] | (part->id == PART_BODY ? PART_SCHEDULED : 0);
        part->near_sender = sizes->nearest[i];
        part->chunk = MAX(part->flags & PART_DIRECT ? 1 : BULK_QP_THRESHOLD,
                          MIN(sizes->chunk[i], BULK_QP_CHUNK_MAX));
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
    part->few_seen = part->granted = part->moved = 0;
    part_set_range(part, first, len);
    return iov_iter_copy(&part->memory, place, count);
}

void part_receive(struct part *part, part_callback *on_complete)
{
    part->on_complete = on_complete;
    part->state = PART_MOVING;
    find_copier(part);
    /* The receiver decides for a request's body, which it may take in ranges. */
    if (part->transfer->bulk->kind != BULK_QPS_NONE &&
        (part_is_direct(part) ||
         (part->id == PART_BODY ? bulk_qps_suit(part) : part->flags & PART_SCHEDULED))) {
        part->nearest = nearest_rails(part, part->near_sender);
        bulk_qps_pull(part);
    } else {
        fragments_pull(part);
    }
}

void part_stop(struct part *part)
{
    if (part->state == PART_MOVING)
        part->state = PART_IDLE;
    list_remove(&part->link);
    fragments_forget(part);
    for (struct hole *hole; (hole = part->holes); free(hole))
        part->holes = hole->next;
}

static bool has_chunks(const struct transfer *transfer)
{
    const struct part *parts = transfer->parts;
    return parts[0].chunks | parts[1].chunks | parts[2].chunks | parts[3].chunks;
}

void transfer_settle(struct transfer *transfer, void (*settled)(struct transfer *transfer))
{
    struct bulk *bulk = transfer->bulk;
    for (size_t id = 0; id < COUNT_OF(transfer->parts); id++)
        part_stop(&transfer->parts[id]);
    if (has_chunks(transfer))
        path_wake_by(bulk->path, 0);
    transfer->settled = settled;
    transfer->waited_at = bulk->path->scheduler->now;
    list_append(&bulk->context->settling, &transfer->settling);
    scheduler_defer(bulk->path->scheduler);
    bulk->path->scheduler->work++; /* it may be too late for this poll, so no sleep must follow */
}

static bool nic_has_let_go(const struct transfer *transfer)
{
    return !has_chunks(transfer) && !transfer_is_being_sent(transfer);
}

static void recall_if_stuck(struct transfer *transfer, int64_t now)
{
    if (now - transfer->waited_at < SEND_WAIT || !transfer_is_being_sent(transfer))
        return;
    transfer->waited_at = now;
    if (++transfer->waits % MOST_WAITS == 0 && transfer->link->ops->recall)
        transfer->link->ops->recall(transfer->link);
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
            recall_if_stuck(transfer, scheduler->now);
            list_append(&context->settling, &transfer->settling);
            scheduler_defer(scheduler);
        }
    }
}
