/*
 * Call timeouts, at no cost to a call that meets none. Submitting reads no clock, so a timeout runs
 * from the next turn of the loop: from the call's first packet, or from when it is seen waiting.
 * A session looks through its calls only when one of them could have expired.
 */
#ifndef VERVE_TRANSPORT_DEADLINES_H
#define VERVE_TRANSPORT_DEADLINES_H

#include "transport/call.h"

/* Before a call with this timeout is queued. */
void deadlines_note_timeout(struct session *session, int64_t timeout);

/* Start the clocks of calls that cannot go now: waiting ones next turn, and unsent ones at once. */
void deadlines_start_soon(struct session *session);
void deadlines_start_unsent(struct session *session);

/* The time that the call has left, for its frame. */
uint32_t deadline_to_wire(const struct session *session, struct call_state *state);

/* Before the call's frame is sent again. */
void deadline_refresh(struct session *session, struct call_state *state);

/* Aborts the calls that have expired, and returns when to look again. */
int64_t deadlines_check(struct session *session);

#endif
