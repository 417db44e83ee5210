/*
 * Makes and replaces a connection's bulk QPs: one for each direction on each rail, when first
 * needed. One that fails, or whose unwanted chunks do not drain, is destroyed, and only then are
 * its other chunks granted again.
 */
#ifndef VERVE_TRANSPORT_BULK_BULK_QP_H
#define VERVE_TRANSPORT_BULK_BULK_QP_H

#include "transport/bulk/part.h"

/* The owner then sets `find_part` and `places`. */
void bulk_context_init(struct bulk_context *context, struct scheduler *scheduler);

/* Whether the part's range should go by bulk QPs, for the end that decides. */
bool bulk_qps_suit(struct part *part);

/* Starts to receive the part. */
void bulk_qps_pull(struct part *part);

/* A FRAME_BULK_QP_*. Returns false if it is malformed. */
bool bulk_qps_on_frame(struct bulk *bulk, const struct frame_header *frame);

/* Does what is due, and returns when to look again. */
int64_t bulk_qps_check(struct bulk *bulk);

/* Every part is stopped by now. */
void bulk_qps_close(struct bulk *bulk);

/* The link's upcalls. */
void bulk_qp_chunk_done(void *owner, size_t len);
void bulk_qp_failed(void *owner, int error);
void bulk_qp_closed(void *owner);

#endif
