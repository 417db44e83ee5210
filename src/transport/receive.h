/* From a packet to its session and its frames. Nothing in a packet is trusted. */
#ifndef VERVE_TRANSPORT_RECEIVE_H
#define VERVE_TRANSPORT_RECEIVE_H

#include "link/link.h"

/* The link's `packet` upcall; `arg` is the engine. */
packet_upcall receive_packet;

/* The same, for an engine all of whose sessions are on that kind of link. */
packet_upcall receive_datagram, receive_reliably;

#endif
