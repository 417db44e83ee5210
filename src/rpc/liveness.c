#include "rpc/liveness.h"

#include "base/error.h"
#include "transport/packet/recovery.h"
#include "transport/rail/failover.h"

#include <errno.h>

#define PROBES_TO_CONVICT 2
#define PONGS_TO_CONVICT  3

static uint64_t packets_received(const struct verve_session *session)
{
    return counter_get(&session->connection.path.counters, VERVE_PACKETS_RECEIVED);
}

void liveness_on_silence(struct verve_session *session, int64_t silent_ns)
{
    session->liveness.heard_at = silent_ns ? MAX(clock_now() - silent_ns, 1) : 0;
    session->liveness.packets = packets_received(session);
    session->liveness.unanswered = 0;
}

int liveness_silent_error(const struct verve_session *session)
{
    const struct path_state *path = &session->connection.path;
    return fail(-EHOSTDOWN,
                "%s has been silent on both the control connection and the data path (peer_timeout "
                "is %g ms): its host is down or cut off, or its process is stopped",
                path->name, (double)path->scheduler->peer_timeout / MILLISECOND);
}

int liveness_check(struct verve_session *session, int64_t *next)
{
    struct liveness *liveness = &session->liveness;
    struct path_state *path = &session->connection.path;
    int64_t now = path->scheduler->now;
    int64_t step = path->scheduler->peer_timeout / 8;
    if (packets_received(session) != liveness->packets) {
        liveness->packets = packets_received(session);
        liveness->heard_at = now - step;
        liveness->unanswered = 0;
    }
    /* A little early, so that calls have failed by the time peer_timeout is over. */
    int64_t verdict_at = liveness->heard_at + path->scheduler->peer_timeout - step / 2;
    if (now >= verdict_at && liveness->unanswered >= PROBES_TO_CONVICT)
        return liveness_silent_error(session);
    if (path_is_up(path))
        recovery_ping(path);
    liveness->unanswered++;
    *next = now < verdict_at ? MIN(now + step, verdict_at) : now + step;
    return 0;
}

/* On shared memory a reply moves with no packet in return; elsewhere probes go out whether it moves
 * or not. */
int liveness_count_quiet(struct verve_session *session, bool waits_for_peer)
{
    struct liveness *liveness = &session->liveness;
    const struct path_state *path = &session->connection.path;
    uint32_t bytes = (uint32_t)(counter_get(&path->counters, VERVE_BYTES_RECEIVED) +
                                (path->local ? counter_get(&path->counters, VERVE_BYTES_SENT) : 0));
    bool is_in_repair = !rails_ready(path) &&
                        path->scheduler->now - path->rails->lost_at < path->scheduler->peer_timeout;
    liveness->quiet_steps = waits_for_peer && !is_in_repair && bytes == liveness->quiet_bytes
                                ? liveness->quiet_steps + 1
                                : 0;
    liveness->quiet_bytes = bytes;
    return liveness->quiet_steps;
}

void liveness_on_ping(struct verve_session *session)
{
    uint8_t pong[] = {MESSAGE_PONG, session_endpoint(session)->polled >= LINK_BATCH};
    channel_send(session->channel, pong, sizeof(pong));
}

void liveness_on_pong(struct verve_session *session, const uint8_t *message, size_t len)
{
    if (!session->liveness.ping_outstanding)
        return;
    session->liveness.ping_outstanding = false;
    session->liveness.pongs += session->liveness.pongs < UINT8_MAX;
    failover_on_pong(&session->connection.path, session->connector, len > 1 && message[1]);
}

int liveness_on_stall(struct verve_session *session, bool wants_ping)
{
    struct liveness *liveness = &session->liveness;
    const struct path_state *path = &session->connection.path;
    int64_t stalled = path->scheduler->now - path->stalled_since;
    if (liveness->pinged_stall != path->stalled_since) {
        liveness->pinged_stall = path->stalled_since;
        liveness->pongs = 0;
    }
    if (liveness->pongs >= PONGS_TO_CONVICT && stalled >= path->scheduler->peer_timeout * 7 / 8)
        return rails_silent_error(path, path->stalled_since);
    bool is_due = wants_ping || stalled >= path->scheduler->peer_timeout / 4;
    if (is_due && session->channel && !liveness->ping_outstanding) {
        liveness->ping_outstanding = true;
        channel_send(session->channel, &(uint8_t){MESSAGE_PING}, 1);
    }
    return 0;
}
