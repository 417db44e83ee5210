/*
 * A connection's rails. Each is a pair of NICs, one at each end, with a link's path between them.
 * Packets take the first rail that is ready, and bulk QPs use them all. An end receives on any.
 *
 * The client makes each path and proves it with a probe, and the server follows. Either may declare
 * a rail down. A connection with one rail has none of this until its path first fails.
 */
#ifndef VERVE_TRANSPORT_RAIL_RAILS_H
#define VERVE_TRANSPORT_RAIL_RAILS_H

#include "transport/packet/path_state.h"

enum rail_state {
    RAIL_CLOSED,   /* a path that it still has is to be closed outside any upcall */
    RAIL_WORKING,  /* blocking work has its path */
    RAIL_OFFERED,  /* the client waits for the server's address */
    RAIL_UNPROVEN, /* connected, but not known to carry packets */
    RAIL_READY,
};

struct rail_work {
    struct blocking_work work;
    struct rail *rail; /* NULL once that is gone */
    bool is_abandoned;
    struct rails *rails;
    struct scheduler *scheduler;
    struct link *link; /* held */
    struct path *path;
    struct path_options options;
    struct link_address local, remote;
    bool connects; /* `remote` is known */
    int error;
    char *reason;
};

struct rail {
    struct link *link; /* held; or NULL */
    struct path *path;
    struct rail_work *work; /* one at a time, so that a peer cannot pile them up */
    int64_t due;            /* the client's next step */
    int64_t ready_at;
    uint32_t epoch;   /* counts the client's offers and proofs */
    uint32_t traffic; /* stands for the connection's, at the last attempt to repair it */
    uint8_t state;
    uint8_t nic;        /* this end's */
    uint8_t client_nic; /* at the server, once `paired` */
    uint8_t failures;   /* since it last worked for long */
    uint8_t probes;     /* unanswered, while unproven */
    uint8_t misses;     /* rounds in a row in which only other rails answered */
    uint8_t owed;       /* enum ping: what has yet to find room on it */
    bool answered;      /* in this round */
    bool paired;
    bool has_offer; /* at the server, which has yet to take it up */
    struct link_address offer;
};

struct rails {
    struct path_state *path;
    bool is_client;
    uint8_t count, nics;
    uint16_t ready;     /* a bit for each */
    bool asking;        /* no probe of the latest round has been answered */
    int64_t round_ends; /* NEVER until one is */
    uint32_t round_ack; /* path->peer_ack as it began */

    /* While no rail is ready. */
    int64_t lost_at;
    uint8_t attempts;

    struct rail at[];
};

_Static_assert(RAILS_MAX <= 16, "a uint16_t has a bit for each");

/* For a path that has just started, and has `count` rails. Fails the path without memory. */
struct rails *rails_create(struct path_state *path, bool is_client, unsigned count, unsigned nic,
                           unsigned nics);

/* Closes every path. Harmless if it has none. */
void rails_destroy(struct path_state *path);

/* A client tells its server. */
void rail_set_ready(struct rails *rails, struct rail *rail);

/* These two take the rail out of use, with verve_errmsg() as the reason, and give the connection up
 * if none has worked for peer_timeout. The first keeps its path. Both are safe under an upcall. */
void rail_doubt(struct rails *rails, struct rail *rail, int error, bool tells_peer);
void rail_close(struct rails *rails, struct rail *rail, int error, bool tells_peer);

/* Frees the path of a closed rail. */
void rail_clear(struct rails *rails, struct rail *rail);

void rail_tell_peer(struct rails *rails, const struct rail *rail, struct frame_header frame,
                    const struct link_address *address);

/* Sets the sentence for a path that has been silent since then, and returns -EHOSTUNREACH. */
int rails_silent_error(const struct path_state *path, int64_t since);

/* Whether its earlier failures no longer count. */
static inline bool rail_is_stable(const struct rail *rail, int64_t now)
{
    return rail->state == RAIL_READY && now - rail->ready_at >= 10 * SECOND;
}

static inline unsigned rails_ready(const struct path_state *path)
{
    return path->rails ? path->rails->ready : 1;
}

static inline unsigned rail_count(const struct path_state *path)
{
    return path->rails ? path->rails->count : 1;
}

/* The link for the rail's bulk QPs, or NULL. */
static inline struct link *rail_bulk_link(const struct path_state *path, unsigned rail)
{
    return path->scheduler->hooks->find(path, path->rails ? path->rails->at[rail].nic : 0, true);
}

#define for_each_rail(rail, rails)                                                                 \
    for (struct rail * (rail) = (rails)->at; (rail) < (rails)->at + (rails)->count; (rail)++)

#endif
