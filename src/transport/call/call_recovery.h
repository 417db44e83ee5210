/*
 * Small calls ask for no acknowledgement, so the client alone watches for their loss. It asks about
 * a call that is late, or whose packets may be among those missing, and the server answers from the
 * slot.
 */
#ifndef VERVE_TRANSPORT_CALL_CALL_RECOVERY_H
#define VERVE_TRANSPORT_CALL_CALL_RECOVERY_H

#include "transport/call/call.h"

/* Whether only the client would notice the loss of its request or reply. */
static inline bool call_is_untracked(const struct call_state *state)
{
    return state->progress.phase == CALL_ACTIVE && !state->progress.promised &&
           !state->connection->path.local;
}

/* Queues a frame for each late call, and returns whether there was any. */
bool calls_probe(struct connection *connection);

/* Its packets have moved to another path, so any of them may be lost. */
void calls_on_move(struct connection *connection);

/* After a packet that showed one of ours to be lost, or that came after a gap. */
void calls_recover(struct connection *connection, const struct packet_header *header,
                   bool ours_lost, bool gap);

/* FRAME_WORKING or FRAME_RESEND. */
void call_on_query_answer(struct connection *connection, const struct frame_header *frame);

#endif
