#include "transport/receive.h"

#include "transport/call.h"
#include "transport/fragments.h"
#include "transport/lanes.h"
#include "transport/reassembly.h"
#include "transport/recovery.h"
#include "transport/transmit.h"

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

static ALWAYS_INLINE void count_unacknowledged(struct session *session)
{
    if (unlikely(++session->unacknowledged >= ACK_EVERY))
        transmit_ack(session);
}

/* Any packet but a plain one in order. Returns whether its frames are to be read. */
static NOINLINE bool note_unusual_packet(struct session *session,
                                         const struct packet_header *header, size_t len,
                                         bool marked)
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
        return session->reliable && lanes_on_frame(session, frame);
    default:
        return false;
    }
}

static NOINLINE void receive_other_frame(struct session *session, const struct frame *frame)
{
    bool well_formed = true;
    if (frame->type == FRAME_PROBE)
        recovery_on_probe(session, frame);
    else if (frame->type >= FRAME_LANE_OFFER)
        well_formed = session->reliable && lanes_on_frame(session, frame);
    else
        well_formed = frame->slot < session->slot_count && receive_slot_frame(session, frame);
    if (!well_formed)
        session_count_drop(session, VERVE_DROPS_MALFORMED);
}

static ALWAYS_INLINE void receive_frames(struct session *session, const char *at, const char *end,
                                         bool client)
{
    while (at < end) {
        /* LINK_SLACK makes this read safe even at the very end. */
        const struct frame *frame = (const struct frame *)at;
        if (unlikely((ptrdiff_t)(sizeof(*frame) + frame->len) > end - at)) {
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
            request_on_frame(session, frame);
    }
}

static COLD void drop_unrouted(struct engine *engine, enum verve_counter cause)
{
    counter_add(&engine->counters, cause, 1);
}

void receive_packet(void *arg, const void *data, size_t len, bool marked)
{
    struct engine *engine = arg;
    const struct packet_header *header = data;
    if (unlikely(len - sizeof(*header) > LINK_MTU_MAX - sizeof(*header))) {
        drop_unrouted(engine, VERVE_DROPS_MALFORMED);
        return;
    }
    const struct route_entry *entry = &engine->routes[header->route & engine->route_mask];
    if (unlikely(entry->route != header->route)) {
        drop_unrouted(engine, VERVE_DROPS_STRANGER);
        return;
    }

    struct session *session = entry->session;
    const char *frames = (const char *)data + session->header_size;
    const char *end = (const char *)data + len;
    session_count(session, VERVE_PACKETS_RECEIVED, 1);
    session_count(session, VERVE_BYTES_RECEIVED, len);
    if (!session->reliable) {
        if (likely(header->flags == PACKET_NUMBERED && header->number == session->header.ack + 1 &&
                   !marked)) {
            session->header.ack = header->number;
            session->header.ack_bits = session->header.ack_bits << 1 | 1;
            session->header.flags = 0;
            session->received_at = engine->now;
            count_unacknowledged(session);
        } else if (!note_unusual_packet(session, header, len, marked)) {
            end = frames;
        }
        session_mark_dirty(session);
        recovery_on_ack(session, header);
    }
    if (session->client)
        receive_frames(session, frames, end, true);
    else
        receive_frames(session, frames, end, false);
}
