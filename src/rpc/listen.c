/* Starting to take sessions, and draining them. */
#include "rpc/session.h"

#include "base/error.h"
#include "rpc/liveness.h"
#include "transport/call/dispatch.h"
#include "transport/engine/lifecycle.h"

#include <errno.h>

/* The least that a drain waits for acknowledgements once all is sent. A client that waits for a
 * reply is polling and answers; one that is not polling may never do so. */
#define LEAST_LINGER (250 * MILLISECOND)
#define LINGER_STEPS 8

int verve_listen(verve_endpoint *endpoint, const char *address)
{
    BORROW(endpoint);
    if (!is_owner(endpoint))
        return refuse_thread(endpoint);
    if (endpoint->closing || endpoint->engine.calls.server.draining)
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

/* Ends the sessions whose clients have moved nothing for too many steps. Returns whether any other
 * still has work. */
static bool check_work(struct verve_endpoint *endpoint, bool step_ended)
{
    bool any = false;
    list_for_each (node, &endpoint->sessions) {
        struct verve_session *session = session_at(node);
        enum connection_work work =
            session->connector ? WORK_NONE : connection_work(&session->connection);
        any |= work != WORK_NONE;
        if (any && !step_ended)
            break;
        if (step_ended && !session->connector &&
            liveness_count_quiet(session, work == WORK_OF_PEER) > LINGER_STEPS)
            session_close(session);
    }
    return any;
}

/* Time is counted in steps, so that a long handler is not held against the clients. */
static bool finish_requests(struct verve_endpoint *endpoint, int64_t linger, int64_t deadline)
{
    int64_t step_ends = 0;
    for (verve_poll(endpoint);; loop_wait(endpoint, MIN(deadline, step_ends))) {
        int64_t now = clock_now();
        bool step_ended = now >= step_ends;
        step_ends = step_ended ? now + linger / LINGER_STEPS : step_ends;
        if (!check_work(endpoint, step_ended))
            return true;
        if (now >= deadline)
            return false;
    }
}

static bool any_unconfirmed(struct verve_endpoint *endpoint)
{
    list_for_each (node, &endpoint->sessions)
        if (!session_at(node)->connector &&
            connection_is_unconfirmed(&session_at(node)->connection))
            return true;
    return false;
}

static bool confirm_replies(struct verve_endpoint *endpoint, int64_t deadline)
{
    list_for_each (node, &endpoint->sessions)
        if (!session_at(node)->connector)
            connection_confirm(&session_at(node)->connection);
    for (verve_poll(endpoint); any_unconfirmed(endpoint); loop_wait(endpoint, deadline))
        if (clock_now() >= deadline)
            return false;
    return true;
}

static void begin_draining(struct verve_endpoint *endpoint)
{
    stop_listening(endpoint);
    methods_drain(&endpoint->engine.calls.server);
    list_for_each (node, &endpoint->sessions)
        if (!session_at(node)->connector)
            session_send_goaway(session_at(node));
}

static int drain(struct verve_endpoint *endpoint, int64_t timeout_ns)
{
    int64_t deadline = deadline_after(clock_now(), timeout_ns);
    /* Longer than one of RC's retries. */
    int64_t linger = MAX(LEAST_LINGER, endpoint->settings.peer_timeout / 4);
    if (!endpoint->engine.calls.server.draining)
        begin_draining(endpoint);
    if (!finish_requests(endpoint, linger, deadline))
        return fail(-ETIMEDOUT, "some requests are still unanswered, or their replies unsent");

    /* Twice, since the first answer may be to an older probe. */
    int64_t give_up_at = clock_now() + linger;
    for (int round = 0; round < 2; round++)
        if (!confirm_replies(endpoint, MIN(deadline, give_up_at)) && deadline < give_up_at)
            return fail(-ETIMEDOUT, "every reply is sent, but some clients have not confirmed it");
    return 0;
}

int verve_drain(verve_endpoint *endpoint, int64_t timeout_ns)
{
    bool had_thread = loop_thread_stop(endpoint);
    if (!may_poll(endpoint))
        return refuse_thread(endpoint);
    int error = drain(endpoint, timeout_ns);
    int restart_error = had_thread ? verve_start(endpoint) : 0;
    return restart_error ? restart_error : error;
}
