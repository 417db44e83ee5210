#include "transport/engine/receive.h"

#include "transport/bulk/bulk_qp.h"
#include "transport/bulk/fragments.h"
#include "transport/bulk/granted.h"
#include "transport/call/call_recovery.h"
#include "transport/call/cancel.h"
#include "transport/call/dispatch.h"
#include "transport/call/reassembly.h"
#include "transport/call/reply.h"
#include "transport/call/response.h"
#include "transport/call/slots.h"
#include "transport/engine/engine_state.h"
#include "transport/packet/acks.h"
#include "transport/packet/recovery.h"
#include "transport/rail/failover.h"

struct part *receive_find_part(struct bulk *bulk, const struct frame_header *frame)
{
    const struct call_table *table = &container_of(bulk, struct connection, bulk)->table;
    const struct slot *slot = &table->slots[frame->slot];
    if (frame->sequence != slot->sequence || !slot->owner || slot->owner == SLOT_ABANDONED)
        return NULL;
    struct transfer *transfer = table->is_client ? slot_call(slot)->transfer
                                                 : ((struct verve_request *)slot->owner)->transfer;
    return transfer ? &transfer->parts[frame->part % COUNT_OF(transfer->parts)] : NULL;
}

static bool has_slot(struct connection *connection, uint32_t slot)
{
    struct call_table *table = &connection->table;
    if (table->is_client)
        return slot < table->call_slots;
    if (slot >= table->slot_limit || slot < table->request_slots)
        return slot < table->slot_limit;
    int error = slots_grow(table);
    if (error)
        path_fail(&connection->path, error);
    return !error;
}

/* These three return false for a malformed frame. */
static bool receive_as_client(struct connection *connection, const struct frame_header *frame)
{
    if (frame->type != FRAME_WORKING && frame->type != FRAME_RESEND)
        return frame->type == FRAME_REPLY_RTS && call_on_reply_rts(connection, frame);
    call_on_query_answer(connection, frame);
    return true;
}

static bool receive_as_server(struct connection *connection, const struct frame_header *frame)
{
    if (frame->type == FRAME_REQUEST) /* the first in a slot that has just been made */
        request_on_frame(&connection->path, frame);
    else if (frame->type == FRAME_CANCEL)
        request_on_cancel(connection, frame);
    else if (frame->type == FRAME_QUERY)
        request_on_query(connection, frame);
    else if (frame->type == FRAME_FINISHED)
        reply_on_finished(connection, frame);
    else
        return frame->type == FRAME_REQUEST_RTS && reassembly_on_rts(connection, frame);
    return true;
}

static bool receive_by_type(struct connection *connection, const struct frame_header *frame)
{
    struct path_state *path = &connection->path;
    if (frame->type < FRAME_PING && !has_slot(connection, frame->slot))
        return false;
    switch (frame->type) {
    case FRAME_FRAGMENT:
        return fragment_receive(&connection->bulk, frame);
    case FRAME_CTS:
        return fragments_on_cts(&connection->bulk, frame);
    case FRAME_PING:
        recovery_on_ping(path, frame);
        return true;
    case FRAME_TIMESTAMP:
    case FRAME_TIMESTAMP_ECHO:
        rtt_on_frame(path, frame);
        return true;
    case FRAME_GRANT:
        return granted_on_frame(&connection->bulk, frame);
    case FRAME_BULK_QP_OFFER:
    case FRAME_BULK_QP_ACCEPT:
    case FRAME_BULK_QP_CLOSED:
        return bulk_qps_on_frame(&connection->bulk, frame);
    default:
        if (frame->type >= FRAME_RAIL_OFFER)
            return failover_on_frame(path, connection->table.is_client, frame);
        return connection->table.is_client ? receive_as_client(connection, frame)
                                           : receive_as_server(connection, frame);
    }
}

static NOINLINE void receive_other_frame(struct path_state *path, const struct frame_header *frame)
{
    scheduler_refresh(path->scheduler);
    if (!receive_by_type(connection_of(path), frame))
        path_count_drop(path, VERVE_DROPS_MALFORMED);
}

static ALWAYS_INLINE const char *next_frame(const char *at)
{
    return (const char *)ROUND_UP((uintptr_t)at, 8); /* NOLINT(performance-no-int-to-ptr) */
}

static ALWAYS_INLINE void receive_frames(struct path_state *path, const char *at, const char *end)
{
    const struct call_table *table = &connection_of(path)->table;
    do {
        /* LINK_SLACK makes this read safe even at the very end. */
        const struct frame_header *frame = (const struct frame_header *)at;
        at += sizeof(*frame) + frame->len;
        if (unlikely((uintptr_t)at > (uintptr_t)end)) {
            path_count_drop(path, VERVE_DROPS_MALFORMED);
            return;
        }
        if (frame->type == FRAME_REQUEST && likely(frame->slot < table->request_slots))
            request_on_frame(path, frame);
        else if (likely(frame->type == FRAME_REPLY && frame->slot < table->call_slots))
            call_on_reply(path, frame);
        else
            receive_other_frame(path, frame);
    } while (unlikely(at != end) && (at = next_frame(at)) < end);
}

/* Whether the packet is a fragment that overtook the RTS of its message. */
static bool is_early(struct connection *connection, const struct frame_header *frame, size_t len)
{
    if (len < sizeof(*frame) || frame->type != FRAME_FRAGMENT || !has_slot(connection, frame->slot))
        return false;
    const struct slot *slot = &connection->table.slots[frame->slot];
    if (!connection->table.is_client)
        return serial_diff(frame->sequence, slot->sequence) > 0;
    const struct call_state *state = frame->sequence == slot->sequence ? slot_call(slot) : NULL;
    return state && (!state->transfer || !state->transfer->has_reply);
}

