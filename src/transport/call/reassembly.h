/* Requests whose data is more than one frame, within max_reassembly and their peer's share. */
#ifndef VERVE_TRANSPORT_CALL_REASSEMBLY_H
#define VERVE_TRANSPORT_CALL_REASSEMBLY_H

#include "transport/call/request.h"

/* Returns false if the frame is malformed. */
bool reassembly_on_rts(struct connection *connection, const struct frame_header *frame);

/* Gives room to waiting requests, oldest first. Due when `room_changed` is set. */
void reassembly_admit(struct call_context *context);

#endif
