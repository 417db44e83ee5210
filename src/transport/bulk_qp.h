/*
 * Large parts on a reliable link. Each direction has a bulk QP, made when first needed, whose
 * receiver posts a chunk of the destination and then grants it to the sender. The NIC moves the
 * bytes, and no peer ever holds a key to our memory. Posted chunks cannot be recalled, so a bulk QP
 * whose unwanted chunks do not drain is destroyed, and the other parts resume on a new one.
 *
 * bulk_qp.c makes and replaces bulk QPs; chunks.c moves parts over them.
 */
#ifndef VERVE_TRANSPORT_BULK_QP_H
#define VERVE_TRANSPORT_BULK_QP_H

#include "transport/transfer.h"

/* A sender can hold a full bulk QP and as many grants again, whose chunks have arrived unreported.
 */
#define CHUNK_RING (2 * BULK_QP_DEPTH)

struct chunk {
    struct frame grant; /* names the part, and the offset in `value` */
    struct part *part;  /* while the chunk keeps its transfer from settling */
    uint32_t len;
    int bounce;          /* the buffer that it passes through; -1: none */
    int64_t unwanted_at; /* when its part was first seen stopped; 0: not yet */
};

enum bulk_qp_state {
    BULK_QP_NONE,
    BULK_QP_WORKING, /* an errand has it */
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
    uint32_t epoch;    /* counts the receiver's offers */

    struct errand errand; /* its input and output follow */
    struct link_address local, remote;
    int error;
    bool connected;

    struct chunk ring[CHUNK_RING];
    uint32_t oldest, posted, end; /* running counts: in the NIC up to `posted`, then granted only */
    uint32_t bounces;             /* buffers that it holds */
    struct list starved;          /* in engine->starved_bulk_qps */
};

struct bulk_qps {
    struct session *session; /* NULL once it has stopped, while an errand still runs */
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
bool bulk_qps_on_frame(struct session *session, const struct frame *frame);

/* Asks for bulk_qps_check in this turn. Bulk QPs cannot be closed under an upcall. */
void bulk_qps_review(struct session *session);

/* Does what is due, and returns when to look again. */
int64_t bulk_qps_check(struct session *session);

/* The path outlives any errand that uses it. Every part is stopped by now. */
void bulk_qps_close_with_path(struct session *session);

void bulk_qps_feed_starved(struct engine *engine);

/* The link's upcalls. */
void bulk_qp_chunk_done(void *owner, size_t len);
void bulk_qp_failed(void *owner, int error);

/* Posts what the end's state, depth and bounce buffers allow. */
void chunks_post(struct bulk_qp_end *end);
bool chunks_on_grant(struct bulk_qp_end *end, const struct frame *frame);

/* After the bulk QP is closed: incoming parts want again what did not arrive. */
void chunks_recall(struct bulk_qp_end *end);

/* When the end's unwanted chunks will have had time enough to drain; NEVER if it has none. */
int64_t chunks_drain_deadline(struct bulk_qp_end *end, int64_t now);

#endif
