/*
 * Large parts on a reliable link. Each direction has a bulk QP, made when first needed, whose
 * receiver posts a chunk of the destination and then grants it to the sender. The NIC moves the
 * bytes, and no peer ever holds a key to our memory. Posted chunks cannot be recalled, so a bulk QP
 * whose unwanted chunks do not drain is destroyed, and the other parts resume on a new one.
 *
 * On a sealed path every chunk is a record, sealed into a bounce buffer and opened out of one.
 *
 * bulk_qp.c makes and replaces bulk QPs; chunks.c moves parts over them.
 */
#ifndef VERVE_TRANSPORT_BULK_BULK_QP_H
#define VERVE_TRANSPORT_BULK_BULK_QP_H

#include "transport/bulk/part.h"

/* A sender can hold a full bulk QP and as many grants again, whose chunks have arrived unreported.
 */
#define CHUNK_RING (2 * BULK_QP_DEPTH)

struct chunk {
    struct frame_header grant; /* names the part, and the offset in `value` */
    struct part *part;         /* while the chunk keeps its transfer from settling */
    uint32_t len;
    int bounce;          /* the buffer that it passes through; -1: none */
    int64_t unwanted_at; /* when its part was first seen stopped; 0: not yet */
};

enum bulk_qp_state {
    BULK_QP_NONE,
    BULK_QP_WORKING, /* blocking work has it */
    BULK_QP_OFFERED, /* the receiver waits for the sender's address */
    BULK_QP_READY,
};

struct bulk_qp_end {
    struct bulk_qps *bulk_qps;
    struct bulk_qp *bulk_qp;
    enum bulk_qp_state state;
    bool sending;
    bool closing;      /* to be closed at the next bulk_qps_check */
    bool closed_there; /* the peer needs no word of that */
    bool forged;       /* a chunk failed to open, so it and those behind it are to be recalled */
    uint32_t epoch;    /* counts the receiver's offers */

    struct blocking_work work; /* its input and output follow */
    struct link_address local, remote;
    int error;
    bool connected;

    struct chunk ring[CHUNK_RING];
    uint32_t oldest, posted, end; /* running counts: in the NIC up to `posted`, then granted only */
    uint32_t bounces;             /* buffers that it holds */
    int64_t idle_since;           /* when `oldest` was first seen to be `idle_oldest` */
    uint32_t idle_oldest;
    struct list starved; /* in context->starved */
};

struct bulk_qps {
    struct bulk *bulk; /* NULL once it has stopped, while blocking work still runs */
    struct link *link;
    struct path *path;
    struct bulk_qp_end in, out;

    struct list wanting; /* incoming parts with bytes still to grant */
    uint32_t failures;   /* of the incoming bulk QP, since a chunk last arrived */
    int64_t retry_at;    /* until then, parts come as fragments */

    bool has_offer; /* one that `out` has not yet taken up */
    uint32_t offer_epoch;
    struct link_address offer;
};

/* Starts to receive the part. */
void bulk_qps_pull(struct part *part);

/* A grant or a FRAME_BULK_QP_*. Returns false if it is malformed. */
bool bulk_qps_on_frame(struct bulk *bulk, const struct frame_header *frame);

/* Asks for bulk_qps_check in this poll. Bulk QPs cannot be closed under an upcall. */
void bulk_qps_review(struct bulk *bulk);

/* Does what is due, and returns when to look again. */
int64_t bulk_qps_check(struct bulk *bulk);

/* The path outlives any blocking work that uses it. Every part is stopped by now. */
void bulk_qps_close_with_path(struct bulk *bulk);

void bulk_qps_feed_starved(struct bulk_context *context);

/* The link's upcalls. */
void bulk_qp_chunk_done(void *owner, size_t len);
void bulk_qp_failed(void *owner, int error);

/* Takes the oldest chunk, which had `len` bytes. Returns false if it was forged. */
bool chunks_on_done(struct bulk_qp_end *end, size_t len);

/* Posts what the end's state, depth and bounce buffers allow. */
void chunks_post(struct bulk_qp_end *end);
bool chunks_on_grant(struct bulk_qp_end *end, const struct frame_header *frame);

/* After the bulk QP is closed: incoming parts want again what did not arrive. */
void chunks_recall(struct bulk_qp_end *end);

/* When the end's unwanted chunks, or its bounce buffers, are to be taken back; or NEVER. */
int64_t chunks_drain_deadline(struct bulk_qp_end *end, int64_t now);

#endif
