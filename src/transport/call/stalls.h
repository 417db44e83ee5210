/* Takes memory back from peers that have stopped, and ends waits that may be deadlocks. */
#ifndef VERVE_TRANSPORT_CALL_STALLS_H
#define VERVE_TRANSPORT_CALL_STALLS_H

#include "base/timer_wheel.h"

/* The `expire` of server->stall_timer, which runs only while something waits. */
void stalls_tick(struct timer *timer);

#endif
