/* The clients of an endpoint. The sessions of one control connection are one peer. */
#ifndef VERVE_RPC_PEERS_H
#define VERVE_RPC_PEERS_H

#include "rpc/session.h"

/* For an accepted session, by its `peer` address. */
int peer_join(struct verve_session *session);
void peer_leave(struct verve_session *session);

/* For an endpoint at max_sessions: a session to end in favour of a new one from `address`, or NULL.
 * It is an idle one of the peer that has most, if that has over twice as many. */
struct verve_session *peers_find_surplus(struct verve_endpoint *endpoint, const char *address);

#endif
