/*
 * What the parts of the RC link share. On verbs, all paths and bulk QPs use one CQ.
 *
 * A queue pair reserves room in the CQ for all of its work requests, since even unsignalled ones
 * complete when it fails. The reservation and the struct that wr_ids point to both last until the
 * CQ has been drained after the queue pair's destruction, so no completion is ever stale.
 */
#ifndef VERVE_VERBS_RC_RC_H
#define VERVE_VERBS_RC_RC_H

#include "verbs/device/address.h"
#include "verbs/mlx5/direct.h"

#include <stdalign.h>

/* Work requests in a path's send queue. The first RC_DEEP_PATHS get deep queues; the rest get
 * shallow ones, so that thousands fit one CQ. */
#define RC_DEEP_PATHS    128
#define RC_DEEP_SENDS    32
#define RC_SHALLOW_SENDS 16
#define RC_LEAST_SENDS   8 /* in place of that, where memlock is low or the CQ cannot grow far */

#define RC_RETRY_COUNT 6 /* 7 means for ever on Soft-RoCE */
#define RC_RNR_RETRY   7 /* endless, since a busy peer is not a dead one */
#define RC_RNR_TIMER   8 /* 160 us */

/* On a device without an SRQ, a path has buffers of its own for at most this many packets. */
#define RC_OWN_RECEIVES 16

/* Between two such paths, a packet needs a credit, so that it always finds a buffer. An empty
 * message returns half of all credits, so this many can be on their way, each way. */
#define RC_CREDIT_MESSAGES 2

/* A path may hold send buffers up to this fraction of those still free, so that stalled peers take
 * ever smaller shares. */
#define RC_SHARE_DIVISOR 4

/* The wr_id of a send or chunk is its queue's address, plus its number (modulo RC_DEEP_SENDS)
 * shifted by one, plus WR_ID_OTHER. */
#define RC_QUEUE_ALIGNMENT (2 * RC_DEEP_SENDS)

struct rc_slot {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
    struct rc_slot *next; /* among the free, or those that its queue holds */
    void *packet;
    uint32_t number; /* of its send, while its queue holds it */
};

enum rc_stage {
    RC_OPEN,
    RC_STOPPING, /* in ERR, and may still take buffers from the SRQ */
    RC_STOPPED,  /* destroying it now could erase their completions */
    RC_DESTROYING,
    RC_DESTROYED, /* the CQ may still have completions that point here */
};

/* With many peers each is cold. A short send on verbs touches one cache line of it, which ends with
 * base.inline_below; a direct one also touches the line before. */
struct rc_queue {
    alignas(RC_QUEUE_ALIGNMENT) struct direct_sq sq;
    struct rc_queue *next_by_number;
    uint32_t listed_number; /* direct: its key in the link's `by_number`; 0 while it is not there */
    uint32_t signalled;     /* direct: bit n is set if send `confirmed` + n is */

    struct ibv_qp *qp;
    struct ibv_send_wr *first_queued; /* NULL when there is nothing to flush */
    uint32_t sent, confirmed;         /* counts of sends or chunks, which wrap */
    uint32_t signal_due;              /* the list that takes `sent` this far ends signalled */
    uint32_t send_limit;              /* the path is full when `sent` gets here */
    uint16_t send_depth;
    uint16_t held_count;  /* of buffers that the NIC may still read */
    uint8_t peer_credits; /* in each of the peer's credit messages; 0: the path uses no credits */
    bool may_hoard;       /* it is among the link's hoarders */
    struct qp_base base;

    struct rc_slot *first_held, *last_held;
    uint32_t last_signalled; /* `sent` at that send; kept only while it holds a buffer */
    struct ibv_send_wr *last_queued;
    struct rc_queue *next_queued;
    struct list hoarder;

    uint32_t credit_limit; /* the value of `sent` up to which the peer has buffers */
    uint8_t credits_owed;
    uint8_t credit_sends;  /* not completed */
    uint8_t receive_depth; /* packets or chunks; 0 with an SRQ */
    uint8_t cq_entries;
    bool deep;
    uint32_t first_psn;
    uint8_t ack_timeout; /* as in ibv_qp_attr */
    atomic_bool busy;    /* `job` has yet to finish */
    enum rc_stage stage;
    struct slow_job job;
    int64_t stage_end; /* RC_STOPPING: ns; later: the value of `drained` that ends the stage */
    union {
        struct receive_buffer
            *own[RC_OWN_RECEIVES + RC_CREDIT_MESSAGES]; /* of a path without an SRQ */
        uint32_t chunk_len[BULK_QP_DEPTH];              /* of a sending bulk QP; bytes */
    };
};

_Static_assert(offsetof(struct rc_queue, qp) == CACHE_LINE &&
                   offsetof(struct rc_queue, base.inline_below) < 2 * (size_t)CACHE_LINE,
               "the fields of a short send share a line");

struct rc_pool_block;

