/* What takes rails down and brings them back: the link, the peer, the port and the timer. */
#ifndef VERVE_TRANSPORT_RAIL_FAILOVER_H
#define VERVE_TRANSPORT_RAIL_FAILOVER_H

#include "transport/rail/rails.h"

/* Just after path_start. */
void failover_start(struct path_state *path, bool is_client,
                    const struct transport_parameters *parameters);

/* The link's path_failed. */
void failover_on_failure(struct path_state *path, bool is_client, int error);

/* For each probe of a stalled path. Returns whether to ping the peer's loop on the control
 * connection. */
bool failover_on_stall(struct path_state *path);
void failover_on_pong(struct path_state *path, bool is_client, bool peer_is_busy);

/* A FRAME_RAIL_*, from a packet or the control connection. Returns false if it is malformed. */
bool failover_on_frame(struct path_state *path, bool is_client, const struct frame_header *frame);

/* One of this end's NICs has become usable or unusable. */
void failover_on_port(struct path_state *path, unsigned nic);

/* Does what is due, and returns when to look again. */
int64_t failover_check(struct path_state *path);

#endif
