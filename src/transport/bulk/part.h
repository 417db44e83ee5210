/* The state of a message that is more than one frame, and of the connection that carries it. */
#ifndef VERVE_TRANSPORT_BULK_PART_H
#define VERVE_TRANSPORT_BULK_PART_H

#include "base/error.h"
#include "memory/buffer.h"
#include "transport/bulk/iov.h"
#include "transport/packet/path_state.h"

#include <errno.h>

/* Bytes of a part up to which a link with bulk QPs copies fragments, which is quicker than a grant.
 */
#define BULK_QP_THRESHOLD (16 << 10)

struct bulk;
struct part;

/* The borrowed bulk QPs of one direction. */
struct bulk_qp_pool {
    struct list holders, waiting; /* of struct bulk_qp_end, the oldest first */
    uint32_t count;               /* places taken, */
    uint32_t leaving;             /* and those of them whose ends are being closed */
};

/* One for each endpoint. */
struct bulk_context {
    struct scheduler *scheduler;
    struct buffer_store buffers;
    struct pool transfers;
    struct copier copier;
    struct list settling; /* transfers that wait for the NIC to let go */

    /* Of struct bulk_qp_end. */
    uint32_t ends;                /* that exist */
    struct list starved;          /* that wait for a bounce buffer */
    struct list retired;          /* that are to be closed */
    struct bulk_qp_pool pools[2]; /* receiving, sending */
    uint32_t places;              /* in each */
    struct timer timer;           /* for all those */

    /* The first entry that lies in no one range of this endpoint's device memory; else `count`. */
    int (*find_unregistered)(struct bulk_context *context, const struct iovec *iov, int count);

    /* The part that a frame names, in any state; NULL if its call is over or has no transfer. */
    struct part *(*find_part)(struct bulk *bulk, const struct frame_header *frame);
};

enum bulk_qp_kind {
    BULK_QPS_NONE,
    BULK_QPS_OWN, /* for as long as the connection lasts */
    BULK_QPS_BORROWED,
};

/* One for each connection. */
struct bulk {
    struct bulk_context *context;
    struct path_state *path;
    struct list streams;       /* parts with fragments to send */
    struct bulk_qps *bulk_qps; /* NULL until one is needed */
    uint8_t kind;              /* enum bulk_qp_kind */
    bool reaches_devices;      /* it can move a body that no CPU touches */
    bool sends_replies;
    bool peer_expects_replies; /* large ones: it has had an RTS, and so made room in its ring */
    bool streams_turn; /* whole messages filled the window, so fragments get its next opening */
};

enum part_state {
    PART_IDLE, /* not begun, or given up */
    PART_MOVING,
    PART_DONE,
};

/* Its last byte has arrived, or was acknowledged as a fragment. May run application code. */
typedef void part_callback(struct part *part);

/* Bytes of a range whose chunk was lost with its bulk QP. */
struct hole {
    struct hole *next;
    uint32_t offset, len;
};

/* One of a call's four byte streams. */
struct part {
    struct transfer *transfer;
    struct list link;       /* sender: in bulk->streams; receiver: among those that want grants */
    struct iov_iter memory; /* sender: all of it; receiver: the range */
    part_callback *on_complete; /* a sender's may be NULL */
    uint32_t size;              /* bytes */
    uint32_t first, len;        /* bytes; the range that is moving, which at first is all of it */
    uint32_t fragments;         /* that the range divides into */
    uint16_t range;             /* counts those that the receiver has asked for */
    uint8_t id;
    uint8_t state;
    uint8_t flags;   /* enum part_flag, as in the RTS */
    uint32_t chunks; /* posted, and so in the NIC's hands */
    uint32_t moved;  /* bytes, over bulk QPs */

    /* Sender. */
    bool all_sent; /* every byte has left at least once */
    bool restarted;
    uint32_t next;  /* the first fragment not yet sent */
    uint32_t limit; /* the first that the receiver has not asked for */
    uint32_t alive; /* fragments that are tracked, or in `lost` */
    struct list lost;

    /* Receiver. */
    bool discarded; /* fragments came before there was room for them */
    bool used_bulk_qp;
    uint32_t missing; /* fragments */
    uint64_t *seen;   /* a bit for each fragment; `few_seen` if that is enough */
    uint64_t few_seen;
    uint32_t chunk;   /* bytes; the largest that the sender can take a grant for */
    uint32_t granted; /* bytes of the range, less `holes` */
    struct hole *holes;
    uint16_t near_sender, nearest; /* rails: to its memory, and to both ends' */
};

/* A call, at either end, whose request or reply is more than one frame. */
struct transfer {
    struct bulk *bulk;
    struct frame *rts; /* the call's or the request's own frame */
    struct part parts[4];
    struct buffer rts_payload; /* struct message_sizes, and the data if it fits */
    bool progressed;           /* bytes arrived, at either end, since the owner last cleared it */

    /* The NIC has let go when no chunk is posted and the link has completed up to `fence`. */
    struct link *link;
    uint64_t fence;
    struct list settling;
    int64_t waited_at; /* when it began to settle, or last counted one of `waits` */
    uint8_t waits;
    void (*settled)(struct transfer *transfer);

    /* The client's. */
    const struct trace_context *trace; /* for its RTS; or NULL */
    struct buffer reply;               /* the reply's data, if the call names no place for it */
    bool has_reply;                    /* the reply's RTS has come */

    /* The server's. */
    uint8_t stalls;   /* ticks without progress */
    struct list room; /* among those that hold memory, or wait for it */
    verve_received *received;
    verve_released *released;
    void *arg;
    int body_status;
};

static inline struct path_state *part_path(const struct part *part)
{
    return part->transfer->bulk->path;
}

static inline void part_set_range(struct part *part, uint32_t first, uint32_t len)
{
    uint32_t step = part_path(part)->max_payload;
    part->first = first;
    part->len = len;
    part->fragments = (len + step - 1) / step;
}

static inline bool part_is_outgoing(const struct bulk *bulk, unsigned id)
{
    return bulk->sends_replies == !!(id & PART_OF_REPLY);
}

/* Whether a link may still read its fragments. One that is no longer polled does not, and may have
 * been freed, and its address reused. */
static inline bool transfer_is_being_sent(const struct transfer *transfer)
{
    const struct link *link = transfer->link;
    return link && scheduler_polls(transfer->bulk->path->scheduler, link) &&
           link->completed < MIN(transfer->fence, link->posted);
}

/* Whether one end's CPU cannot touch it, so that it cannot go as fragments. */
static inline bool part_is_direct(const struct part *part)
{
    return part->flags & PART_DIRECT || iov_iter_is_out_of_reach(&part->memory);
}

/* Its receiver may ask for another range, or for chunks in place of the fragments that it got. */
static inline bool part_stays_on_offer(const struct part *part)
{
    return part->id == PART_BODY ||
           (part->id & PART_BODY && part->transfer->bulk->kind != BULK_QPS_NONE);
}

/* A frame of `type` about this part. */
static inline struct frame_header part_frame(const struct part *part, enum frame_type type)
{
    struct frame_header frame = frame_about(&part->transfer->rts->header, type);
    frame.part = part->id;
    return frame;
}

static inline void part_complete(struct part *part)
{
    part->state = PART_DONE;
    if (part->on_complete)
        part->on_complete(part);
}

#endif
