/* What the control thread does for a connection: its input, timeouts and heartbeats. */
#ifndef VERVE_CONTROL_DISPATCH_H
#define VERVE_CONTROL_DISPATCH_H

#include "control/connection.h"

/* The callback of every connection's watcher. */
void connection_run(struct io_watcher *watcher, uint32_t events);

/* From the thread: reads and answers what has arrived, without waiting for epoll to say so. */
void connection_receive(struct tcp_connection *connection);

#endif
