/* From a packet to its session and its frames. Nothing in a packet is trusted. */
#ifndef VERVE_TRANSPORT_RECEIVE_H
#define VERVE_TRANSPORT_RECEIVE_H

#include <stdbool.h>
#include <stddef.h>

/* The link's `packet` upcall; `arg` is the engine. */
void receive_packet(void *arg, const void *data, size_t len, bool marked);

#endif
