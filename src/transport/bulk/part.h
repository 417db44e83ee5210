/* The state of a message that is more than one frame, and of the connection that carries it. */
#ifndef VERVE_TRANSPORT_BULK_PART_H
#define VERVE_TRANSPORT_BULK_PART_H

#include "base/blocking_work.h"
#include "memory/buffer.h"
#include "transport/bulk/iov.h"
#include "transport/packet/path_state.h"

/* Bytes of a part up to which a link with bulk QPs copies fragments, which is quicker than a grant.
 */
#define BULK_QP_THRESHOLD (16 << 10)

struct bulk;
struct part;

/* One for each endpoint. */
struct bulk_context {
    struct buffer_store buffers;
    struct pool transfers;
    struct list settling;      /* transfers that wait for the NIC to let go */
    struct list starved;       /* sending bulk QPs that wait for a bounce buffer */
    uint64_t bounce_in_use[2]; /* a bit for each buffer: receiving, sending */

    /* The part that a frame names, in any state; NULL if its call is over or has no transfer. */
    struct part *(*find_part)(struct bulk *bulk, const struct frame_header *frame);
    int (*start_blocking)(struct bulk_context *context, struct blocking_work *work);
};

/* One for each connection. */
struct bulk {
    struct bulk_context *context;
    struct path_state *path;
    struct list streams;       /* parts with fragments to send */
    struct bulk_qps *bulk_qps; /* NULL until one is needed */
    bool sends_replies;
    bool streams_turn; /* whole messages filled the window, so fragments get its next opening */
};

enum part_state {
    PART_IDLE, /* not begun, or given up */
    PART_MOVING,
    PART_DONE,
};

/* Its last byte has arrived, or was acknowledged as a fragment. May run application code. */
typedef void part_callback(struct part *part);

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
    uint32_t chunk;             /* bytes; the largest that the sender can take a grant for */
    uint32_t granted, received; /* bytes of the range, over the bulk QP */
};

/* A call, at either end, whose request or reply is more than one frame. */
struct transfer {
    struct bulk *bulk;
    struct frame *rts; /* the call's or the request's own frame */
    struct part parts[4];
    struct buffer rts_payload; /* struct message_sizes, and the data if it fits */
    bool progressed;           /* bytes arrived, at either end, since the owner last cleared it */

    /* The NIC has let go when no chunk is posted and the link has completed up to `fence`. */
    uint32_t chunks;
    struct link *link;
    uint64_t fence;
    struct list settling;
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
