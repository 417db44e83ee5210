#include "transport/rail/failover.h"

#include "base/error.h"
#include "transport/packet/recovery.h"
#include "transport/rail/probes.h"
#include "transport/rail/setup.h"

#include <errno.h>
#include <string.h>

/* After so many failures, a spare rail is repaired only while the connection is in use. */
#define EAGER_ATTEMPTS 8
#define BUSY_BYTES     (16 * KIB) /* more than repairs themselves move */

/* How long a stall lasts before the other rails are asked, and the control connection; and how much
 * longer, once that has answered, before the path is replaced. */
#define STALL_TO_PROBE   MILLISECOND
#define STALL_TO_PING    (4 * MILLISECOND)
#define STALL_TO_REPLACE (40 * MILLISECOND)
#define BUSY_PEER_STALL  SECOND /* until then, our packets may only be waiting in its ring */

#define ERRNO_MAX 133

void failover_start(struct path_state *path, bool is_client,
                    const struct transport_parameters *parameters)
{
    unsigned count = MAX(parameters->nics, parameters->peer_nics);
    if (count < 2 || !path->link->replaceable)
        return;
    struct rails *rails = rails_create(path, is_client, count, parameters->nic, parameters->nics);
    if (rails)
        rails->at->client_nic = parameters->peer_nic;
}

/* NULL if its path cannot be replaced. Leaves verve_errmsg() alone unless it fails the path. */
static struct rails *rails_of(struct path_state *path, bool is_client)
{
    if (path->rails || !path->link->replaceable)
        return path->rails;
    return rails_create(path, is_client, 1, 0, 1);
}

void failover_on_failure(struct path_state *path, bool is_client, int error)
{
    struct rails *rails = rails_of(path, is_client);
    if (!rails) {
        path_fail(path, error);
        return;
    }
    for_each_rail (rail, rails)
        if (rail->state >= RAIL_UNPROVEN && rail->path->failed)
            rail_close(rails, rail, error, true);
}

static void replace_silent_path(struct path_state *path, bool is_client)
{
    struct rails *rails = rails_of(path, is_client);
    if (!rails)
        return;
    for_each_rail (rail, rails) {
        if (rail->state >= RAIL_UNPROVEN && rail->path == path->link_path) {
            rail_close(rails, rail, rails_silent_error(path, path->stalled_since), true);
            return;
        }
    }
}

/* It doubles, or a queue longer than it would have every new path replaced too. */
static int64_t replacement_wait(const struct path_state *path)
{
    const struct rail *rail = path->rails ? path->rails->at : NULL;
    while (rail && rail->path != path->link_path)
        rail++;
    int doublings =
        rail && !rail_is_stable(rail, path->scheduler->now) ? MIN(rail->failures, 4) : 0;
    return MAX(STALL_TO_REPLACE, 2 * rtt_pto(path)) << doublings;
}

bool failover_on_stall(struct path_state *path)
{
    int64_t now = path->scheduler->now;
    if (!path->link->replaceable)
        return false;
    if (now - path->stalled_since >= STALL_TO_PROBE)
        rails_probe(path);
    return now - path->stalled_since >= STALL_TO_PING &&
           (!path->suspected_at || now - path->suspected_at >= replacement_wait(path));
}

/* It takes two answers, since the peer may have paused after the first. */
void failover_on_pong(struct path_state *path, bool is_client, bool peer_is_busy)
{
    int64_t now = path->scheduler->now;
    int64_t since = recovery_stalled_since(path);
    if (!since || !path->link || !path->link->replaceable ||
        (peer_is_busy && now - since < BUSY_PEER_STALL))
        return;
    if (!path->suspected_at)
        path->suspected_at = now;
    else if (now - path->suspected_at >= replacement_wait(path))
        replace_silent_path(path, is_client);
}

void failover_on_port(struct path_state *path, unsigned nic)
{
    struct rails *rails = path->rails;
    if (!rails)
        return;
    for_each_rail (rail, rails) {
        if (rail->nic != nic)
            continue;
        if (path->scheduler->hooks->find(path, nic, false)) {
            rail->failures = 0;
            rail->due = 0;
            path_wake_by(path, 0);
        } else if (rail->state == RAIL_READY && rails->count > 1) {
            rail_doubt(rails, rail, -ENETDOWN, true);
        } else if (rail->state == RAIL_OFFERED) { /* nothing else would free a dead link of it */
            rail_close(rails, rail, -ENETDOWN, true);
        }
    }
}

static int peer_error(const struct rails *rails, uint32_t number)
{
    char text[128];
    int cause = number && number <= ERRNO_MAX ? (int)number : EPROTO;
    return fail(-EHOSTUNREACH, "%s has lost the data path at its own end: %s", rails->path->name,
                strerror_r(cause, text, sizeof(text)));
}

static void on_down(struct rails *rails, struct rail *rail, const struct frame_header *frame)
{
    if (frame->code && (rail->state != RAIL_CLOSED || rail->has_offer))
        rail_close(rails, rail, peer_error(rails, frame->value), false);
    else if (rail->state == RAIL_READY)
        rail_doubt(rails, rail, peer_error(rails, frame->value), false);
}

