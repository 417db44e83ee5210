#include "transport/fragments.h"

#include "base/error.h"
#include "transport/call.h"
#include "transport/recovery.h"
#include "transport/transmit.h"

#include <errno.h>

/* Bytes of a request's data that go before the server has found room: a round trip's worth. */
#define UNASKED_REQUEST_BYTES (64 << 10)

#define BURST       32  /* packets from one session in one turn */
#define PART_TURN   16  /* packets from one part before the session's next has a turn */
#define COPY_BELOW  512 /* bytes; under this, copying is cheaper than a second DMA read */
#define IDLE_PERIOD (10 * MILLISECOND)

/* A reply's room is the caller's, so all of it may go. */
static uint32_t unasked_fragments(const struct part *part)
{
    uint32_t step = part->transfer->session->max_payload;
    if (part->id & PART_OF_REPLY)
        return part->fragments;
    return part->id == PART_BODY ? 0 : MIN(part->fragments, UNASKED_REQUEST_BYTES / step + 1);
}

static bool has_sendable(const struct part *part)
{
    return part->next < part->limit || !list_empty(&part->lost);
}

static void schedule(struct part *part)
{
    struct session *session = part->transfer->session;
    if (list_linked(&part->link) || !has_sendable(part))
        return;
    list_append(&session->streams, &part->link);
    session_mark_urgent(session);
}

void fragments_start_sending(struct part *part)
{
    struct session *session = part->transfer->session;
    if (session->engine->now - session->last_sent_at > IDLE_PERIOD + 16 * session->rtt) {
        congestion_restart(&session->congestion);
        recovery_update_free_run(session);
    }
    part->limit = unasked_fragments(part);
    schedule(part);
}

