#include "transport/bulk/fragments.h"

#include "base/error.h"
#include "transport/packet/send.h"

#include <errno.h>

/* Bytes of a request's data that go before the server has found room: a round trip's worth. */
#define UNSCHEDULED_BYTES (64 << 10)

#define PART_BURST  16  /* packets from one part before the connection's next has a turn */
#define COPY_BELOW  512 /* bytes; under this, copying is cheaper than a second DMA read */
#define IDLE_PERIOD (10 * MILLISECOND)

/* A reply's room is the caller's, so all of it may go. */
static uint32_t unscheduled_fragments(const struct part *part)
{
    uint32_t step = part_path(part)->max_payload;
    if (part->flags & PART_SCHEDULED)
        return 0;
    return part->id & PART_OF_REPLY ? part->fragments
                                    : MIN(part->fragments, UNSCHEDULED_BYTES / step + 1);
}

static bool has_sendable(const struct part *part)
{
    return part->next < part->limit || !list_empty(&part->lost);
}

static void schedule(struct part *part)
{
    struct bulk *bulk = part->transfer->bulk;
    if (list_linked(&part->link) || !has_sendable(part))
        return;
    list_append(&bulk->streams, &part->link);
    path_schedule(bulk->path);
}

void fragments_start_sending(struct part *part)
{
    struct path_state *path = part_path(part);
    if (path->scheduler->now - path->last_sent_at > IDLE_PERIOD + 16 * path->rtt)
        congestion_restart(&path->congestion);
    if (part->id & PART_OF_REPLY && !part->transfer->bulk->peer_expects_replies)
        return;
    part->limit = unscheduled_fragments(part);
    schedule(part);
}

void fragments_on_reply_rts_acked(struct transfer *transfer)
{
    transfer->bulk->peer_expects_replies = true;
    for (int id = PART_OF_REPLY; id <= PART_OF_REPLY + PART_BODY; id++) {
        struct part *part = &transfer->parts[id];
        if (part->state == PART_MOVING && !part->limit && !(part->flags & PART_SCHEDULED))
            fragments_start_sending(part);
    }
}

bool fragments_on_cts(struct bulk *bulk, const struct frame_header *frame)
{
    const struct range *range = (const struct range *)(frame + 1);
    if (!part_is_outgoing(bulk, frame->part) || frame->len != sizeof(*range))
        return false;
    struct part *part = bulk->context->find_part(bulk, frame);
    if (!part || !part->size || part->state == PART_IDLE)
        return true;
    if (part->id == PART_BODY && (int16_t)(range->number - part->range) > 0) {
        if (!range->len || (uint64_t)frame->value + range->len > part->size)
            return false;
        fragments_forget(part);
        part_set_range(part, frame->value, range->len);
        part->range = (uint16_t)range->number;
        part->next = 0;
    } else if (frame->code && !part->restarted && part->id == PART_DATA) {
        fragments_forget(part);
        part->restarted = true;
        part->next = 0;
        part->state = PART_MOVING;
    }
    if (part->state == PART_MOVING) {
        part->limit = part->fragments;
        schedule(part);
    }
    return true;
}

/* A fragment's `payload` is its part. */
static struct part *part_of(const struct frame *fragment)
{
    return (struct part *)fragment->payload;
}

static void free_fragment(struct path_state *path, struct frame *fragment)
{
    part_of(fragment)->alive--;
    pool_put(&path->scheduler->frames, fragment);
}

static void on_acked(struct path_state *path, struct frame *fragment)
{
    struct part *part = part_of(fragment);
    free_fragment(path, fragment);
    part->transfer->progressed = true;
    if (!part->alive && part->next == part->fragments && !part_stays_on_offer(part))
        part_complete(part);
}

static void on_lost(struct path_state *path, struct frame *fragment)
{
    (void)path;
    list_prepend(&part_of(fragment)->lost, &fragment->link);
    schedule(part_of(fragment));
}

static const struct frame_ops fragment_ops = {on_acked, on_lost};

static uint32_t fragment_len(const struct part *part, uint32_t offset)
{
    return MIN(part_path(part)->max_payload, part->first + part->len - offset);
}

static struct frame *next_fragment(struct path_state *path, struct part *part)
{
    if (!list_empty(&part->lost)) {
        struct frame *lost = frame_of(part->lost.next);
        list_unlink(&lost->link);
        return lost;
    }
    struct frame *fragment = pool_get(&path->scheduler->frames, sizeof(struct control_frame));
    if (!fragment)
        return NULL;
    *fragment = (struct frame){
        .header = part_frame(part, FRAME_FRAGMENT), .payload = part, .ops = &fragment_ops};
    fragment->header.value = part->first + part->next++ * path->max_payload;
    fragment->header.len = (uint16_t)fragment_len(part, fragment->header.value);
    part->alive++;
    part->all_sent |= part->next == part->fragments;
    return fragment;
}