struct rc_link {
    struct verbs_link base;
    struct rc_slot *building;      /* behind link->packet, and first among the free; or NULL */
    struct rc_queue *queued;       /* those with something to flush */
    uint32_t unheld_count;         /* slots that no queue holds */
    uint32_t plenty;               /* unheld slots beyond a share, above which paths may hoard */
    struct ibv_srq *srq;           /* NULL: the device has none */
    struct ibv_recv_wr *last_used; /* in the list after `used`; its `next` is as it was posted */
    struct ibv_recv_wr used;       /* heads the SRQ's used buffers */
    uint32_t chunks_out;           /* on all open bulk QPs */

    struct direct_srq direct_srq;
    struct direct direct;
    uint32_t direct_sends; /* among base.repost_count, which counts all completions */
    void (*on_direct_error)(struct rc_link *rc, uint32_t qp_number, enum ibv_wc_status status);
    struct rc_queue **by_number; /* direct: a hash table of the paths that have sent */
    uint32_t number_mask;

    struct list hoarders;                                           /* of rc_queue; see slots.h */
    int32_t until_recall;                                           /* sends */
    void (*send_empty)(struct rc_link *rc, struct rc_queue *queue); /* NULL: no path may hoard */

    struct link_ops ops;
    struct rc_slot *slots;
    struct list closing; /* of rc_queue, by base.node */
    int64_t drained;     /* completions polled while some queue was waiting for that */

    pthread_mutex_t growth_lock; /* held while the CQ or the pool grows, which is slow */
    atomic_uint cq_reserved, direct_cq_reserved; /* entries */
    atomic_uint deep_paths;
    uint32_t shallow_sends;
    uint32_t srq_to_sort;    /* entries, where the provider leaves its list in disorder; else 0 */
    uint32_t most_kept_back; /* slots */
    uint32_t cq_for_deep_paths; /* entries; the rest is for shallow ones and bulk QPs */

    /* Receive buffers for paths without an SRQ. */
    uint32_t own_receives; /* packets, for each deep path; 0 with an SRQ */
    struct page_policy pages;
    struct rc_pool_block *blocks; /* under growth_lock */
    struct ibv_recv_wr *pool;     /* under the link's lock, as is the count */
    uint32_t pool_count;
};

static inline struct rc_link *rc_link_of(struct link *link)
{
    return container_of(link, struct rc_link, base.link);
}

static inline struct rc_queue *rc_queue_of_path(struct path *path)
{
    return container_of(path, struct rc_queue, base.path);
}

static inline struct rc_queue *rc_queue_of_bulk_qp(struct bulk_qp *bulk_qp)
{
    return container_of(bulk_qp, struct rc_queue, base.bulk_qp);
}

/* Work requests that it needs each way beside those for packets. */
static inline uint32_t rc_credit_room(const struct rc_queue *queue)
{
    return queue->base.role == ROLE_RC_PATH && queue->receive_depth ? RC_CREDIT_MESSAGES : 0;
}

static inline void rc_set_send_limit(struct rc_queue *queue)
{
    queue->send_limit = queue->confirmed + queue->send_depth;
    if (queue->peer_credits && (int32_t)(queue->credit_limit - queue->send_limit) < 0)
        queue->send_limit = queue->credit_limit;
}

static inline uint64_t rc_wr_id(const struct rc_queue *queue, uint32_t number)
{
    return (uintptr_t)queue + (uint64_t)(number % RC_DEEP_SENDS) * 2 + WR_ID_OTHER;
}

static ALWAYS_INLINE void rc_count_send(struct rc_queue *queue)
{
    if (unlikely(++queue->sent == queue->send_limit))
        queue->base.path.full = true;
}

/* Its latest send asks for a completion. */
static ALWAYS_INLINE void rc_note_signalled(struct rc_queue *queue)
{
    queue->signal_due = queue->sent + queue->send_depth / 2;
    if (queue->held_count)
        queue->last_signalled = queue->sent;
}

/* At the next refill. */
static ALWAYS_INLINE void rc_repost(struct rc_link *rc, struct receive_buffer *buffer)
{
    rc->last_used->next = &buffer->wr;
    rc->last_used = &buffer->wr;
}

int rc_link_open(struct link **link, struct nic *nic, const struct link_options *options);

/* On mlx5 only. Sessions get theirs through direct_link_open. */
int rc_direct_link_open(struct link **link, struct nic *nic, const struct link_options *options);

/* For a zeroed link with its `transport` and `direct`. Releasing undoes even a failure. */
int rc_link_set_up(struct rc_link *rc, struct nic *nic, const struct link_options *options);
void rc_link_release(struct rc_link *rc);

/* As in ibv_qp_attr. */
uint8_t rc_ack_timeout_for(int64_t peer_timeout);
enum ibv_mtu rc_path_mtu_for(uint32_t bytes);

int rc_poll(struct link *link);
enum link_state rc_state(struct link *link);
void rc_grow(struct link *link);
void rc_send(struct link *link, struct path *path, size_t len);
void rc_flush(struct link *link);
void rc_send_empty(struct rc_link *rc, struct rc_queue *queue);
void rc_bulk_qp_post(struct link *link, struct bulk_qp *bulk_qp, const struct sge *sges, int count);