bool fragments_on_go(struct session *session, const struct frame *frame)
{
    if (!part_is_outgoing(session, frame->part))
        return false;
    struct part *part = part_of_frame(session, frame);
    if (!part || !part->size || part->state == PART_IDLE)
        return true;
    if (frame->code && !part->restarted && part->id == PART_DATA) {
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

static uint32_t fragment_len(const struct part *part, uint32_t index)
{
    uint32_t step = part->transfer->session->max_payload;
    return MIN(step, part->size - index * step);
}

static struct item *next_fragment(struct session *session, struct part *part)
{
    if (!list_empty(&part->lost)) {
        struct item *lost = item_of(part->lost.next);
        list_unlink(&lost->link);
        return lost;
    }
    struct item *item = pool_get(&session->engine->notices, sizeof(struct notice));
    if (!item)
        return NULL;
    *item = (struct item){
        .frame = part_frame(part, FRAME_FRAGMENT), .payload = part, .kind = ITEM_FRAGMENT};
    item->frame.len = (uint16_t)fragment_len(part, part->next);
    item->frame.value = part->next++;
    part->alive++;
    part->all_sent |= part->next == part->fragments;
    return item;
}

static void put_on_link(struct session *session, struct part *part, const struct frame *frame,
                        uint8_t flags)
{
    struct link *link = session->link;
    char *packet = link->packet;
    size_t headers = session->header_size + sizeof(*frame);
    size_t offset = (size_t)frame->value * session->max_payload;
    memcpy(packet + session->header_size, frame, sizeof(*frame));
    transmit_seal(session, packet, headers + frame->len, flags | PACKET_FRAGMENT);

    struct sge sge;
    int sges = 1;
    if (link->ops->send_from && frame->len >= COPY_BELOW &&
        spans_gather(&part->memory, link, offset, frame->len, &sge, &sges) == frame->len) {
        link->ops->send_from(link, session->path, headers, &sge);
        part->transfer->link = link;
        part->transfer->fence = link->posted;
    } else {
        spans_read(&part->memory, offset, packet + headers, frame->len);
        session_count(session, VERVE_BYTES_COPIED, frame->len);
        link->ops->send(link, session->path, headers + frame->len);
    }
}

static bool send_fragment(struct session *session, struct part *part)
{
    struct item *item = next_fragment(session, part);
    if (!item)
        return false;
    if (!has_sendable(part)) {
        list_remove(&part->link);
    } else if (part->next % PART_TURN == 0) {
        list_unlink(&part->link);
        list_append(&session->streams, &part->link);
    }
    item->number = session->header.number;
    item->sent_at = session->engine->now;
    list_prepend(session->last_sent, &item->link);
    session->last_sent = &item->link;
    put_on_link(session, part, &item->frame,
                transmit_charge(session, list_empty(&session->streams)));
    if (session->reliable)
        items_all_delivered(session->engine, session);
    return true;
}

bool fragments_send(struct session *session)
{
    for (int sent = 0; !list_empty(&session->streams); sent++) {
        struct part *part = container_of(session->streams.next, struct part, link);
        if (sent == BURST || !transmit_has_room(session))
            return true;
        if (!transmit_window_open(session))
            return false;
        session->streams_turn = false;
        if (!part->transfer->head->sent_at)
            return false;
        if (!send_fragment(session, part)) {
            session_break(session, fail(-ENOMEM, "out of memory sending to %s", session->name));
            return false;
        }
        session->engine->work++;
    }
    return false;
}

static void free_fragment(struct session *session, struct part *part, struct item *item)
{
    part->alive--;
    pool_put(&session->engine->notices, item);
}

void fragment_delivered(struct session *session, struct item *item)
{
    struct part *part = (struct part *)item->payload;
    free_fragment(session, part, item);
    if (part->alive || part->next < part->fragments)
        return;
    part->state = PART_DONE;
    if (!session->client)
        request_check_delivered(request_of(part->transfer));
}

void fragment_lost(struct item *item)
{
    struct part *part = (struct part *)item->payload;
    list_prepend(&part->lost, &item->link);
    schedule(part);
}

void fragments_forget(struct part *part)
{
    struct session *session = part->transfer->session;
    list_for_each (node, &part->lost)
        free_fragment(session, part, item_of(node));
    list_init(&part->lost);
    for (struct list *node = session->items.next; part->alive;) {
        struct item *item = item_of(node);
        node = node->next;
        if (item->kind == ITEM_FRAGMENT && item->payload == part) {
            item_withdraw(session, item);
            free_fragment(session, part, item);
        }
    }
}

void fragments_pull(struct part *part, bool from_start)
{
    struct session *session = part->transfer->session;
    part->missing = part->fragments;
    part->seen = calloc(part->fragments / 64 + 1, sizeof(*part->seen));
    if (!part->seen) {
        session_break(session, fail(-ENOMEM, "out of memory receiving from %s", session->name));
        return;
    }
    struct frame go = part_frame(part, FRAME_GO);
    go.code = part->discarded;
    if (from_start || part->discarded || unasked_fragments(part) < part->fragments)
        notice_send(session, go, NULL);
}

bool fragment_is_early(const struct session *session, const struct frame *frame)
{
    if (frame->slot >= session->slot_count)
        return false;
    const struct slot *slot = &session->slots[frame->slot];
    if (!session->client)
        return serial_diff(frame->sequence, slot->sequence) > 0;
    if (frame->sequence != slot->sequence || !slot->owner || slot->owner == SLOT_ABANDONED)
        return false;
    const struct transfer *transfer = call_state(slot->owner)->transfer;
    return !transfer || !transfer->has_reply;
}

bool fragment_receive(struct session *session, const struct frame *frame)
{
    if (part_is_outgoing(session, frame->part))
        return false;
    struct part *part = part_of_frame(session, frame);
    if (!part || part->state != PART_MOVING || !part->seen) {
        if (part)
            part->discarded = true;
        session_count_drop(session, VERVE_DROPS_DUPLICATE);
        return true;
    }
    uint32_t index = frame->value;
    if (index >= part->fragments || frame->len != fragment_len(part, index))
        return false;
    uint64_t bit = 1ull << index % 64;
    if (part->seen[index / 64] & bit) {
        session_count_drop(session, VERVE_DROPS_DUPLICATE);
        return true;
    }
    part->seen[index / 64] |= bit;
    spans_write(&part->memory, (size_t)index * session->max_payload, frame + 1, frame->len);
    session_count(session, VERVE_BYTES_COPIED, frame->len);
    part->transfer->progressed = true;
    if (!--part->missing)
        part_received(part);
    return true;
}