static void put_on_link(struct path_state *path, struct part *part,
                        const struct frame_header *frame, uint8_t flags)
{
    struct link *link = path->link;
    char *packet = link->packet;
    size_t headers = path_header_size(path) + sizeof(*frame);
    memcpy(packet + headers - sizeof(*frame), frame, sizeof(*frame));
    send_stamp(path, packet, headers + frame->len, flags | PACKET_ACK_SOON);

    struct sge sge;
    int sges = 1;
    if (link->ops->send_from && frame->len >= COPY_BELOW && !part->memory.copier &&
        iov_iter_gather(&part->memory, link, frame->value, frame->len, &sge, &sges) == frame->len &&
        (part->transfer->link == link || !transfer_is_being_sent(part->transfer))) {
        link->ops->send_from(link, path->link_path, headers, &sge);
        part->transfer->link = link;
        part->transfer->fence = link->posted;
        return;
    }
    int error = iov_iter_read(&part->memory, frame->value, packet + headers, frame->len);
    path_count(path, VERVE_BYTES_COPIED, frame->len);
    if (unlikely(error))
        path_fail(path, error);
    else
        link->ops->send(link, path->link_path, headers + frame->len);
}

static bool send_fragment(struct bulk *bulk, struct part *part)
{
    struct path_state *path = bulk->path;
    struct frame *fragment = next_fragment(path, part);
    if (!fragment)
        return false;
    if (!has_sendable(part)) {
        list_remove(&part->link);
    } else if (part->next % PART_BURST == 0) {
        list_unlink(&part->link);
        list_append(&bulk->streams, &part->link);
    }
    put_on_link(path, part, &fragment->header, send_charge(path, list_empty(&bulk->streams)));
    send_track(path, fragment);
    return true;
}

bool fragments_send(struct bulk *bulk, int *budget)
{
    struct path_state *path = bulk->path;
    for (; !list_empty(&bulk->streams); --*budget) {
        struct part *part = container_of(bulk->streams.next, struct part, link);
        if (*budget <= 0 || !send_has_room(path))
            return true;
        if (!send_window_open(path))
            return false;
        bulk->streams_turn = false;
        if (!frame_was_sent(part->transfer->rts))
            return false;
        if (!send_fragment(bulk, part)) {
            path_fail(path, fail(-ENOMEM, "out of memory sending to %s", path->name));
            return false;
        }
    }
    return false;
}

void fragments_forget(struct part *part)
{
    struct path_state *path = part_path(part);
    list_for_each (node, &part->lost)
        free_fragment(path, frame_of(node));
    list_init(&part->lost);
    for (struct list *node = path->sent.next; part->alive;) {
        struct frame *frame = frame_of(node);
        node = node->next;
        if (frame->ops == &fragment_ops && part_of(frame) == part) {
            frame_withdraw(path, frame);
            free_fragment(path, frame);
        }
    }
}

void fragments_pull(struct part *part)
{
    struct path_state *path = part_path(part);
    part->range++;
    part->missing = part->fragments;
    part->seen = part->fragments <= 64 ? &part->few_seen
                                       : calloc(part->fragments / 64 + 1, sizeof(*part->seen));
    if (!part->seen) {
        path_fail(path, fail(-ENOMEM, "out of memory receiving from %s", path->name));
        return;
    }
    struct frame_header cts = part_frame(part, FRAME_CTS);
    cts.code = part->discarded;
    cts.value = part->first;
    cts.len = sizeof(struct range);
    if (part->discarded || unscheduled_fragments(part) < part->fragments)
        control_frame_send(path, cts, &(struct range){part->len, part->range});
}

bool fragment_receive(struct bulk *bulk, const struct frame_header *frame)
{
    struct path_state *path = bulk->path;
    if (part_is_outgoing(bulk, frame->part))
        return false;
    struct part *part = bulk->context->find_part(bulk, frame);
    if (!part || part->state != PART_MOVING || !part->seen) {
        if (part)
            part->discarded = true;
        path_count_drop(path, VERVE_DROPS_DUPLICATE);
        return true;
    }
    uint32_t offset = frame->value - part->first;
    uint32_t index = offset / path->max_payload;
    uint64_t bit = 1ull << index % 64;
    bool fits = offset < part->len && !(offset % path->max_payload) &&
                frame->len == fragment_len(part, frame->value);
    if (!fits && part->range <= 1)
        return false;
    if (!fits || part->seen[index / 64] & bit) { /* perhaps of an earlier range */
        path_count_drop(path, VERVE_DROPS_DUPLICATE);
        return true;
    }
    part->seen[index / 64] |= bit;
    int error = iov_iter_write(&part->memory, offset, frame + 1, frame->len);
    if (unlikely(error)) {
        path_fail(path, error);
        return true;
    }
    path_count(path, VERVE_BYTES_COPIED, frame->len);
    part->transfer->progressed = true;
    if (!--part->missing)
        part_complete(part);
    return true;
}
