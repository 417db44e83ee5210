/*
 * One end of a bulk QP: a one-way queue pair on one rail. Its receiver posts a chunk of the
 * destination and then grants it to the sender. The NIC moves the bytes, and no peer ever holds a
 * key to our memory. Posted chunks cannot be recalled, except by destroying the queue pair.
 */
#ifndef VERVE_TRANSPORT_BULK_BULK_QP_END_H
#define VERVE_TRANSPORT_BULK_BULK_QP_END_H

#include "transport/bulk/part.h"

/* A sender can hold a full bulk QP and as many grants again, whose chunks have arrived unreported.
 */
#define CHUNK_RING (2 * BULK_QP_DEPTH)

struct chunk {
    struct frame_header grant; /* names the part, and the offset in `value` */
    struct part *part;         /* while the chunk keeps its transfer from settling */
    uint32_t len;
    int16_t bounce;      /* the buffer that it passes through; -1: none */
    bool is_granted;     /* at the sender, and not yet posted */
    int64_t unwanted_at; /* when its part was first seen stopped; 0: not yet */
};

enum bulk_qp_state {
    BULK_QP_WAITING, /* for its predecessor to close, then for a place in the pool */
    BULK_QP_WORKING, /* blocking work has it */
    BULK_QP_OFFERED, /* the receiver waits for the sender's address */
    BULK_QP_READY,
};

struct bulk_qp_end {
    struct bulk_context *context;
    struct bulk *bulk;      /* NULL once it is retired */
    struct bulk_rail *left; /* the one whose `leaving` it is; or NULL */
    struct link *link;      /* held */
    struct bulk_qp *bulk_qp;
    uint32_t epoch; /* counts the receiver's offers on this rail */
    uint8_t state;
    uint8_t rail;
    bool sending;
    bool is_borrowed; /* it has a place in the pool */

    uint32_t oldest, posted; /* running counts of chunks */
    uint32_t bytes;          /* in those that are posted */
    uint32_t bounces;        /* buffers that it holds */
    int64_t since;           /* when it entered its state */
    int64_t moved_at;        /* when a chunk last completed, or the first of a run was posted */
    int64_t gap;             /* ns before that */
    uint8_t stalls;          /* probes since then */
    struct list starved;     /* in context->starved */
    struct list node;        /* in one of its pool's lists, or in context->retired */

    struct blocking_work work; /* its input and output follow */
    struct path_options options;
    struct link_address local, remote;
    int error;
    bool connected;

    struct chunk ring[CHUNK_RING];
};

/* A connection's, made when first needed. */
struct bulk_qps {
    struct list wanting; /* incoming parts with bytes still to grant */

    /* Large parts that went as fragments lately, for lack of a borrowed bulk QP. */
    int64_t copied_since;
    uint64_t copied;

    struct bulk_rail {
        struct bulk_qp_end *ends[2];    /* by `sending`; or NULL */
        struct bulk_qp_end *leaving[2]; /* their successors wait, so that none pile up */
        uint32_t epochs[2];             /* the latest */
        uint8_t failures;               /* of the incoming one, since a chunk last arrived */
        int64_t gave_up_at;             /* 0: never */
    } rails[];
};

enum retirement {
    RETIRE_QUIETLY, /* the peer needs no word of it */
    RETIRE_UNWANTED,
    RETIRE_FAILED,
};

/* Takes the end from its connection, and has it closed from the deferred work. Safe anywhere. */
void bulk_qp_retire(struct bulk_qp_end *end, enum retirement why);

/* Its NIC cannot reach a part that has no other way than bulk QPs. Another rail may. */
void bulk_qp_lacks_key(struct bulk_qp_end *end, const struct part *part);

/* After a few of these in a row, or one that `is_final`, the rail goes without for a while. */
void bulk_qp_count_failure(struct bulk *bulk, unsigned rail, bool is_final);

void bulk_qp_tell_peer(const struct bulk_qp_end *end, enum frame_type type, uint32_t value);

/* Has the context's timer run by then. */
void bulk_context_wake_by(struct bulk_context *context, int64_t at);

static inline struct chunk *chunk_at(struct bulk_qp_end *end, uint32_t number)
{
    return &end->ring[number % CHUNK_RING];
}

static inline uint32_t chunks_posted(const struct bulk_qp_end *end)
{
    return end->posted - end->oldest;
}

static inline struct bulk_qp_end *end_at(struct list *node)
{
    return container_of(node, struct bulk_qp_end, node);
}

#endif
