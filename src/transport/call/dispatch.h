/* From a request's frame to its slot, at most once. */
#ifndef VERVE_TRANSPORT_CALL_DISPATCH_H
#define VERVE_TRANSPORT_CALL_DISPATCH_H

#include "transport/call/request.h"

/* A NULL handler removes the method. */
int methods_set(struct server *server, uint16_t number, verve_handler *handler, void *arg,
                bool is_slow);

/* Refuses every new request from now on. */
void methods_drain(struct server *server);

void request_on_frame(struct path_state *path, const struct frame_header *frame);
void request_on_query(struct connection *connection, const struct frame_header *frame);

/* Moves the slot on to the frame's call, unless the frame is stale. */
bool slot_claim(struct connection *connection, const struct frame_header *frame);

/* A new request in the frame's slot; NULL if the frame is stale or has been refused. */
struct verve_request *request_admit(struct connection *connection,
                                    const struct frame_header *frame);

#endif
