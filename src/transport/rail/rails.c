#include "transport/rail/rails.h"

#include "base/error.h"
#include "base/log.h"
#include "transport/packet/recovery.h"

#include <errno.h>
#include <string.h>

/* Between attempts at a rail: the first is at once, and the wait then doubles. */
#define FIRST_BACKOFF   (5 * MILLISECOND)
#define LONGEST_BACKOFF SECOND
#define UNROUTED_PAUSE  (30 * SECOND) /* for a pair that has never worked, and may have no route */

/* So that a pause of our own loop does not give the connection up. */
#define LEAST_ATTEMPTS 2

struct rails *rails_create(struct path_state *path, bool is_client, unsigned count, unsigned nic,
                           unsigned nics)
{
    struct rails *rails = calloc(1, sizeof(*rails) + count * sizeof(*rails->at));
    if (!rails) {
        path_fail(path, fail(-ENOMEM, "out of memory for the rails to %s", path->name));
        return NULL;
    }
    *rails = (struct rails){.path = path,
                            .is_client = is_client,
                            .count = (uint8_t)count,
                            .nics = (uint8_t)nics,
                            .ready = 1,
                            .round_ends = NEVER};
    for (unsigned i = 0; i < count; i++)
        rails->at[i].nic = (uint8_t)((nic + i) % nics);
    rails->at->link = path->link;
    rails->at->path = path->link_path;
    rails->at->state = RAIL_READY;
    rails->at->ready_at = path->scheduler->now;
    rails->at->paired = true;
    path->rails = rails;
    path_wake_by(path, 0);
    return rails;
}

void rail_clear(struct rails *rails, struct rail *rail)
{
    if (rail->link)
        path_close_link_path(rails->path->scheduler, rail->link, rail->path);
    rail->link = NULL;
    rail->path = NULL;
}

void rails_destroy(struct path_state *path)
{
    struct rails *rails = path->rails;
    if (!rails)
        return;
    path_move(path, NULL, NULL);
    for_each_rail (rail, rails) {
        if (rail->work)
            rail->work->rail = NULL;
        rail_clear(rails, rail);
    }
    free(rails);
    path->rails = NULL;
}

/* With no rail ready, packets stay where they are for as long as that path lasts. */
static void set_state(struct rails *rails, struct rail *rail, enum rail_state state)
{
    struct path_state *path = rails->path;
    unsigned bit = 1u << (rail - rails->at);
    unsigned was_ready = rails->ready;
    struct path *before = path->link_path;
    rail->state = state;
    rail->probes = rail->misses = rail->owed = 0;
    rails->ready = (uint16_t)(state == RAIL_READY ? was_ready | bit : was_ready & ~bit);
    if (was_ready && !rails->ready) {
        int64_t stalled_since = recovery_stalled_since(path);
        rails->lost_at = stalled_since ? stalled_since : path->scheduler->now;
        rails->attempts = 0;
        for (unsigned i = 0; i < rails->count; i++)
            rails->at[i].due = 0;
    }
    const struct rail *first = rails->ready ? &rails->at[__builtin_ctz(rails->ready)] : NULL;
    if (first && first->path != before)
        path_move(path, first->link, first->path);
    else if (!first && state == RAIL_CLOSED && rail->path == before)
        path_move(path, NULL, NULL);
    if (rails->ready != was_ready || path->link_path != before)
        path->scheduler->rails_changed(path, path->link_path && path->link_path != before);
}

void rail_tell_peer(struct rails *rails, const struct rail *rail, struct frame_header frame,
                    const struct link_address *address)
{
    struct path_state *path = rails->path;
    frame.part = (uint8_t)(rail - rails->at);
    frame.sequence = rail->epoch;
    frame.len = address ? sizeof(*address) : 0;
    if (rails->ready)
        control_frame_send(path, frame, address);
    path->scheduler->hooks->tell_peer(path, &frame, address);
}

void rail_set_ready(struct rails *rails, struct rail *rail)
{
    if (rail->failures)
        log_debug("rail %td to %s works again", rail - rails->at, rails->path->name);
    rail->ready_at = rails->path->scheduler->now;
    rail->answered = true;
    set_state(rails, rail, RAIL_READY);
    if (!rails->is_client)
        return;
    rail->epoch++;
    rail_tell_peer(rails, rail, (struct frame_header){.type = FRAME_RAIL_UP}, NULL);
}

static int64_t backoff(const struct rails *rails, const struct rail *rail)
{
    int64_t longest = !rails->ready    ? rails->path->scheduler->peer_timeout / 32
                      : rail->ready_at ? LONGEST_BACKOFF
                                       : UNROUTED_PAUSE;
    return rail->failures ? MIN(FIRST_BACKOFF << MIN(rail->failures, 16), longest) : 0;
}

static void count_attempt(struct rails *rails, int error)
{
    const struct scheduler *scheduler = rails->path->scheduler;
    rails->attempts += rails->attempts < LEAST_ATTEMPTS;
    if (rails->attempts == LEAST_ATTEMPTS &&
        scheduler->now - rails->lost_at >= scheduler->peer_timeout)
        path_fail(rails->path, error);
}

static void take_down(struct rails *rails, struct rail *rail, enum rail_state state, int error,
                      bool tells_peer)
{
    struct path_state *path = rails->path;
    int64_t now = path->scheduler->now;
    if (rail_is_stable(rail, now))
        rail->failures = 0;
    if (rail->state == RAIL_READY)
        path_count(path, VERVE_PATHS_LOST, 1);
    log_debug("rail %td to %s is down: %s", rail - rails->at, path->name, verve_errmsg());
    if (!rails->ready)
        count_attempt(rails, error);
    set_state(rails, rail, state);
    rail->due = now + backoff(rails, rail);
    rail->failures += rail->failures < UINT8_MAX;
    path_wake_by(path, 0);
    if (tells_peer)
        rail_tell_peer(rails, rail,
                       (struct frame_header){.type = FRAME_RAIL_DOWN,
                                             .code = state == RAIL_CLOSED,
                                             .value = (uint32_t)-error},
                       NULL);
}

void rail_doubt(struct rails *rails, struct rail *rail, int error, bool tells_peer)
{
    take_down(rails, rail, RAIL_UNPROVEN, error, tells_peer);
}

void rail_close(struct rails *rails, struct rail *rail, int error, bool tells_peer)
{
    if (rail->work)
        rail->work->is_abandoned = true;
    rail->has_offer = false;
    take_down(rails, rail, RAIL_CLOSED, error, tells_peer);
}

int rails_silent_error(const struct path_state *path, int64_t since)
{
    struct path_options options;
    path->scheduler->hooks->options(path, &options);
    return fail(-EHOSTUNREACH,
                "%s is alive, but the %s data path has carried nothing for %.0f ms: check that the "
                "GIDs can reach each other, that both hosts and the switches agree on the MTU, and "
                "that traffic class %u is not filtered or paused",
                path->name, verve_transport_name(path->transport),
                (double)(path->scheduler->now - since) / MILLISECOND, options.tos);
}
