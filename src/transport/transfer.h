/* The state of a call, at either end, whose request or reply is more than one frame. */
#ifndef VERVE_TRANSPORT_TRANSFER_H
#define VERVE_TRANSPORT_TRANSFER_H

#include "transport/session.h"
#include "transport/spans.h"

/* Bytes of a part up to which a reliable link copies fragments, which is quicker than a grant. */
#define BULK_QP_THRESHOLD (16 << 10)

enum part_state {
    PART_IDLE, /* not begun, or given up */
    PART_MOVING,
    PART_DONE,
};

/* One of a call's four byte streams. */
struct part {
    struct transfer *transfer;
    struct list link; /* sender: in session->streams; receiver: among those that want grants */
    struct spans memory;
    uint32_t size;      /* bytes */
    uint32_t fragments; /* that it divides into */
    uint8_t id;
    uint8_t state;

    /* Sender. */
    bool all_sent; /* every byte has left at least once */
    bool restarted;
    uint32_t next;  /* the first fragment not yet sent */
    uint32_t limit; /* the first that the receiver has not asked for */
    uint32_t alive; /* fragment items, in flight or in `lost` */
    struct list lost;

    /* Receiver. */
    bool discarded; /* fragments came before there was room for them */
    bool used_bulk_qp;
    uint32_t missing;           /* fragments */
    uint64_t *seen;             /* a bit for each fragment */
    uint32_t chunk;             /* bytes; the largest that the sender can take a grant for */
    uint32_t granted, received; /* bytes from the start, over the bulk QP */
};

struct transfer {
    struct session *session;
    struct item *head; /* the call's or the request's own */
    struct part parts[4];
    struct buffer head_payload; /* of `head`: struct message_sizes, and the data if it fits */
    struct buffer reply;        /* client: the reply's data, if the call names no place for it */
    bool has_reply;             /* client: the reply's head has come */
    bool progressed;            /* bytes arrived since reassembly last looked */
    uint16_t method;            /* server */
    struct list room;           /* server: in engine->assembling or engine->waiting_for_room */

    /* The NIC has let go when no chunk is posted and the link has completed up to `fence`. */
    uint32_t chunks;
    struct link *link;
    uint64_t fence;
    struct list settling;
    void (*settled)(struct transfer *transfer);

    /* Server: what the application is owed. */
    verve_received *received;
    verve_released *released;
    void *arg;
    int body_status;
};

struct transfer *transfer_new(struct session *session, struct item *head);

/* Only after it has settled, or before any part began. Harmless on NULL. */
void transfer_free(struct transfer *transfer);

/* Turns the head's frame into the head of a message, and starts to send its parts. `first` is
 * PART_DATA or PART_OF_REPLY, whose `memory` and its body's are set. False if out of memory. */
bool transfer_send(struct transfer *transfer, enum part_id first);

/* Checks a head frame. Its data is at *data, or if that is NULL follows as a part. */
const struct message_sizes *transfer_read_head(const struct frame *frame, const void **data);

/* The receiver notes the sizes from a head. */
void transfer_expect(struct transfer *transfer, enum part_id first,
                     const struct message_sizes *sizes);

/* Starts to receive into the part's `memory`; failure breaks the session. */
void part_receive(struct part *part);

/* Its last byte has arrived. May run application code. */
void part_received(struct part *part);

void part_stop(struct part *part);

/* Stops every part, and calls `settled` from engine_chores once the NIC has let go. */
void transfer_settle(struct transfer *transfer, void (*settled)(struct transfer *transfer));
void transfers_settle(struct engine *engine);

/* The part that a frame names, in any state; NULL if its call is over or has no transfer. */
struct part *part_of_frame(struct session *session, const struct frame *frame);

static inline bool part_is_outgoing(const struct session *session, unsigned id)
{
    return session->client == !(id & PART_OF_REPLY);
}

/* A frame of `type` about this part. */
static inline struct frame part_frame(const struct part *part, enum frame_type type)
{
    const struct frame *head = &part->transfer->head->frame;
    return (struct frame){
        .type = type, .part = part->id, .slot = head->slot, .sequence = head->sequence};
}

#endif
