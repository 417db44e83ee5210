/* From a name to a connected socket. Guarded by control_lock. */
#ifndef VERVE_CONTROL_CONNECTOR_H
#define VERVE_CONTROL_CONNECTOR_H

#include "control/address.h"
#include "control/connection.h"

int connector_start(struct tcp_connection *connection, const struct host_port *name);

/* Makes what progress it can while CONNECTION_CONNECTING. */
void connector_advance(struct tcp_connection *connection);
void connector_release(struct tcp_connection *connection);

#endif
