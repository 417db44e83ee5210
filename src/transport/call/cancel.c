#include "transport/call/cancel.h"

#include "transport/call/dispatch.h"

#include <errno.h>

static void mark_cancelled(struct verve_request *request, int status)
{
    request_hold_connection(request);
    request->cancel_status = status;
    atomic_store_explicit(&request->cancelled, true, memory_order_relaxed);
    if (request->transfer && request->transfer->parts[PART_BODY].state == PART_MOVING)
        request_end_body(request->transfer, status);
}

/* The client has stopped watching the call, so whatever frees its slot must be tracked. */
void request_on_cancel(struct connection *connection, const struct frame_header *frame)
{
    const struct slot *slot = &connection->table.slots[frame->slot];
    if (frame->sequence != slot->sequence && !slot_claim(connection, frame))
        return;
    struct verve_request *request = slot->owner;
    if (!request)
        request_send_outcome(connection, frame, OUTCOME_CANCELLED);
    else if (request_is_the_applications(request))
        mark_cancelled(request, -ECANCELED);
    else
        request_refuse(request, OUTCOME_CANCELLED);
}

void requests_detach_all(struct connection *connection)
{
    for (uint32_t i = 0; i < connection->table.request_slots; i++) {
        struct verve_request *request = connection->table.slots[i].owner;
        if (request && request_is_the_applications(request)) {
            mark_cancelled(request, connection->path.error);
            list_append(&connection->detached, &request->detached);
        } else if (request) {
            request_retire(request);
        }
    }
}

void requests_abandon_detached(struct connection *connection)
{
    connection_hold(connection);
    list_for_each (node, &connection->detached)
        request_retire(container_of(node, struct verve_request, detached));
    connection_release(connection);
}
