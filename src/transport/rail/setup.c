#include "transport/rail/setup.h"

#include "base/error.h"

#include <errno.h>
#include <string.h>

static void make_path(struct blocking_work *blocking)
{
    struct rail_work *work = container_of(blocking, struct rail_work, work);
    struct link *link = work->link;
    struct path *path = work->path;
    if (!path)
        work->error = link->ops->path_open(link, &work->options, &path, &work->local);
    if (!work->error)
        work->path = path;
    if (!work->error && work->connects)
        work->error = link->ops->path_connect(link, path, &work->remote);
    if (work->error)
        work->reason = strdup(verve_errmsg());
}

/* Messages are already cut to the size of the first path's packets. */
static void refuse_mtu(struct rails *rails, struct rail *rail)
{
    struct path_state *path = rails->path;
    int error = fail(-EMSGSIZE,
                     "the path to %s no longer carries packets of %u bytes; a new connection will "
                     "use smaller ones",
                     path->name, path->link_mtu);
    if (rails->count > 1)
        rail_close(rails, rail, error, true);
    else
        path_fail(path, error);
}

static void go_on(struct rails *rails, struct rail *rail, const struct rail_work *work)
{
    struct path_state *path = rails->path;
    struct frame_header frame = {.type = rails->is_client ? FRAME_RAIL_OFFER : FRAME_RAIL_ACCEPT,
                                 .code = rail->nic};
    if (work->error) {
        error_set("%s", work->reason ? work->reason : "cannot set up the data path");
        /* Resolving the GID timed out, but to a call that status means its own timeout. */
        rail_close(rails, rail, work->error == -ETIMEDOUT ? -EHOSTUNREACH : work->error,
                   work->connects);
        return;
    }
    if (rail->path->mtu < path->link_mtu) {
        refuse_mtu(rails, rail);
        return;
    }
    rail->state = work->connects ? RAIL_UNPROVEN : RAIL_OFFERED;
    rail->path->owner = work->connects ? path : NULL;
    rail->due = 0;
    if (!rails->is_client || !work->connects)
        rail_tell_peer(rails, rail, frame, &work->local);
    else if (rails->count == 1) /* there is no better way, and an overloaded peer loses probes */
        rail_set_ready(rails, rail);
}

static void after_making_path(struct blocking_work *blocking)
{
    struct rail_work *work = container_of(blocking, struct rail_work, work);
    struct rail *rail = work->rail;
    if (rail) {
        rail->work = NULL;
        path_wake_by(work->rails->path, 0);
    }
    if (rail && !work->is_abandoned) {
        rail->link = work->link;
        rail->path = work->path;
        go_on(work->rails, rail, work);
    } else {
        path_close_link_path(work->scheduler, work->link, work->path);
    }
    free(work->reason);
    free(work);
}

/* The work takes the rail's link and path. */
static void start_work(struct rails *rails, struct rail *rail, const struct link_address *remote)
{
    struct scheduler *scheduler = rails->path->scheduler;
    struct rail_work *work = malloc(sizeof(*work));
    if (!work) {
        rail_close(rails, rail, fail(-ENOMEM, "out of memory for a path"), true);
        return;
    }
    *work = (struct rail_work){
        .work = {.run = make_path, .done = after_making_path},
        .rail = rail,
        .rails = rails,
        .scheduler = scheduler,
        .link = rail->link,
        .path = rail->path,
        .connects = remote,
    };
    if (remote)
        memcpy(&work->remote, remote, sizeof(*remote));
    scheduler->hooks->options(rails->path, &work->options);
    int error = scheduler->hooks->start_blocking(scheduler, &work->work);
    if (error) {
        free(work);
        rail_close(rails, rail, error, true);
        return;
    }
    rail->work = work;
    rail->link = NULL;
    rail->path = NULL;
    rail->state = RAIL_WORKING;
}

static void open_path(struct rails *rails, struct rail *rail, const struct link_address *remote)
{
    struct scheduler *scheduler = rails->path->scheduler;
    rail->link = scheduler->hooks->find(rails->path, rail->nic, false);
    if (!rail->link) {
        rail_close(rails, rail, -ENETDOWN, remote);
        return;
    }
    scheduler_hold_link(scheduler, rail->link);
    start_work(rails, rail, remote);
}

void rail_offer(struct rails *rails, struct rail *rail)
{
    rail->epoch++;
    open_path(rails, rail, NULL);
}

void rail_connect(struct rails *rails, struct rail *rail, const struct link_address *server)
{
    start_work(rails, rail, server);
}

/* How well the server's `nic` suits the rail; negative if another rail is the same pair. A NIC that
 * is down keeps its place, so that it is taken back, unless the connection has no other way. */
static int suitability(const struct rails *rails, const struct rail *rail, unsigned nic,
                       unsigned near)
{
    const struct path_state *path = rails->path;
    bool is_used = false;
    for (const struct rail *other = rails->at; other < rails->at + rails->count; other++) {
        if (other == rail || !other->paired || other->nic != nic)
            continue;
        if (other->client_nic == rail->client_nic)
            return -1;
        is_used = true;
    }
    bool is_needed = !rails->ready && path->scheduler->hooks->find(path, nic, false);
    return 8 * (int)(near >> nic & 1) + 4 * is_needed + 2 * !is_used + (nic == rail->nic);
}

void rail_take_offer(struct rails *rails, struct rail *rail)
{
    unsigned near = rails->path->scheduler->hooks->nics_near(rails->path, &rail->offer);
    unsigned best = rail->nic;
    for (unsigned nic = 0; nic < rails->nics; nic++)
        if (suitability(rails, rail, nic, near) > suitability(rails, rail, best, near))
            best = nic;
    rail->nic = (uint8_t)best;
    rail->paired = true;
    rail->has_offer = false;
    open_path(rails, rail, &rail->offer);
}
