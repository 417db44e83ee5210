/*
 * The DC link, on mlx5's direct path: one target receives from every peer, and a pool of initiators
 * sends to them. Buffers, receiving, the CQs and bulk QPs are the RC link's.
 *
 * A path borrows an initiator until all that it posted there has completed. That keeps its packets
 * in order, and confines an error, which stops the whole initiator, to that path. A dead peer keeps
 * its initiator until the retries run out, so the pool grows while most are stuck.
 */
#ifndef VERVE_VERBS_DC_DC_H
#define VERVE_VERBS_DC_DC_H

#include "verbs/rc/direct.h"

#define DC_INITIATORS     16 /* at first */
#define DC_INITIATORS_MAX 128

struct dc_initiator {
    struct direct_sq sq;
    struct dc_path *path; /* the borrower, or NULL */
    struct list node;     /* on `idle` */
    uint32_t number;      /* of `qp`; 0 until it is in `by_number` */
    uint32_t moved_at;    /* the link's `ticks` when it was lent, or last completed a send */
    struct dc_initiator *next_by_number;
    struct ibv_qp *qp;
    atomic_uint events;           /* enum qp_event */
    const struct local_gid *sgid; /* that it was started for; NULL: it is stopped */
    unsigned failed_at;           /* the link's `opened` when it last failed to start */

    bool restarting;  /* `job` owns `qp`, and its result is yet to be taken */
    atomic_bool busy; /* `job` has yet to finish */
    int error;        /* of `job`: a positive errno */
    struct slow_job job;
};

struct dc_path {
    struct rc_queue queue; /* which has no queue pair */
    struct mlx5_wqe_av av;
    struct direct_target target;
    struct dc_initiator *initiator;
    bool yielding;      /* it has more to send, but gives its initiator to others first */
    struct list node;   /* on `waiting` */
    int64_t abandon_at; /* ns; once closed, when its initiator is taken back by force */
};

struct dc_link {
    struct rc_link rc;
    struct list idle;    /* of dc_initiator, the warmest last */
    struct list waiting; /* of dc_path, for an initiator */
    uint32_t ticks;      /* they pass only while paths wait */
    bool ticking;
    int64_t next_tick; /* ns */
    uint32_t initiator_count, initiator_limit;
    struct dc_initiator *by_number[2 * DC_INITIATORS_MAX];
    struct dc_initiator initiators[DC_INITIATORS_MAX];
    uint8_t ack_timeout;

    /* The first path from an address makes the target, under rc.growth_lock. */
    struct ibv_qp *target;
    uint32_t key;
    atomic_uint target_events;
    _Atomic(const struct local_gid *) sgid; /* of the target; the initiators follow it */
    atomic_uint opened;                     /* counts paths */
    atomic_bool has_stopped;                /* an initiator failed to start */
};

static inline struct dc_link *dc_link_of(struct link *link)
{
    return container_of(link, struct dc_link, rc.base.link);
}

static inline struct dc_path *dc_path_of(struct path *path)
{
    return container_of(path, struct dc_path, queue.base.path);
}

/* Sessions get theirs through direct_link_open. */
int dc_link_open(struct link **link, struct nic *nic, const struct link_options *options);

/* data.c; these are as their namesakes in rc/direct.h. */
void dc_send(struct link *link, struct path *path, size_t len);
void dc_flush(struct link *link);
DIRECT_CPU char *dc_reserve(struct link *link, struct path *path, size_t len);
DIRECT_CPU void dc_commit(struct link *link, struct path *path, const char *packet, size_t len);
direct_sent dc_sent;

/* To the paths that wait. */
void dc_lend(struct dc_link *dc);

/* The NIC reads nothing more for this initiator. Frees the borrower, if that is closed. */
void dc_take_back(struct dc_link *dc, struct dc_initiator *initiator);
void dc_path_close(struct link *link, struct path *closed);

static ALWAYS_INLINE struct dc_initiator **dc_find_initiator(struct dc_link *dc, uint32_t qp_number)
{
    struct dc_initiator **place = &dc->by_number[qp_number % COUNT_OF(dc->by_number)];
    while (likely(*place) && unlikely((*place)->number != qp_number))
        place = &(*place)->next_by_number;
    return place;
}

/* initiators.c */

/* Makes the first ones. May block. */
int dc_open_initiators(struct dc_link *dc);

/* For rc->on_direct_error. */
void dc_fail_initiator(struct rc_link *rc, uint32_t qp_number, enum ibv_wc_status status);

/* For a queue pair that could not be created. */
int dc_creation_error(struct device *device, const char *what);

/* Restarts the initiators that need it, and finds others in place of those that are stuck. */
void dc_tend_initiators(struct dc_link *dc);

/* Every path fails at the next poll. Any thread. */
void dc_break_paths(struct dc_link *dc);

/* What a DC queue pair is told of the network. It has no destination. */
struct ibv_qp_attr dc_attributes(const struct dc_link *dc, const struct local_gid *sgid);

#endif
