/*
 * The protocol's state for a connection's packets: their numbers, round trip, window and queue of
 * frames. It outlasts the link's path that carries them, so moving to another loses no frame.
 *
 * Small calls use only the fields at its start. Two of them stand for all the rest: anything
 * unusual zeroes `send_credit` or `is_calm`, and the next packet then takes the slow path.
 */
#ifndef VERVE_TRANSPORT_PACKET_PATH_STATE_H
#define VERVE_TRANSPORT_PACKET_PATH_STATE_H

#include "link/link.h"
#include "transport/packet/congestion.h"
#include "transport/packet/scheduler.h"
#include "transport/packet/wire.h"

/* Bytes of payload up to which a frame costs the network little more than its packet does. */
#define SHORT_PAYLOAD 256

enum frame_state {
    FRAME_IDLE,
    FRAME_QUEUED,
    FRAME_SENT,    /* untracked, and the packet layer has forgotten it */
    FRAME_TRACKED, /* in path->sent */
};

struct frame;

/* Each is called with the frame idle. */
struct frame_ops {
    void (*acked)(struct path_state *path, struct frame *frame);
    /* NULL: the frame goes once, and `acked` follows at once, as it does on a local link. */
    void (*lost)(struct path_state *path, struct frame *frame);
};

/* A frame on its way out. With `ops` it is tracked: the packet layer sees that it arrives. */
struct frame {
    union {
        struct frame *next; /* while queued, and not the last */
        struct list link;   /* otherwise; the owner's unless tracked */
    };
    struct frame_header header;
    const void *payload;
    uint32_t number; /* of the packet that it last went in */
    uint8_t state;
    bool sent_before; /* its present state */
    const struct frame_ops *ops;
    int64_t sent_at; /* while tracked */
};

struct path_state {
    struct packet_header header; /* of the next packet: its number, and all we have received */
    struct scheduler *scheduler;
    struct path *link_path; /* NULL while down, or while no rail works */
    struct path_state *next_dirty;
    struct frame *queue, **queue_end;
    uint32_t peer_ack;    /* the highest of our numbers that the peer has received */
    uint32_t send_credit; /* a packet whose number is less far past `peer_ack` needs no checks */
    uint16_t mtu;         /* bytes, a multiple of 8 */
    uint16_t small_below; /* bytes: above the largest message of one frame; 0 after an error */
    bool dirty;
    bool is_calm; /* the next packet in order needs no closer look, if its header is short */
    bool reliable, local;     /* as its links are */
    struct counters counters; /* these outlast the path */

    struct link *link;        /* NULL when `link_path` is */
    struct rails *rails;      /* NULL while it has only one, and that has never failed */
    struct path_keys *keys;   /* NULL unless it is up and sealed */
    uint32_t max_payload;     /* bytes in one frame */
    uint32_t window;          /* packets */
    uint32_t incoming;        /* its part of link->incoming */
    uint32_t control_reserve; /* of `control_room`, which mere answers may not use */
    uint32_t control_room;    /* control frames that may still be made */
    uint16_t link_mtu;        /* bytes that any path under it must carry */
    uint8_t transport;        /* enum verve_transport */
    bool up;

    /* Acknowledging. */
    int64_t received_at;    /* packet header.ack, if `unacknowledged` */
    uint8_t unacknowledged; /* packets received since the first that asked, and our last packet */
    bool received_promptly;
    bool ack_due;

    /* Loss recovery. */
    struct list sent;      /* tracked frames, in the order of their packets */
    int64_t last_sent_at;  /* by the slow path */
    int64_t stalled_since; /* the first probe since `peer_ack` was `stalled_ack`; 0: none */
    int64_t lost_at;       /* when loss was last seen; 0: never */
    int64_t losing_since;  /* the first of `losses` */
    uint16_t lost_len;     /* bytes in the frame that was last lost */
    uint8_t losses;        /* frames, since one as long arrived */
    uint32_t stalled_ack;
    uint32_t moved_ack;    /* `peer_ack` when the packets last moved to another path */
    uint32_t probe_number; /* of the latest */
    uint8_t unjudged;      /* packets up to `peer_ack` that may yet turn out to be lost */
    uint8_t backoff;       /* doublings of the PTO */
    uint8_t ping_due;      /* enum ping */
    bool ack_overdue;      /* the PTO has passed, and the path waits for its turn to probe */
    bool probe_next;       /* the next packet is a probe */
    uint8_t unanswered_probes;
    int64_t suspected_at; /* when, in this stall, the peer first showed that it polls; 0: not yet */

    /* Round trips, in ns. */
    int64_t rtt, rttvar; /* 0 before any sample */
    int64_t rtt_latest;
    int64_t timed_at;     /* when packet `timed_number` was sent; 0: none is being timed */
    int64_t timestamp_at; /* when `timestamp` arrived; 0: no echo is due */
    uint32_t timed_number;
    uint32_t timestamp;
    bool timestamp_wanted;

    /* Congestion. */
    bool cwnd_limited; /* acknowledgements go through congestion control until this round ends */
    bool blocked;      /* until an acknowledgement opens the window */
    bool paced;        /* until congestion_next_send */
    uint8_t peer_ce_count, sent_ce_count;
    uint16_t since_ack_now;  /* packets */
    uint32_t ack_now_number; /* of the last packet that asked for an acknowledgement at once */
    struct congestion congestion;

    struct timer timer; /* no later than anything that is due; `at` is NEVER while it is stopped */
    struct list backlog, probing, failed; /* in the scheduler's lists */
    uint64_t connection_id;               /* ours */
    uint32_t index;                       /* in scheduler->ids */
    int error;        /* why it last failed, or could not be made; 0 while all is well */
    char *reason;     /* the sentence for that; may be NULL */
    const char *name; /* the peer, for messages; the owner's */
};

