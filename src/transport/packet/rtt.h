/*
 * A path's round trip. Acknowledgements that were asked for give samples. Small calls ask for none,
 * so now and then one of them carries a timestamp, which the reply's packet echoes.
 */
#ifndef VERVE_TRANSPORT_PACKET_RTT_H
#define VERVE_TRANSPORT_PACKET_RTT_H

#include "transport/packet/path_state.h"

/* ns; how long an acknowledgement or an echo waits for traffic to ride on. */
#define ACK_DELAY MILLISECOND

/* ns; the least that a probe timeout lies above the round trip. */
#define PTO_MARGIN (100 * MICROSECOND)

void rtt_add_sample(struct path_state *path, int64_t sample);

/* ns without an answer before a probe, if the peer was asked to answer at once. */
int64_t rtt_pto(const struct path_state *path);

/* The next packet with room for it carries a timestamp. */
void rtt_request_timestamp(struct path_state *path);

/* Writes the timestamp or echo that is due, if any, and returns its length. */
size_t rtt_write_frame(struct path_state *path, void *at, size_t room);
void rtt_on_frame(struct path_state *path, const struct frame_header *frame);

#endif
