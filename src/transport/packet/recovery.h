/*
 * What became of our packets. One is lost only when a later one is acknowledged. A timeout sends a
 * short probe, never a large frame, so a peer that is merely slow causes no retransmission.
 *
 * Probes cannot keep each other going: the answer to one is never probed for, each path backs off,
 * and the endpoint sends them no faster than they are answered, beyond a slow trickle.
 */
#ifndef VERVE_TRANSPORT_PACKET_RECOVERY_H
#define VERVE_TRANSPORT_PACKET_RECOVERY_H

#include "transport/packet/rtt.h"

/* Returns whether the header showed a packet to be lost. */
bool recovery_on_ack(struct path_state *path, const struct packet_header *header);
void recovery_on_ping(struct path_state *path, const struct frame_header *frame);
void recovery_note_loss(struct path_state *path);

/* Whether loss was seen so lately that an early probe is worth it, though handlers may be slow. */
bool recovery_is_lossy(const struct scheduler *scheduler, int64_t lost_at);

/* ns to wait for an answer after `backoff` probes. */
int64_t recovery_wait(const struct path_state *path, bool is_prompt, unsigned backoff);

/* Asks for a probe if an acknowledgement is overdue, and returns when to look again. */
int64_t recovery_check(struct path_state *path);

/* Its link path's send queue is full, which is a stall if it lasts. */
void recovery_note_full(struct path_state *path);

/* After path_move: sends again all that is tracked. */
void recovery_on_move(struct path_state *path);

/* The peer has shown that it answers, so the endpoint may send that many probes more. */
void recovery_refund(struct scheduler *scheduler, unsigned probes);

/* Joins scheduler->probing. */
void recovery_want_probe(struct path_state *path);

/* Whether the path that has left that list still needs a ping for the packet layer's own sake. */
bool recovery_take_overdue(struct path_state *path);

/* Charges the endpoint for one probe, which is the path's next packet or else a ping. */
void recovery_probe(struct path_state *path, bool ping);

/* Asks the peer for a sign of life, at once and free of charge. */
void recovery_ping(struct path_state *path);

/* When the first of the probes went that are all unanswered; 0: there is none. */
static inline int64_t recovery_stalled_since(const struct path_state *path)
{
    return path->stalled_ack == path->peer_ack ? path->stalled_since : 0;
}

/* Whether the header says that packet `number` has not arrived. */
static inline bool recovery_is_missing(const struct packet_header *header, uint32_t number)
{
    uint32_t bit = header->ack - number - 1;
    return bit < SACK_BITS && header->sack_bitmap >> bit & 1;
}

#endif
