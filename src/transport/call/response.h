/* A reply's arrival at the client. */
#ifndef VERVE_TRANSPORT_CALL_RESPONSE_H
#define VERVE_TRANSPORT_CALL_RESPONSE_H

#include "transport/call/call.h"

void call_on_reply(struct path_state *path, const struct frame_header *frame);

/* Returns false if the frame is malformed. */
bool call_on_reply_rts(struct connection *connection, const struct frame_header *frame);

#endif