static void receive_rail_probe(struct path_state *path, const struct frame_header *frame,
                               size_t len)
{
    if (len != sizeof(*frame) || frame->type != FRAME_RAIL_PROBE ||
        !failover_on_frame(path, connection_of(path)->table.is_client, frame))
        path_count_drop(path, VERVE_DROPS_MALFORMED);
}

/* `len` bytes follow the header, from `first`. */
static NOINLINE void receive_slowly(struct path_state *path, const struct packet_header *header,
                                    const struct frame_header *first, size_t len, bool marked)
{
    struct connection *connection = connection_of(path);
    scheduler_refresh(path->scheduler);
    if (header->flags & PACKET_RAIL) {
        receive_rail_probe(path, first, len);
        return;
    }
    bool is_wanted = header->flags & PACKET_NUMBERED;
    if (is_wanted && is_early(connection, first, len)) {
        path_count_drop(path, VERVE_DROPS_EARLY); /* left unacknowledged, it is sent again */
        is_wanted = false;
    }
    bool gap = is_wanted && acks_take(path, header, marked);
    bool lost = recovery_on_ack(path, header);
    acks_renew_calm(path);
    if (is_wanted)
        receive_frames(path, (const char *)first, (const char *)first + len);
    /* A caller that blocks may not poll again for long, and the server would keep asking. */
    if (is_wanted && header->flags & PACKET_ACK_SOON && first->type == FRAME_REPLY &&
        !path_has_queued(path))
        acks_hasten(path);
    if (gap)
        recovery_note_loss(path);
    if (gap || lost)
        calls_recover(connection, header, lost, gap);
}

static NOINLINE void receive_unexpected(struct path_state *path, const struct packet_header *header,
                                        size_t len, bool marked)
{
    struct packet_header whole = {.number = header->number,
                                  .ack = header->ack,
                                  .ce_count = path->peer_ce_count,
                                  .flags = PACKET_NUMBERED};
    size_t size = short_header_size(false);
    receive_slowly(path, &whole, (const struct frame_header *)((const char *)header + size),
                   len - size, marked);
}

static COLD void drop_unrouted(struct engine *engine, enum verve_counter cause)
{
    counter_add(&engine->scheduler.counters, cause, 1);
}

static ALWAYS_INLINE void count_packet(struct path_state *path, size_t len)
{
    path_count(path, VERVE_PACKETS_RECEIVED, 1);
    path_count(path, VERVE_BYTES_RECEIVED, len);
}

/* A packet with a whole header, or a stranger's. */
static NOINLINE void receive_other_id(struct engine *engine, const struct packet_header *header,
                                      size_t len, bool marked)
{
    const struct id_entry *entry = id_table_entry(&engine->scheduler.ids, header->connection_id);
    if (entry->id != (header->connection_id ^ ID_WHOLE_HEADER) || entry->path->local) {
        drop_unrouted(engine, VERVE_DROPS_STRANGER);
        return;
    }
    count_packet(entry->path, len);
    receive_slowly(entry->path, header, (const struct frame_header *)(header + 1),
                   len - sizeof(*header), marked);
}

static ALWAYS_INLINE bool find_path(struct engine *engine, const struct packet_header *header,
                                    size_t len, bool marked, struct path_state **path)
{
    if (unlikely(len < sizeof(*header))) {
        drop_unrouted(engine, VERVE_DROPS_MALFORMED);
        return false;
    }
    const struct id_entry *entry = id_table_entry(&engine->scheduler.ids, header->connection_id);
    if (unlikely(entry->id != header->connection_id)) {
        receive_other_id(engine, header, len, marked);
        return false;
    }
    *path = entry->path;
    count_packet(*path, len);
    return true;
}

static ALWAYS_INLINE void receive_on(struct path_state *path, const struct packet_header *header,
                                     size_t len, bool marked, bool reliable)
{
    slots_prefetch(&connection_of(path)->table);
    if (reliable || likely(!marked && acks_take_expected(path, header)))
        receive_frames(path, (const char *)header + short_header_size(reliable),
                       (const char *)header + len);
    else
        receive_unexpected(path, header, len, marked);
}

__attribute__((flatten)) void receive_packet(void *engine, const void *data, size_t len,
                                             bool marked)
{
    struct path_state *path;
    if (find_path(engine, data, len, marked, &path))
        receive_on(path, data, len, marked, path->reliable);
}

void receive_prefetch(void *engine, const void *data)
{
    uint64_t id;
    memcpy(&id, data, sizeof(id));
    uintptr_t path = (uintptr_t)id_table_entry(&((struct engine *)engine)->scheduler.ids, id)->path;
    uintptr_t connection = path - offsetof(struct connection, path); /* of none, perhaps */
    prefetch_address(connection + offsetof(struct connection, table.first_slots));
    prefetch_address(connection + offsetof(struct connection, table.context));
    prefetch_address(connection + offsetof(struct connection, path.link_path));
}

void receive_datagram(void *engine, const void *data, size_t len, bool marked)
{
    struct path_state *path;
    if (find_path(engine, data, len, marked, &path))
        receive_on(path, data, len, marked, false);
}

void receive_reliably(void *engine, const void *data, size_t len, bool marked)
{
    struct path_state *path;
    if (find_path(engine, data, len, marked, &path))
        receive_on(path, data, len, marked, true);
}