static void on_offer(struct rails *rails, struct rail *rail, const struct frame_header *frame)
{
    if (rail->state != RAIL_CLOSED)
        rail_close(rails, rail, peer_error(rails, ENOLINK), false);
    memcpy(&rail->offer, frame + 1, sizeof(rail->offer));
    rail->client_nic = (uint8_t)frame->code;
    rail->has_offer = true;
    path_wake_by(rails->path, 0);
}

/* Our own word that it is down may have crossed the proof. */
static void on_up(struct rails *rails, struct rail *rail)
{
    struct path_state *path = rails->path;
    if (rail->state < RAIL_UNPROVEN)
        rail_close(rails, rail, fail(-ENOLINK, "the path to %s is gone", path->name), true);
    else if (!path->scheduler->hooks->find(path, rail->nic, false))
        rail_doubt(rails, rail, -ENETDOWN, true);
    else
        rail_set_ready(rails, rail);
}

/* Each may come twice, and late. The epoch puts them in order. */
static void receive_as_server(struct rails *rails, struct rail *rail,
                              const struct frame_header *frame)
{
    int32_t ahead = serial_diff(frame->sequence, rail->epoch);
    if (ahead < (frame->type == FRAME_RAIL_DOWN ? 0 : 1))
        return;
    rail->epoch = frame->sequence;
    if (frame->type == FRAME_RAIL_OFFER)
        on_offer(rails, rail, frame);
    else if (frame->type == FRAME_RAIL_UP)
        on_up(rails, rail);
    else
        on_down(rails, rail, frame);
}

static void receive_as_client(struct rails *rails, struct rail *rail,
                              const struct frame_header *frame)
{
    if (frame->sequence != rail->epoch)
        return;
    if (frame->type == FRAME_RAIL_DOWN)
        on_down(rails, rail, frame);
    else if (rail->state == RAIL_OFFERED)
        rail_connect(rails, rail, (const struct link_address *)(frame + 1));
}

static bool is_well_formed(const struct frame_header *frame, bool is_client)
{
    switch (frame->type) {
    case FRAME_RAIL_OFFER:
    case FRAME_RAIL_ACCEPT:
        return is_client == (frame->type == FRAME_RAIL_ACCEPT) &&
               frame->len == sizeof(struct link_address);
    case FRAME_RAIL_UP:
        return !is_client;
    default:
        return frame->type == FRAME_RAIL_DOWN || frame->type == FRAME_RAIL_PROBE;
    }
}

bool failover_on_frame(struct path_state *path, bool is_client, const struct frame_header *frame)
{
    bool is_valid = frame->part < rail_count(path) && is_well_formed(frame, is_client);
    struct rails *rails = is_valid ? rails_of(path, is_client) : NULL;
    if (!rails)
        return false;
    struct rail *rail = &rails->at[frame->part];
    if (frame->type == FRAME_RAIL_PROBE)
        rail_on_probe(rails, rail, frame);
    else if (is_client)
        receive_as_client(rails, rail, frame);
    else
        receive_as_server(rails, rail, frame);
    return true;
}

/* Since the last look. */
static bool was_in_use(const struct path_state *path, struct rail *rail)
{
    const struct counters *counters = &path->counters;
    uint64_t bytes =
        counter_get(counters, VERVE_BYTES_SENT) + counter_get(counters, VERVE_BYTES_RECEIVED);
    uint32_t traffic = (uint32_t)(counter_get(counters, VERVE_CALLS) + bytes / BUSY_BYTES);
    bool was = traffic != rail->traffic;
    rail->traffic = traffic;
    return was;
}

/* Returns false if it can wait until the path's timer runs for another reason. */
static bool step(struct rails *rails, struct rail *rail)
{
    if (rail->state == RAIL_UNPROVEN)
        rail_prove(rails, rail);
    else if (rails->ready && rail->failures >= EAGER_ATTEMPTS && !was_in_use(rails->path, rail))
        return false;
    else
        rail_offer(rails, rail);
    return true;
}

static bool is_stepped(const struct rails *rails, const struct rail *rail)
{
    return rails->is_client && !rail->work &&
           (rail->state == RAIL_CLOSED || rail->state == RAIL_UNPROVEN);
}

int64_t failover_check(struct path_state *path)
{
    struct rails *rails = path->rails;
    if (!rails)
        return NEVER;
    int64_t next = rail_probes_check(rails);
    for_each_rail (rail, rails) {
        if (rail->state == RAIL_CLOSED)
            rail_clear(rails, rail);
        if (rail->has_offer && !rail->work)
            rail_take_offer(rails, rail);
        if (is_stepped(rails, rail) && path->scheduler->now >= rail->due && !step(rails, rail))
            continue;
        if (is_stepped(rails, rail))
            next = MIN(next, rail->due);
    }
    return next;
}
