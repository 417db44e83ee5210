#include "transport/receive.h"

#include "transport/bulk_qp.h"
#include "transport/call.h"
#include "transport/fragments.h"
#include "transport/reassembly.h"
#include "transport/recovery.h"
#include "transport/transmit.h"

static ALWAYS_INLINE void count_unacknowledged(struct session *session)
{
    if (unlikely(++session->unacknowledged >= ACK_EVERY))
        transmit_ack(session);
}

static ALWAYS_INLINE void note_next_number(struct session *session, int64_t now)
{
    session->header.ack++;
    session->header.ack_bits = session->header.ack_bits * 2 + 1;
    session->header.flags = 0;
    session->received_at = now;
    count_unacknowledged(session);
}

static void note_number(struct session *session, uint32_t number)
{
    struct packet_header *ours = &session->header;
    int32_t ahead = serial_diff(number, ours->ack);
    if (ahead > 0) {
        uint64_t bits = ahead > ACK_BITS ? 0 : ((uint64_t)ours->ack_bits << 1 | 1) << (ahead - 1);
        ours->ack_bits = (uint32_t)bits;
        ours->ack = number;
        ours->flags = engine_is_prompt(session->engine) ? PACKET_TIMED : 0;
        session->received_at = session->engine->now;
    } else if (ahead < 0 && ahead >= -ACK_BITS) {
        ours->ack_bits |= 1u << (-ahead - 1);
    }
}

/* Any packet but a plain one in order. Returns whether its frames are to be read. */
static bool note_unusual_packet(struct session *session, const struct packet_header *header,
                                size_t len, bool marked)
{
    if (!(header->flags & PACKET_NUMBERED))
        return false;
    if (header->flags & PACKET_FRAGMENT && len >= sizeof(*header) + sizeof(struct frame) &&
        fragment_is_early(session, (const struct frame *)(header + 1))) {
        /* Left unacknowledged, it is sent again after its head. */
        session_count_drop(session, VERVE_DROPS_EARLY);
        return false;
    }
    if (marked) {
        session->header.marks++;
        session_count(session, VERVE_ECN_MARKS, 1);
    }
    note_number(session, header->number);

    /* The sender needs to hear of three packets after a gap to be sure of it. */
    if (header->flags & PACKET_ACK_NOW || (session->header.ack_bits & 7) != 7) {
        session->ack_owed = true;
        session->urgent = true;
    }
    count_unacknowledged(session);
    return true;
}

/* Returns whether the packet's frames are to be read. */
static NOINLINE bool read_header(struct session *session, const struct packet_header *header,
                                 size_t len, bool marked)
{
    bool wanted = true;
    if (header->flags == PACKET_NUMBERED && header->number == session->header.ack + 1 && !marked)
        note_next_number(session, session->engine->now);
    else
        wanted = note_unusual_packet(session, header, len, marked);
    recovery_on_ack(session, header);
    return wanted;
}

_Static_assert(offsetof(struct session, routine_flags) == offsetof(struct session, peer_marks) + 1,
               "is_routine compares the two at once");

/* The next packet in order, which acknowledges all of ours and reports no loss and no mark. */
static ALWAYS_INLINE bool is_routine(const struct session *session,
                                     const struct packet_header *header)
{
    return header->number == session->header.ack + 1 && header->ack + 1 == session->header.number &&
           header->ack_bits == UINT32_MAX && !memcmp(&header->marks, &session->peer_marks, 2) &&
           !session->careful;
}

static bool receive_slot_frame(struct session *session, const struct frame *frame)
{
    switch (frame->type) {
    case FRAME_REQUEST_HEAD:
        return !session->client && reassembly_on_head(session, frame);
    case FRAME_REPLY_HEAD:
        return session->client && call_on_reply_head(session, frame);
    case FRAME_CANCEL:
        return !session->client && request_on_cancel(session, frame);
    case FRAME_FINISHED:
        return !session->client && request_on_finished(session, frame);
    case FRAME_FRAGMENT:
        return fragment_receive(session, frame);
    case FRAME_GO:
        return fragments_on_go(session, frame);
    case FRAME_GRANT:
        return session->reliable && bulk_qps_on_frame(session, frame);
    default:
        return false;
    }
}

