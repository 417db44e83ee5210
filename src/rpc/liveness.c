/*
 * Tells a dead peer from a busy one, and both from a broken data path. The control thread's
 * heartbeats show that the peer's process lives; an answered poke shows that its loop turns; a
 * packet shows that the data path works. Each verdict counts unanswered tries as well as time, so
 * that a pause of our own loop is never held against the peer.
 */
#include "rpc/session.h"

#include "base/error.h"

#include <errno.h>

#define PROBES_TO_CONVICT 2
#define POKES_TO_CONVICT  3

static uint64_t packets_received(const struct verve_session *session)
{
    return counter_get(&session->core.counters, VERVE_PACKETS_RECEIVED);
}

void liveness_on_silence(void *owner, int64_t silent_ns)
{
    struct verve_session *session = owner;
    int64_t now = clock_now();
    session->liveness.heard_at = silent_ns ? MAX(now - silent_ns, 1) : 0;
    session->liveness.packets = packets_received(session);
    session->liveness.unanswered = 0;
    if (silent_ns)
        session_set_alarm(&session->core, now);
}

int liveness_silent_error(const struct verve_session *session)
{
    return fail(-EHOSTDOWN,
                "%s has been silent on both the control connection and the data path (peer_timeout "
                "is %g ms): its host is down or cut off, or its process is stopped",
                session->core.name, (double)session->core.engine->peer_timeout / MILLISECOND);
}

void liveness_check(struct verve_session *session)
{
    struct liveness *liveness = &session->liveness;
    struct session *core = &session->core;
    int64_t now = core->engine->now;
    int64_t step = core->engine->peer_timeout / 8;
    if (packets_received(session) != liveness->packets) {
        liveness->packets = packets_received(session);
        liveness->heard_at = now - step;
        liveness->unanswered = 0;
    }
    /* A little early, so that calls have failed by the time peer_timeout is over. */
    int64_t verdict_at = liveness->heard_at + core->engine->peer_timeout - step / 2;
    if (now >= verdict_at && liveness->unanswered >= PROBES_TO_CONVICT) {
        if (session_is_up(core))
            session_break(core, liveness_silent_error(session));
        else
            session_try_again(session, liveness_silent_error(session));
        return;
    }
    if (session_is_up(core))
        session_probe(core);
    liveness->unanswered++;
    session_set_alarm(core, now < verdict_at ? MIN(now + step, verdict_at) : now + step);
}

static void send_type(struct verve_session *session, enum channel_message type)
{
    uint8_t message = type;
    channel_send(session->channel, &message, sizeof(message));
}

void liveness_on_poke(struct verve_session *session, enum channel_message type)
{
    if (type == MESSAGE_POKE) {
        send_type(session, MESSAGE_POKED);
    } else if (session->liveness.poke_outstanding) {
        session->liveness.poke_outstanding = false;
        session->liveness.pokes++;
    }
}

void liveness_on_stall(struct session *core)
{
    struct verve_session *session = session_of(core);
    struct liveness *liveness = &session->liveness;
    int64_t stalled = core->engine->now - core->stalled_since;
    if (liveness->poked_stall != core->stalled_since) {
        liveness->poked_stall = core->stalled_since;
        liveness->pokes = 0;
    }
    if (liveness->pokes >= POKES_TO_CONVICT && stalled >= core->engine->peer_timeout * 7 / 8) {
        session_break(
            core, fail(-EHOSTUNREACH,
                       "%s answers on the control connection, but the %s data path has carried "
                       "nothing for %.0f ms: check that the GIDs can reach each other, that both "
                       "hosts and the switches agree on the MTU, and that traffic class %u is "
                       "not filtered or paused",
                       core->name, verve_transport_name(core->link->transport),
                       (double)stalled / MILLISECOND, session->tos));
    } else if (stalled >= core->engine->peer_timeout / 4 && session->channel &&
               !liveness->poke_outstanding) {
        liveness->poke_outstanding = true;
        send_type(session, MESSAGE_POKE);
    }
}
