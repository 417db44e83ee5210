/* The peer's packet numbers: which have arrived, and when to say so. Not for bare packets. */
#ifndef VERVE_TRANSPORT_PACKET_ACKS_H
#define VERVE_TRANSPORT_PACKET_ACKS_H

#include "transport/packet/path_state.h"

/* All that there is to do for the next packet in order, if its header is short. Its `ack` needs no
 * check: no tracked frame is out, so a false one frees nothing. */
static ALWAYS_INLINE bool acks_take_expected(struct path_state *path,
                                             const struct packet_header *header)
{
    uint32_t number = path->header.ack + 1;
    if (unlikely(header->number != number || !path->is_calm))
        return false;
    path->header.ack = number;
    path->peer_ack = header->ack;
    return true;
}

/* For any other numbered packet. Returns whether it leaves a gap behind it. */
bool acks_take(struct path_state *path, const struct packet_header *header, bool marked);

static inline void acks_hasten(struct path_state *path)
{
    path->ack_due = true;
    path_schedule(path);
}

/* Sets path->is_calm, after a packet that was not expected. */
void acks_renew_calm(struct path_state *path);

/* Schedules an acknowledgement or echo that has waited long enough. Returns when to look again. */
int64_t acks_check(struct path_state *path);

#endif
