/* From queued items to packets: as many frames as fit in each, within the windows. */
#ifndef VERVE_TRANSPORT_TRANSMIT_H
#define VERVE_TRANSPORT_TRANSMIT_H

#include "transport/session.h"

/* Sends a bare acknowledgement in the middle of a batch, if the link has room. */
void transmit_ack(struct session *session);

static inline bool transmit_has_room(const struct session *session)
{
    return session->link->packet && !session->path->full;
}

/* Whether the congestion window lets a full packet go now; if not, it wakes the session later. */
bool transmit_window_open(struct session *session);

/* Accounts for a packet that the window admitted, and returns its flags. */
uint8_t transmit_charge(struct session *session, bool is_last);

/* Writes the header of link->packet, which will be `len` bytes long. */
static ALWAYS_INLINE void transmit_seal(struct session *session, void *packet, size_t len,
                                        uint8_t flags)
{
    struct packet_header *header = packet;
    session_count(session, VERVE_PACKETS_SENT, 1);
    session_count(session, VERVE_BYTES_SENT, len);
    if (session->reliable) {
        header->route = session->header.route;
        return;
    }
    int64_t now = session->engine->now;
    uint64_t held = (uint64_t)(now - session->received_at) >> HELD_SHIFT;
    *header = session->header;
    header->held = (uint16_t)MIN(held, HELD_UNKNOWN);
    header->flags |= flags;
    session->unacknowledged = 0;
    if (flags & PACKET_NUMBERED) {
        session->header.number++;
        session->last_sent_at = now;
    }
}

#endif
