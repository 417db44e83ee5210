/*
 * Tells a dead peer from a busy one, and both from a broken data path. The control thread's
 * heartbeats show that the peer's process lives; an answered ping on the channel shows that its
 * loop polls; a packet shows that the data path works. Each verdict counts unanswered tries as well
 * as time, so that a pause of our own loop is never held against the peer.
 */
#ifndef VERVE_RPC_LIVENESS_H
#define VERVE_RPC_LIVENESS_H

#include "rpc/message.h"
#include "rpc/session.h"

void liveness_on_silence(struct verve_session *session, int64_t silent_ns);
void liveness_on_ping(struct verve_session *session);
void liveness_on_pong(struct verve_session *session, const uint8_t *message, size_t len);

/* These two return the error that ends the session, or 0. The first is for a silent control
 * connection, and says when to look again; the second, for each probe of the data path. */
int liveness_check(struct verve_session *session, int64_t *next);
int liveness_on_stall(struct verve_session *session, bool wants_ping);

/* For each step of a drain: how many in a row have passed with nothing received or sent in bulk,
 * while the session waited for its peer. */
int liveness_count_quiet(struct verve_session *session, bool waits_for_peer);

int liveness_silent_error(const struct verve_session *session);

#endif
