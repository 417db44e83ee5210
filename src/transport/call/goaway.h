/* A client's calls when its server drains. Those that the server did not take wait for the next. */
#ifndef VERVE_TRANSPORT_CALL_GOAWAY_H
#define VERVE_TRANSPORT_CALL_GOAWAY_H

#include "transport/call/call.h"

/* Starts no more calls on this path. */
void calls_begin_draining(struct connection *connection);

/* The server took the slot's calls up to `sequence`, and takes no others. */
void call_on_goaway(struct connection *connection, uint32_t slot, uint32_t sequence);

bool calls_any_active(const struct connection *connection);

#endif
