#include "transport/transmit.h"

#include "transport/deadlines.h"
#include "transport/fragments.h"
#include "transport/recovery.h"
#include "transport/timers.h"

/* Bytes of payload up to which a frame passes the congestion window: slots bound their number,
 * and they would otherwise wait a pacing interval behind a large message. */
#define SMALL_PAYLOAD 256

static COLD void wait_for_room(struct session *session)
{
    deadlines_start_unsent(session);
    list_remove(&session->backlog);
    list_prepend(&session->engine->backlog, &session->backlog);
    engine_want_chores(session->engine);
}

bool transmit_window_open(struct session *session)
{
    struct congestion *congestion = &session->congestion;
    if (session->reliable)
        return true;
    if (session_in_flight(session) >= recovery_allowance(session)) {
        session->careful = true;
        return false;
    }
    if (congestion_paced(congestion) && session->engine->now < congestion_next_send(congestion)) {
        session->held_back = true;
        timer_no_later_than(session, congestion_next_send(congestion));
        return false;
    }
    return true;
}

/* The sender sets the pace of acknowledgements: two a window, and no more than it needs. */
uint8_t transmit_charge(struct session *session, bool is_last)
{
    if (session->reliable)
        return 0;
    int64_t now = session->engine->now;
    uint32_t allowance = recovery_allowance(session);
    session->careful = true;
    congestion_pace(&session->congestion, now, MIN(session->rtt, session->rtt_latest));
    timer_no_later_than(session, now + recovery_timeout(session));
    /* The first packet is timed before those behind it, here or elsewhere, have built a queue. */
    bool is_first = !session->rtt && session_in_flight(session) <= 1;
    if (++session->since_ack_now < MIN(allowance / 2, ACK_EVERY) && !is_last && !is_first)
        return PACKET_NUMBERED;
    session->since_ack_now = 0;
    return PACKET_NUMBERED | PACKET_ACK_NOW;
}

/* The flags for a packet that starts with `first`, or 0 if it must wait. */
static NOINLINE uint8_t admit(struct session *session, const struct item *first)
{
    uint32_t in_flight = session_in_flight(session);
    session->careful = true;
    if (first->frame.len <= SMALL_PAYLOAD && in_flight < session->window)
        return PACKET_NUMBERED | (in_flight + 1 == session->window ? PACKET_ACK_NOW : 0);
    if (session->streams_turn && !list_empty(&session->streams)) {
        session->urgent = true;
    } else if (transmit_window_open(session)) {
        bool is_last = in_flight + 1 == recovery_allowance(session);
        session->streams_turn = is_last || congestion_paced(&session->congestion);
        return transmit_charge(session, is_last);
    }
    deadlines_start_unsent(session);
    return 0;
}

static ALWAYS_INLINE void seal(struct session *session, struct packet_header *header, size_t len,
                               uint8_t flags, bool reliable, int64_t now)
{
    session_count(session, VERVE_PACKETS_SENT, 1);
    session_count(session, VERVE_BYTES_SENT, len);
    if (reliable) {
        header->route = session->header.route;
        return;
    }
    uint64_t held = (uint64_t)(now - session->received_at) >> HELD_SHIFT;
    *header = session->header;
    header->flags = session->header.flags | flags;
    header->held = likely(held < HELD_UNKNOWN) ? (uint16_t)held : HELD_UNKNOWN;
    session->unacknowledged = 0;
    if (flags & PACKET_NUMBERED) {
        session->header.number++;
        session->last_sent_at = now;
    }
}

void transmit_seal(struct session *session, void *packet, size_t len, uint8_t flags)
{
    seal(session, packet, len, flags, session->reliable, session->engine->now);
}

/* Padding must not show what an earlier packet, perhaps to another peer, left there. */
static NOINLINE void write_payload(char *at, const void *payload, size_t len)
{
    if (!len)
        return;
    memset(at + ROUND_UP(len, 8) - 8, 0, 8);
    memcpy(at, payload, len);
}

/* Fills a packet from the unsent items, of which there is at least one. Returns its length. */
static ALWAYS_INLINE size_t fill_packet(struct session *session, char *packet, bool reliable,
                                        int64_t now, bool *took_all)
{
    struct item *item = item_of(session->last_sent->next);
    size_t used = packet_header_size(reliable);
    for (;;) {
        size_t len = item->frame.len;
        char *payload = packet + used + sizeof(item->frame);
        item->number = session->header.number;
        item->sent_at = now;
        memcpy(packet + used, &item->frame, sizeof(item->frame));
        if (likely(is_short(len))) {
            memset(payload + len, 0, 8); /* LINK_SLACK has room for this */
            copy_short(payload, item->payload, len);
        } else {
            write_payload(payload, item->payload, len);
        }
        used = (used + sizeof(item->frame) + len + 7) & ~(size_t)7;
        *took_all = item->link.next == &session->items;
        if (*took_all ||
            used + sizeof(item->frame) + item_of(item->link.next)->frame.len > session->mtu)
            break;
        item = item_of(item->link.next);
    }
    session->last_sent = &item->link;
    return used;
}

