/* Requests whose data is more than one frame, within the endpoint's max_reassembly. */
#ifndef VERVE_TRANSPORT_REASSEMBLY_H
#define VERVE_TRANSPORT_REASSEMBLY_H

#include "transport/request.h"

/* Returns false if the frame is malformed. */
bool reassembly_on_head(struct session *session, const struct frame *frame);

/* All of the data has arrived: runs the handler. */
void reassembly_complete(struct transfer *transfer);

/* Harmless on a transfer that is not being assembled. */
void reassembly_leave(struct transfer *transfer);

/* Memory was freed. */
void reassembly_note_room(struct engine *engine);

/* Gives room to waiting requests, oldest first. */
void reassembly_admit(struct engine *engine);

#endif
