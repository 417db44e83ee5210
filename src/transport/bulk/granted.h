/* The sender's side of a bulk QP: it sends exactly the chunks that it is granted, in order. */
#ifndef VERVE_TRANSPORT_BULK_GRANTED_H
#define VERVE_TRANSPORT_BULK_GRANTED_H

#include "transport/bulk/bulk_qp_end.h"

/* Returns false if the frame is malformed. */
bool granted_on_frame(struct bulk *bulk, const struct frame_header *frame);

/* Posts what the end's depth and the bounce buffers allow. */
void granted_send(struct bulk_qp_end *end);

void granted_on_sent(struct bulk_qp_end *end);

#endif