size_t transmit_plainly(struct engine *engine, struct session *session, struct link *link,
                        bool reliable, int64_t now)
{
    char *packet = link->packet;
    bool is_full = reliable ? session->path->full : session_in_flight(session) >= session->free_run;
    if (unlikely(session->last_sent->next == &session->items || session->urgent || !packet ||
                 is_full))
        return 0;
    timer_no_later_than(session, now + session->timer_span);
    bool took_all;
    size_t len = fill_packet(session, packet, reliable, now, &took_all);
    if (likely(took_all)) {
        engine->dirty = session->next_dirty;
        session->dirty = false;
    }
    seal(session, (void *)packet, len, PACKET_NUMBERED, reliable, now);
    if (!len)
        __builtin_unreachable();
    return len;
}

/* Returns whether it sent a packet. */
static bool send_items(struct session *session)
{
    struct link *link = session->link;
    uint8_t flags = PACKET_NUMBERED;
    if (unlikely(!transmit_has_room(session))) {
        wait_for_room(session);
        return false;
    }
    if (unlikely(session_in_flight(session) >= session->free_run)) {
        flags = admit(session, item_of(session->last_sent->next));
        if (!flags)
            return false;
    }
    bool took_all;
    size_t len =
        fill_packet(session, link->packet, session->reliable, session->engine->now, &took_all);
    transmit_seal(session, link->packet, len, flags);
    link->ops->send(link, session->path, len);
    if (session->reliable)
        items_all_delivered(session->engine, session);
    return true;
}

static void send_bare_ack(struct session *session)
{
    transmit_seal(session, session->link->packet, sizeof(struct packet_header), 0);
    session->link->ops->send(session->link, session->path, sizeof(struct packet_header));
}

NOINLINE void transmit_ack(struct session *session)
{
    /* It leaves only when the batch is done, which `held` cannot know. */
    session->header.flags = 0;
    session->ack_owed = !transmit_has_room(session);
    session->urgent = true;
    if (session->ack_owed)
        session->unacknowledged = ACK_EVERY;
    else
        send_bare_ack(session);
}

static void send_probe(struct session *session)
{
    char *packet = session->link->packet;
    size_t len = session->header_size + sizeof(struct frame);
    *(struct frame *)(packet + session->header_size) =
        (struct frame){.type = FRAME_PROBE, .code = session->probe_owed};
    if (session->probe_owed & PROBE_ASK)
        session->last_sent_at = session->engine->now;
    session->probe_owed = PROBE_NONE;
    session->probe_number = session->header.number;
    session->since_ack_now = 0;
    session->careful = true;
    session_count(session, VERVE_PROBES, 1);
    transmit_seal(session, packet, len, PACKET_NUMBERED | PACKET_ACK_NOW);
    session->link->ops->send(session->link, session->path, len);
    timer_no_later_than(session, session->engine->now + session->timer_span);
}

static NOINLINE void send_urgent(struct session *session)
{
    session->ack_owed &= session->unacknowledged > 0;
    if ((session->probe_owed || session->ack_owed) && !transmit_has_room(session)) {
        wait_for_room(session);
        return;
    }
    if (session->probe_owed)
        send_probe(session);
    else if (session->ack_owed)
        send_bare_ack(session);
    session->ack_owed = session->urgent = false;
    if (!list_empty(&session->streams) && !list_linked(&session->backlog))
        list_append(&session->engine->backlog, &session->backlog);
}

static ALWAYS_INLINE void transmit(struct session *session)
{
    if (likely(session->last_sent->next != &session->items)) {
        timer_no_later_than(session, session->engine->now + session->timer_span);
        while (send_items(session) && unlikely(session->last_sent->next != &session->items))
            continue;
    }
    if (unlikely(session->urgent))
        send_urgent(session);
    if (unlikely(session->unacknowledged))
        timer_no_later_than(session, session->received_at + ACK_DELAY);
}

/* One turn each, so that no session takes all of the link's buffers. */
static NOINLINE void serve_backlog(struct engine *engine)
{
    struct list turn;
    struct list served;
    list_init(&turn);
    list_init(&served);
    list_splice(&turn, &engine->backlog);
    while (!list_empty(&turn)) {
        struct session *session = container_of(turn.next, struct session, backlog);
        list_remove(&session->backlog);
        if (!transmit_has_room(session)) {
            list_append(&engine->backlog, &session->backlog);
            continue;
        }
        transmit(session);
        bool has_more = fragments_send(session) || session->urgent;
        if (session->last_sent->next != &session->items)
            has_more |= !transmit_has_room(session) || transmit_window_open(session);
        list_remove(&session->backlog);
        if (has_more)
            list_append(&served, &session->backlog);
    }
    list_splice(&engine->backlog, &served);
    if (!list_empty(&engine->backlog))
        engine_want_chores(engine);
}

NOINLINE void engine_flush(struct engine *engine, int64_t now)
{
    engine->now = now;
    for (struct session *session = engine->dirty; session; session = engine->dirty) {
        engine->dirty = session->next_dirty;
        session->dirty = false;
        transmit(session);
    }
    if (unlikely(!list_empty(&engine->backlog)))
        serve_backlog(engine);
    for (struct link **link = engine->links; *link; link++)
        (*link)->ops->flush(*link);
}
