/* Starts and stops the parts of a large message, by fragments or over a bulk QP. */
#ifndef VERVE_TRANSPORT_BULK_TRANSFER_H
#define VERVE_TRANSPORT_BULK_TRANSFER_H

#include "transport/bulk/part.h"

/* Whether the connection could move a body there, or while it is not up, any could. Any thread. */
int bulk_check_memory(const struct bulk *bulk, bool is_up, const struct iovec *iov, int count);

/* Sets the sentence for its -EOPNOTSUPP, and returns that. */
int bulk_explain_unreachable(const struct bulk *bulk);

struct transfer *transfer_new(struct bulk *bulk, struct frame *rts);

/* Only after it has settled, or before any part began. Harmless on NULL. */
void transfer_free(struct transfer *transfer);

/* Turns transfer->rts into a message's RTS, and starts to send its parts. `first` is PART_DATA or
 * PART_OF_REPLY, whose `memory` and its body's are set. False if out of memory. */
bool transfer_send(struct transfer *transfer, enum part_id first, part_callback *on_complete);

/* Checks an RTS. Its data is at *data, or if that is NULL follows as a part. */
const struct message_sizes *transfer_read_rts(const struct frame_header *frame, const void **data);

/* The receiver notes the sizes from an RTS. */
void transfer_expect(struct transfer *transfer, enum part_id first,
                     const struct message_sizes *sizes);

/* For a request's body that is not moving: what to receive next, and where. False if out of memory.
 */
bool part_choose_range(struct part *part, uint32_t first, uint32_t len, const struct iovec *place,
                       int count);

/* Starts to receive into the part's `memory`, or fails the path. */
void part_receive(struct part *part, part_callback *on_complete);

void part_stop(struct part *part);

/* Stops every part, and calls `settled` from transfers_settle once the NIC has let go. */
void transfer_settle(struct transfer *transfer, void (*settled)(struct transfer *transfer));
void transfers_settle(struct bulk_context *context, struct scheduler *scheduler);

/* Has the link ready for a large message's fragments, and as many acknowledgements. */
static inline void bulk_expect(struct bulk *bulk)
{
    path_expect(bulk->path, 2 * bulk->path->window);
}

#endif
