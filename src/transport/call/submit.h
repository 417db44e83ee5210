/* From a submitted call to its request's frame, by way of the queue if no slot is free. */
#ifndef VERVE_TRANSPORT_CALL_SUBMIT_H
#define VERVE_TRANSPORT_CALL_SUBMIT_H

#include "transport/call/call.h"
#include "transport/call/slots.h"

/* The first never looks whether the endpoint is observed. */
int call_submit(struct connection *connection, struct verve_call *call);
int call_submit_slowly(struct connection *connection, struct verve_call *call);

/* The steps of the second: what any thread can check, then `manage` or call_queue. */
int call_check_struct(struct verve_call *call);
int call_route(struct connection *connection, struct verve_call *call, bool is_prepared);

/* Whether the connection would take the call now; and the same, queueing it. */
int call_check(const struct connection *connection, const struct verve_call *call);
int call_queue(struct connection *connection, struct verve_call *call);

/* Returns false if it is not in flight, or has its result. */
bool call_cancel(struct verve_call *call);

/* Ends a waiting or active call with `status`. Its callback runs from the deferred work. */
void call_abort(struct verve_call *call, int status);

/* Gives free slots to waiting calls. */
void calls_start(struct connection *connection);

/* A call has timed out while others wait for a slot. */
void calls_note_overload(struct connection *connection);

/* Those that wait for a slot. */
void calls_move(struct connection *from, struct connection *to);

/* For struct call_context. */
bool call_retry(struct verve_call *call);

/* Queues a one-frame request again, tracked if it is long. Its frame is not queued or tracked. */
void call_resend(struct call_state *state);

static inline bool calls_are_full(const struct connection *connection)
{
    return (!slots_any_free(&connection->table) || connection->path.error) &&
           connection->table.waiting_count >= connection->max_queued;
}

#endif
