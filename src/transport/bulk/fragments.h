/* A part as a run of packets. The functions that take a frame return false if it is malformed. */
#ifndef VERVE_TRANSPORT_BULK_FRAGMENTS_H
#define VERVE_TRANSPORT_BULK_FRAGMENTS_H

#include "transport/bulk/part.h"

/* Queues the unscheduled fragments. */
void fragments_start_sending(struct part *part);

/* A connection's first large replies wait for this, since its client may be ready for only a packet
 * or two for each call. */
void fragments_on_reply_rts_acked(struct transfer *transfer);

/* Sends up to *budget packets. Returns whether only that or the link's room stopped it. */
bool fragments_send(struct bulk *bulk, int *budget);

bool fragments_on_cts(struct bulk *bulk, const struct frame_header *frame);

/* Drops those in flight or lost. */
void fragments_forget(struct part *part);

/* Gets ready to receive, and asks for what is not unscheduled. */
void fragments_pull(struct part *part);

bool fragment_receive(struct bulk *bulk, const struct frame_header *frame);

#endif