/* Leaves link->packet on the path's list for `flush`, and holds its buffer. */
void rc_queue_packet(struct rc_link *rc, struct rc_queue *queue, size_t len);

/* On the SRQ; those that it refuses count as used. Returns 0, or a positive errno. */
int rc_post_receives(struct rc_link *rc, struct ibv_recv_wr *first);
void rc_refill(struct rc_link *rc);

int rc_path_open(struct link *link, const struct path_options *options, struct path **path,
                 struct link_address *local);
int rc_path_connect(struct link *link, struct path *path, const struct link_address *remote);
int rc_bulk_qp_open(struct link *link, const struct path_options *options, bool sending,
                    struct bulk_qp **bulk_qp, struct link_address *local);
int rc_bulk_qp_connect(struct link *link, struct bulk_qp *bulk_qp,
                       const struct link_address *remote);

/* Gives back all that the queue has reserved. Its queue pair is destroyed. */
void rc_queue_free(struct rc_link *rc, struct rc_queue *queue);

void rc_path_close(struct link *link, struct path *path);
bool rc_bulk_qp_close(struct link *link, struct bulk_qp *bulk_qp);

/* Moves closing queues on, after a poll of the CQ that gave `polled` completions. Returns how many
 * send buffers came back. */
int rc_closing_advance(struct rc_link *rc, int polled);

/* Ends them all at once. The CQ is never polled again. */
void rc_closing_finish(struct rc_link *rc);

/* Fills queue->own. May block. */
int rc_pool_take(struct rc_link *rc, struct rc_queue *queue);
void rc_pool_return(struct rc_link *rc, struct rc_queue *queue);
void rc_pool_free(struct rc_link *rc);

/* Any completion but that of a good receive on the SRQ. */
void rc_complete_other(struct rc_link *rc, const struct ibv_wc *completion);

/* A path's sends are over, up to the one with this wr_id. */
static ALWAYS_INLINE void rc_confirm(struct rc_queue *queue, uint64_t wr_id)
{
    uint32_t number = (uint32_t)(wr_id % RC_QUEUE_ALIGNMENT / 2);
    queue->confirmed += (number - queue->confirmed) % RC_DEEP_SENDS + 1;
}

/* The same as rc_complete_other, with the sends of a path that holds no buffer inlined: a shallow
 * queue signals every few. */
static ALWAYS_INLINE void rc_complete(struct rc_link *rc, const struct ibv_wc *completion)
{
    OPAQUE(completion); /* or a receive would keep its status in a register for this */
    uint64_t wr_id = completion->wr_id;
    struct rc_queue *queue = wr_id_pointer(wr_id - wr_id % RC_QUEUE_ALIGNMENT);
    if (unlikely(completion->status || !(wr_id & WR_ID_OTHER) ||
                 (queue->held_count | queue->peer_credits) || queue->base.role != ROLE_RC_PATH)) {
        rc_complete_other(rc, completion);
        return;
    }
    rc_confirm(queue, wr_id);
    queue->send_limit = queue->confirmed + queue->send_depth;
    queue->base.path.full = false;
}

/* The lower bound lets the compiler drop the protocol's own test for a header cut short. */
static ALWAYS_INLINE void rc_deliver(struct rc_link *rc, packet_upcall *deliver, const void *packet,
                                     size_t len)
{
    if (likely(len >= 3 * sizeof(uint64_t)))
        deliver(rc->base.arg, packet, len, false);
    else if (len)
        rc->base.upcalls.packet(rc->base.arg, packet, len, false);
}

/* For an idle poll, as ud_warm is. */
static ALWAYS_INLINE void rc_warm(const struct rc_link *rc)
{
    const struct ibv_recv_wr *next = rc->last_used->next;
    if (next)
        __builtin_prefetch(container_of(next, struct receive_buffer, wr)->data);
}

/* All of `poll` while no event is pending. Inline, so that a caller's own `deliver` can be too. */
static ALWAYS_INLINE int rc_poll_cq(struct rc_link *rc, packet_upcall *deliver)
{
    if (unlikely(rc->base.repost_count >= REFILL_BATCH))
        rc_refill(rc);
    const struct ibv_wc *completion = rc->base.completions;
    int count = ibv_poll_cq(rc->base.cq, LINK_BATCH, rc->base.completions);
    if (count <= 0)
        return count ? verbs_link_fail(&rc->base) : 0;
    rc->base.repost_count += (uint32_t)count;
    volatile int polled = count; /* so that it takes no register while handlers run */
    for (int left = count; left; left--, completion++) {
        if (unlikely(!is_good_receive(completion))) {
            rc_complete(rc, completion);
            continue;
        }
        struct receive_buffer *buffer = wr_id_pointer(completion->wr_id);
        rc_repost(rc, buffer);
        rc_deliver(rc, deliver, buffer->data, completion->byte_len);
    }
    return polled;
}

#endif
