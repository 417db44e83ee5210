/* From a packet to its connection and its frames. Nothing in a packet is trusted. */
#ifndef VERVE_TRANSPORT_ENGINE_RECEIVE_H
#define VERVE_TRANSPORT_ENGINE_RECEIVE_H

#include "transport/bulk/part.h"

/* The link's `packet` upcall; `arg` is the engine. */
packet_upcall receive_packet;

/* The same, for a poll that knows its link's kind. */
packet_upcall receive_datagram, receive_reliably;

/* For struct bulk_context. */
struct part *receive_find_part(struct bulk *bulk, const struct frame_header *frame);

/* Fetches the cache lines that the packet's session will need. */
packet_hint receive_prefetch;

#endif
