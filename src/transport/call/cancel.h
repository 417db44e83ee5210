/* Ending requests from outside: for a cancel, or for the end of their connection. */
#ifndef VERVE_TRANSPORT_CALL_CANCEL_H
#define VERVE_TRANSPORT_CALL_CANCEL_H

#include "transport/call/request.h"

void request_on_cancel(struct connection *connection, const struct frame_header *frame);

void requests_detach_all(struct connection *connection);

/* Retires those that the application never answered. For closing the endpoint. */
void requests_abandon_detached(struct connection *connection);

#endif
