/* Starting to take sessions, and draining them. */
#include "rpc/session.h"

#include "base/error.h"
#include "transport/call/dispatch.h"
#include "transport/engine/lifecycle.h"

#include <errno.h>

/* The least that a drain waits for acknowledgements once all is sent. A client that waits for a
 * reply is polling and answers; one that is not polling may never do so. */
#define LEAST_LINGER (250 * MILLISECOND)

int verve_listen(verve_endpoint *endpoint, const char *address)
{
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    if (endpoint->closing || endpoint->engine.calls.draining)
        return fail(-ESHUTDOWN, "the endpoint is draining or closing");
    if (endpoint->address[0])
        return fail(-EALREADY, "the endpoint already listens at %s", endpoint->address);
    char bound[ADDRESS_TEXT_SIZE];
    int error = control_listen(endpoint->control, address, bound);
    if (!error)
        memcpy(endpoint->address, bound, sizeof(bound));
    return error;
}

void stop_listening(struct verve_endpoint *endpoint)
{
    if (endpoint->address[0])
        control_stop_listening(endpoint->control);
    endpoint->address[0] = 0;
}

static bool any_accepted(struct verve_endpoint *endpoint, bool (*test)(const struct connection *))
{
    list_for_each (node, &endpoint->sessions)
        if (!session_at(node)->connector && test(&session_at(node)->connection))
            return true;
    return false;
}

/* Returns false if the deadline came first. */
static bool run_while_any(struct verve_endpoint *endpoint, bool (*test)(const struct connection *),
                          int64_t deadline)
{
    verve_poll(endpoint);
    while (any_accepted(endpoint, test)) {
        if (clock_now() >= deadline)
            return false;
        loop_wait(endpoint, deadline);
    }
    return true;
}

int verve_drain(verve_endpoint *endpoint, int64_t timeout_ns)
{
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    int64_t deadline = time_after(clock_now(), timeout_ns);
    stop_listening(endpoint);
    methods_drain(&endpoint->engine.calls);
    if (!run_while_any(endpoint, connection_is_busy, deadline))
        return fail(-ETIMEDOUT, "some requests are still unanswered, or their replies unsent");

    /* Longer than one of RC's retries. Twice, since the first answer may be to an older probe. */
    int64_t give_up_at = clock_now() + MAX(LEAST_LINGER, endpoint->settings.peer_timeout / 4);
    for (int round = 0; round < 2; round++) {
        list_for_each (node, &endpoint->sessions)
            if (!session_at(node)->connector)
                connection_confirm(&session_at(node)->connection);
        if (!run_while_any(endpoint, connection_is_unconfirmed, MIN(deadline, give_up_at)) &&
            deadline < give_up_at)
            return fail(-ETIMEDOUT, "every reply is sent, but some clients have not confirmed it");
    }
    return 0;
}