static NOINLINE void receive_other_frame(struct session *session, const struct frame *frame)
{
    bool well_formed = true;
    if (frame->type == FRAME_PROBE)
        recovery_on_probe(session, frame);
    else if (frame->type >= FRAME_BULK_QP_OFFER)
        well_formed = session->reliable && bulk_qps_on_frame(session, frame);
    else
        well_formed = frame->slot < session->slot_count && receive_slot_frame(session, frame);
    if (!well_formed)
        session_count_drop(session, VERVE_DROPS_MALFORMED);
}

static ALWAYS_INLINE void receive_frames(struct engine *engine, struct session *session,
                                         const char *at, const char *end, bool client)
{
    do {
        /* LINK_SLACK makes this read safe even at the very end. */
        const struct frame *frame = (const struct frame *)at;
        if (unlikely((uintptr_t)at + sizeof(*frame) + frame->len > (uintptr_t)end)) {
            session_count_drop(session, VERVE_DROPS_MALFORMED);
            return;
        }
        at += frame_span(frame);
        if (unlikely(frame->type != (client ? FRAME_REPLY : FRAME_REQUEST) ||
                     frame->slot >= session->slot_count))
            receive_other_frame(session, frame);
        else if (client)
            call_on_reply(session, frame);
        else
            request_on_frame(engine, session, frame);
    } while (at < end);
}

static COLD void drop_unrouted(struct engine *engine, enum verve_counter cause)
{
    counter_add(&engine->counters, cause, 1);
}

static ALWAYS_INLINE bool route_packet(struct engine *engine, const struct packet_header *header,
                                       size_t len, struct session **session)
{
    if (unlikely(len < sizeof(*header))) {
        drop_unrouted(engine, VERVE_DROPS_MALFORMED);
        return false;
    }
    const struct route_entry *entry = &engine->routes[header->route & engine->route_mask];
    if (unlikely(entry->route != header->route)) {
        drop_unrouted(engine, VERVE_DROPS_STRANGER);
        return false;
    }
    *session = entry->session;
    session_count(*session, VERVE_PACKETS_RECEIVED, 1);
    session_count(*session, VERVE_BYTES_RECEIVED, len);
    return true;
}

static ALWAYS_INLINE void receive_routed(struct engine *engine, struct session *session,
                                         const struct packet_header *header, size_t len,
                                         bool marked, bool reliable)
{
    const char *frames = (const char *)header + packet_header_size(reliable);
    const char *end = (const char *)header + len;
    if (!reliable) {
        session_mark_dirty_in(engine, session);
        if (likely(!marked && is_routine(session, header))) {
            session->peer_ack = header->ack;
            session->all_acked = true;
            note_next_number(session, engine->now);
        } else if (!read_header(session, header, len, marked)) {
            return;
        }
    }
    if (session->client)
        receive_frames(engine, session, frames, end, true);
    else
        receive_frames(engine, session, frames, end, false);
}

__attribute__((flatten)) void receive_packet(void *engine, const void *data, size_t len,
                                             bool marked)
{
    struct session *session;
    if (route_packet(engine, data, len, &session))
        receive_routed(engine, session, data, len, marked, session->reliable);
}

void receive_datagram(void *engine, const void *data, size_t len, bool marked)
{
    struct session *session;
    if (route_packet(engine, data, len, &session))
        receive_routed(engine, session, data, len, marked, false);
}

void receive_reliably(void *engine, const void *data, size_t len, bool marked)
{
    struct session *session;
    if (route_packet(engine, data, len, &session))
        receive_routed(engine, session, data, len, marked, true);
}
