/*
 * The DC link, on mlx5's direct path: one target receives from every peer, and a pool of initiators
 * sends to them. Buffers, receiving and the CQ are the RC link's. There are no bulk QPs, so that
 * the count of queue pairs never grows.
 *
 * A path borrows an initiator until all that it posted there has completed. That keeps its packets
 * in order, and confines an error, which stops the whole initiator, to that path.
 */
#ifndef VERVE_VERBS_DC_DC_H
#define VERVE_VERBS_DC_DC_H

#include "verbs/rc/direct.h"

#define DC_INITIATORS 16

struct dc_initiator {
    struct direct_sq sq;
    struct dc_path *path; /* the borrower, or NULL */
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
    uint32_t idle;       /* a bit for each initiator that can be lent */
    struct list waiting; /* of dc_path, for an initiator */
    struct dc_initiator initiators[DC_INITIATORS];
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

/* initiators.c */
void dc_send(struct link *link, struct path *path, size_t len);
void dc_flush(struct link *link);
void dc_complete_send(struct rc_link *rc, const struct direct_completion *completion);
void dc_path_close(struct link *link, struct path *closed);

/* From any state to RTS, for initiator->sgid. Returns 0, or a positive errno. */
int dc_start_initiator(const struct dc_link *dc, const struct dc_initiator *initiator);

/* Restarts the initiators that need it, and takes back those that are done. */
void dc_tend_initiators(struct dc_link *dc);

/* The NIC reads nothing more for this initiator. Frees the borrower, if that is closed. */
void dc_take_back(struct dc_link *dc, struct dc_initiator *initiator);

/* Every path fails at the next poll. Any thread. */
void dc_break_paths(struct dc_link *dc);

/* What a DC queue pair is told of the network. It has no destination. */
struct ibv_qp_attr dc_attributes(const struct dc_link *dc, const struct local_gid *sgid);

#endif
