/* Ending requests from outside: for a cancel, a deadline or the end of their connection. */
#ifndef VERVE_TRANSPORT_CALL_CANCEL_H
#define VERVE_TRANSPORT_CALL_CANCEL_H

#include "transport/call/request.h"

void request_on_cancel(struct connection *connection, const struct frame_header *frame);

/* The `expire` of request->expiry. */
void request_expire(struct timer *timer);

/* These two are for any thread. After the second, the callback runs no more, except under the
 * caller. */
int request_set_callback(struct verve_request *request, verve_cancelled *callback, void *arg);
void request_clear_callback(struct verve_request *request, bool on_loop);
void requests_run_callbacks(struct call_context *context);

void requests_detach_all(struct connection *connection);

/* Retires those that the application never answered. For closing the endpoint. */
void requests_abandon_detached(struct connection *connection);

#endif
