/* Which of the controls at one address gets a new channel. Guarded by control_lock. */
#ifndef VERVE_CONTROL_ROUTE_H
#define VERVE_CONTROL_ROUTE_H

#include "control/connection.h"

/* Gives the channel that an OPEN asks for to one of the controls, or refuses it. */
void listener_route(struct tcp_connection *connection, const struct tcp_frame *open);

#endif
