/* Signs that requests have piled up in the receive ring, and the watch that then empties it. */
#ifndef VERVE_TRANSPORT_CALL_PAUSES_H
#define VERVE_TRANSPORT_CALL_PAUSES_H

#include "transport/call/request.h"

/* Below this, queueing and refusing requests costs more goodput than answering them late. */
#define QUICK_IN_OVERLOAD MICROSECOND

/* How long inline handlers keep the loop from its ring. A longer gap is a pause. */
#define SLICE (100 * MICROSECOND)

/* The clock has jumped from `paused_at` to `now`. */
void pause_note(struct call_context *context, int64_t paused_at, int64_t now);

/* The call timed out, though it was answered at sight. So it may have waited in the ring, of which
 * a loop that never pauses has no other sign. */
void pause_note_late_reply(struct verve_request *request);

/* During a watch: whether the request need not be queued. */
bool pause_is_harmless(const struct verve_request *request, const struct method *method);

/* During a watch: counts time in the ring against the request. */
void pause_backdate(struct verve_request *request, const struct request_queue *queue);

/* Whether the queues may be served, after a poll of the links that began at `polled_at`. */
bool pause_is_over(struct call_context *context, int64_t polled_at, bool emptied_ring);

#endif