/* What the handshake negotiated. */
struct transport_parameters {
    uint64_t peer_connection_id;
    struct path_keys *keys; /* on a sealed link; the path takes them once it has started */
    uint32_t slots, window, max_message;
    bool congestion_control;
    bool bulk_qps;     /* both ends can make them */
    uint8_t nic, nics; /* this end's: the one that the first path is on, and how many it has */
    uint8_t peer_nic, peer_nics;
};

/* Starts down. `expire` is its timer's. */
int path_init(struct path_state *path, struct scheduler *scheduler, const char *name,
              void (*expire)(struct timer *timer));
void path_destroy(struct path_state *path);

/* Chooses our connection ID for the next path_start, from 39 bits of `random`. */
uint64_t path_new_connection_id(struct path_state *path, uint64_t random);

/* Takes `link_path`, and a hold on `link`. */
void path_start(struct path_state *path, struct link *link, struct path *link_path,
                const struct transport_parameters *parameters);

/* Sends its packets on another of a link's paths, or with NULLs on none. The caller owns both. */
void path_move(struct path_state *path, struct link *link, struct path *link_path);

/* Has the link ready for this many packets from the peer. At first that is one. */
void path_expect(struct path_state *path, uint32_t packets);

/* The owners of all but control frames have withdrawn theirs. It closes the link's path, if any. */
void path_stop(struct path_state *path);

/* Closes `link_path`, unless it is NULL, and releases the link. Not under an upcall. */
void path_close_link_path(struct scheduler *scheduler, struct link *link, struct path *link_path);

/* Joins scheduler->failed, with verve_errmsg() as the reason. Safe anywhere; the first one wins. */
void path_fail(struct path_state *path, int error);

/* Only records the error and verve_errmsg(). */
void path_note_error(struct path_state *path, int error);

/* Makes verve_errmsg() give that reason. */
void path_explain(const struct path_state *path);

/* The timer only ever moves earlier; when it fires, its owner works out what is really due. */
void path_wake_by(struct path_state *path, int64_t at);

/* Unlike an increment inlined on a hot path, this marks its branch as the rare one. */
COLD void path_count_drop(struct path_state *path, enum verve_counter cause);

/* Queues a frame that is neither queued nor tracked, with these `ops`. */
void frame_queue_with(struct path_state *path, struct frame *frame, const struct frame_ops *ops);

/* Leaves the frame idle and without `ops`, whatever its state. */
void frame_withdraw(struct path_state *path, struct frame *frame);

/* The `lost` of a frame that needs nothing more than to go again. */
void frame_resend(struct path_state *path, struct frame *frame);

/* Room for a control frame or a fragment, in scheduler->frames. */
struct control_frame {
    struct frame frame;
    struct link_address payload; /* the largest that one carries */
};

/* Queues a tracked frame with a copy of its payload, or fails the path. */
void control_frame_send(struct path_state *path, struct frame_header header, const void *payload);

/* An answer that the peer asks for again if it is lost, so it is untracked, and may be dropped. */
void control_frame_answer(struct path_state *path, struct frame_header header);

/* Bytes in the header of a packet from the slow path. */
static inline uint32_t path_header_size(const struct path_state *path)
{
    return path->local ? short_header_size(true) : sizeof(struct packet_header);
}

static inline bool path_is_up(const struct path_state *path)
{
    return path->up;
}

static inline bool path_has_failed(const struct path_state *path)
{
    return list_linked(&path->failed);
}

static inline bool path_has_queued(const struct path_state *path)
{
    return path->queue_end != &path->queue;
}

static inline uint32_t path_in_flight(const struct path_state *path)
{
    return path->header.number - 1 - path->peer_ack;
}

/* Whether a packet in flight has asked to be acknowledged at once. */
static inline bool path_awaits_ack_now(const struct path_state *path)
{
    return path->ack_now_number - path->peer_ack - 1 < path_in_flight(path);
}

static inline void path_count(struct path_state *path, enum verve_counter which, uint64_t amount)
{
    counter_add(&path->counters, which, amount);
}

/* Without a branch, which calls to random peers would make a matter of chance. */
static inline void path_mark_dirty(struct path_state *path)
{
    struct scheduler *scheduler = path->scheduler;
    struct path_state *top = scheduler->dirty;
    struct path_state *next = path->next_dirty;
#ifdef __x86_64__ /* compilers branch on the portable form */
    __asm__("cmpb $0, %2; cmove %1, %0; cmove %3, %1"
            : "+&r"(next), "+r"(top)
            : "m"(path->dirty), "r"(path)
            : "cc");
#else
    next = path->dirty ? next : top;
    top = path->dirty ? top : path;
#endif
    path->dirty = true;
    path->next_dirty = next;
    scheduler->dirty = top;
}

/* Has the next flush look at everything that the path may have to send. */
static inline void path_schedule(struct path_state *path)
{
    path->send_credit = 0;
    path_mark_dirty(path);
}

static inline void frame_enqueue(struct path_state *path, struct frame *frame)
{
    frame->state = FRAME_QUEUED;
    *path->queue_end = frame;
    path->queue_end = &frame->next;
    path_mark_dirty(path);
}

/* Forgets what became of the frame's last message. It is neither queued nor tracked. */
static inline void frame_reset(struct frame *frame)
{
    frame->state = FRAME_IDLE;
    frame->sent_before = false;
}

static inline bool frame_was_sent(const struct frame *frame)
{
    return frame->state >= FRAME_SENT || frame->sent_before;
}

static inline struct frame *frame_of(struct list *node)
{
    return container_of(node, struct frame, link);
}

#endif
