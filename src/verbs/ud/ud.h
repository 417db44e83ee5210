/* What the parts of the UD link share. One queue pair serves every path. */
#ifndef VERVE_VERBS_UD_UD_H
#define VERVE_VERBS_UD_UD_H

#include "verbs/device/address.h"
#include "verbs/mlx5/direct.h"

#define UD_GRH_SIZE 40 /* bytes that the NIC keeps in front of each received packet */

/* bnxt_re before rdma-core 46 leaves the VLAN in the upper bits of a completion's byte_len. */
#define UD_LENGTH_MASK 0x3fff

/* See ud_sample_mark. */
#define UD_SHORT_RECEIVE (UD_GRH_SIZE + 288) /* bytes */
#define UD_MARK_SAMPLING 8                   /* refills */
#define UD_MARK_WATCH    64                  /* refills */

/* Sends that may be in the queue without a slot; see ud_send_last. */
#define UD_SLOTLESS 32

/* Flow labels, and so address handles, among which the paths to one host spread. */
#define UD_FLOWS 8

/* The slots form a ring, in the order of the send queue. It is made of groups of neighbours, each
 * of which ends signalled, so that a full ring always drains. */
struct ud_slot {
    struct ibv_send_wr wr; /* filled in and chained once */
    struct ibv_sge sge[2];
    struct ud_slot *next, *previous;
    void *packet;
    uint64_t posted;      /* when this slot completes, link->completed is at least this */
    unsigned flags;       /* IBV_SEND_INLINE, and SIGNALED at the end of a group */
    uint32_t first_block; /* direct: of its request */
};

/* A few of these post all of a ring's buffers in turn, and so stay in the cache. */
struct ud_receive {
    struct ibv_recv_wr wr; /* its wr_id is the buffer's address, as in `sge` */
    struct ibv_sge sge;
};

/* Compared as bytes, so it has no padding. */
struct ah_key {
    struct in6_addr gid;
    const struct local_gid *sgid;
    uint16_t lid;
    uint16_t flow; /* below UD_FLOWS */
    uint8_t tos, hop_limit, service_level, wants_grh;
};

/* An AH cache entry: an address handle, shared by the paths with one destination, class and flow.
 */
struct ah_entry {
    struct ah_key key;
    struct ibv_ah *ah;     /* only the endpoint's thread reads it once the entry is shared */
    struct mlx5_wqe_av av; /* direct: what is in `ah` */

    /* Under the link's lock. */
    uint32_t users;
    bool suspect;            /* a path has closed since `created`, perhaps after timing out */
    int64_t created;         /* ns */
    struct ah_entry *renews; /* on `renewals`: the entry that is to take this handle */
    struct list node;        /* on `renewals` or `retired` */
    struct slow_job destruction;
};

/* A send reads up to base.inline_below. */
struct ud_path {
    struct ah_entry *entry; /* NULL until connected */
    union {
        struct {
            struct ibv_ah *ah; /* the entry's, a load nearer; written under the link's lock */
            uint32_t qp_number, q_key;
        };
        struct direct_target target; /* the same, for a direct link */
    };
    struct qp_base base;
};

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is for the caches */
struct ud_link {
    struct verbs_link base;
    struct ibv_qp *qp;         /* NULL if it could not be replaced, and once the link is dead */
    struct ud_slot *building;  /* behind link->packet */
    struct ud_slot *completed; /* free, but kept back; those in flight follow it */
    struct ud_slot *unposted;  /* the first that `flush` has not posted */
    uint64_t posted_at_flush;  /* link->posted */

    /* Sends without a slot are unsignalled. When they have used up their room, a signalled slot
     * follows them, and its completion gives all of it back. */
    struct ibv_send_wr slotless;
    struct ibv_sge slotless_sge;
    size_t slotless_room;
    const struct ud_slot *slotless_end;             /* that slot; or NULL */
    const struct ibv_ah *slotless_ahs[UD_SLOTLESS]; /* theirs, from `slotless_room` on */

    struct ud_receive *repost; /* the first in `reposts` that has no used buffer */
    struct ud_receive *repost_due;
    ptrdiff_t mark_offset;    /* of the byte with the ECN field, from the packet */
    size_t unchecked_lengths; /* from CACHE_LINE up, of receives whose marks are only sampled */
    uint32_t unmarked_refills;
    uint8_t mark_mask;
    bool needs_restart;

    /* Direct. Packets that are built in the ring take no slot, so room is also counted in blocks.
     */
    struct direct_sq sq;
    uint32_t last_block;   /* of the latest request */
    uint32_t unrung_block; /* the first that the NIC has not been told of */
    uint32_t stop_block;   /* from here on a request needs a signal, or may wrap or lack room */
    uint32_t full_block;   /* from here on the ring is full */
    struct direct_rq rq;
    struct direct direct;

    struct link_ops ops;
    struct ud_receive reposts[1 + REFILL_LIMIT]; /* the first is the last one posted, for ud_warm */

    struct ud_slot *slots;
    uint32_t slot_count;
    uint32_t group_mask; /* the slots in a group, less one */
    uint32_t q_key;
    uint16_t pkey_index;
    bool restarting;  /* `restart` has `qp`, or its result is yet to be taken */
    atomic_bool busy; /* `restart` has yet to finish */
    bool replaced;    /* `qp` is not the one that the paths know */
    int restart_error;
    char restart_reason[256];
    struct slow_job restart;
    unsigned failed_starts;        /* in a row */
    atomic_uint qp_number, qp_mtu; /* for threads that open paths */
    atomic_uint qp_events;         /* enum qp_event */

    void *ah_cache;       /* a tsearch tree, under the link's lock */
    struct list renewals; /* of ah_entry, under the link's lock */
    struct list retired;  /* of ah_entry, whose handle sends may still use */
    atomic_int handle_count;
    uint32_t first_flow_label;
    atomic_uint next_flow;
};

static inline struct ud_link *ud_link_of(struct link *link)
{
    return container_of(link, struct ud_link, base.link);
}

static inline struct ud_path *ud_path_of(struct path *path)
{
    return container_of(path, struct ud_path, base.path);
}

int ud_link_open(struct link **link, struct nic *nic, const struct link_options *options);

/* On mlx5 only. Sessions get theirs through direct_link_open. */
int ud_direct_link_open(struct link **link, struct nic *nic, const struct link_options *options);

static inline void ud_chain(struct ud_slot *slot, struct ud_slot *next)
{
    slot->next = next;
    slot->wr.next = &next->wr;
    next->previous = slot;
}

/* Queues the slot behind link->packet, and moves that on. */
static ALWAYS_INLINE struct ud_slot *ud_take_slot(struct ud_link *ud)
{
    struct ud_slot *slot = ud->building;
    struct ud_slot *next = slot->next;
    ud->building = next;
    ud->base.link.packet = likely(next != ud->completed) ? next->packet : NULL;
    return slot;
}

int ud_poll(struct link *link);
void ud_send(struct link *link, struct path *path, size_t len);
void ud_send_from(struct link *link, struct path *path, size_t len, const struct sge *payload);
void ud_flush(struct link *link);
void ud_request_restart(struct link *link);

/* All of `flush`, unless there has been a send_from. */
void ud_post_queued(struct link *link);

/* ud_send and then ud_post_queued, on verbs. A short packet that is alone takes no slot, so the
 * next is built in the same warm buffer. */
void ud_send_last(struct link *link, struct path *path, size_t len);

void ud_refill(struct ud_link *ud);

/* Posts the ring's buffers from `first` on, which is 0 or the first that it has never posted.
 * Returns 0, or a positive errno. */
int ud_post_ring(struct ud_link *ud, uint32_t first);

/* Whether a send that has not completed uses `ah`. If so, a completion will come. */
bool ud_still_sending(struct ud_link *ud, const struct ibv_ah *ah);

int ud_path_open(struct link *link, const struct path_options *options, struct path **result,
                 struct link_address *local);
int ud_path_connect(struct link *link, struct path *opened, const struct link_address *remote);
void ud_path_close(struct link *link, struct path *opened);

/* Installs renewed handles, and has the retired ones destroyed once no send uses them. */
void ud_ah_cache_reap(struct ud_link *ud);

/* Any completion but that of a good receive. */
void ud_complete_other(struct ud_link *ud, const struct ibv_wc *completion);

/* A good receive that is marked, or has a strange length. */
void ud_receive_slow(struct ud_link *ud, const struct ibv_wc *completion);

static ALWAYS_INLINE bool ud_looks_marked(const struct ud_link *ud, const uint8_t *packet)
{
    return !(uint8_t)(~packet[ud->mark_offset] & ud->mark_mask);
}

/* Whether a receive needs none of that. `len` counts the GRH. */
static ALWAYS_INLINE bool ud_is_plain(const struct ud_link *ud, const uint8_t *packet, size_t len)
{
    size_t beyond_line = len - CACHE_LINE;
    if (unlikely(beyond_line >= ud->unchecked_lengths) &&
        (beyond_line > UD_GRH_SIZE + LINK_MTU_MAX - CACHE_LINE || ud_looks_marked(ud, packet)))
        return false;
    if (len < CACHE_LINE) /* so the compiler drops the protocol's test for a header cut short */
        __builtin_unreachable();
    return true;
}

static inline void ud_watch_marks(struct ud_link *ud)
{
    ud->unchecked_lengths = 0;
    ud->unmarked_refills = 0;
}

/* For each refill, with one of its packets. A mark is in a cache line of its own, and congestion
 * control holds back no short packet. So theirs are only sampled, except for a while after any. */
static inline void ud_sample_mark(struct ud_link *ud, const uint8_t *packet)
{
    if (++ud->unmarked_refills % UD_MARK_SAMPLING)
        return;
    if (ud_looks_marked(ud, packet))
        ud_watch_marks(ud);
    else if (ud->unmarked_refills == UD_MARK_WATCH)
        ud->unchecked_lengths = UD_SHORT_RECEIVE + 1 - CACHE_LINE;
}

/* At the next refill. */
static ALWAYS_INLINE void ud_repost(struct ud_link *ud, uint64_t buffer)
{
    struct ud_receive *receive = ud->repost++;
    receive->wr.wr_id = receive->sge.addr = buffer;
}

static ALWAYS_INLINE void ud_receive(struct ud_link *ud, const struct ibv_wc *completion,
                                     packet_upcall *deliver)
{
    uint64_t buffer = completion->wr_id;
    const uint8_t *packet = wr_id_pointer(buffer + UD_GRH_SIZE);
    ud_repost(ud, buffer);
    size_t len = (uint16_t)completion->byte_len; /* cheaper than UD_LENGTH_MASK */
    if (likely(ud_is_plain(ud, packet, len)))
        deliver(ud->base.arg, packet, len - UD_GRH_SIZE, false);
    else
        ud_receive_slow(ud, completion);
}

/* Both rings go round slowly when calls are few, so what the next packet needs has left the caches
 * and the TLB. An idle poll has time to fetch it. */
static ALWAYS_INLINE void ud_warm(const struct ud_link *ud)
{
    const struct ud_slot *slot = ud->building;
    for (size_t at = 0; at < sizeof(*slot); at += CACHE_LINE)
        __builtin_prefetch((const char *)slot + at);
    __builtin_prefetch(&slot->next->packet);
    __builtin_prefetch(slot->packet);
    const char *next = wr_id_pointer(ud->repost[-1].sge.addr + BUFFER_STRIDE);
    __builtin_prefetch(next + UD_GRH_SIZE);
}

/* All of `poll` while no event is pending. Inline, so that a caller's own `deliver` can be too.
 * `hint` may be NULL. */
static ALWAYS_INLINE int ud_poll_cq(struct ud_link *ud, packet_upcall *deliver, packet_hint *hint)
{
    if (unlikely(ud->repost >= ud->repost_due))
        ud_refill(ud);
    const struct ibv_wc *completion = ud->base.completions;
    int count = ibv_poll_cq(ud->base.cq, LINK_BATCH, ud->base.completions);
    if (count <= 0)
        return count ? verbs_link_fail(&ud->base) : 0;
    volatile int polled = count; /* so that it takes no register while handlers run */
    if (hint && count > 1)
        ud->base.completions[count].wr_id = completion->wr_id;
    for (;;) {
        if (likely(is_good_receive(completion)))
            ud_receive(ud, completion, deliver);
        else
            ud_complete_other(ud, completion);
        if (!--count)
            break;
        completion++;
        if (hint) /* a send's wr_id leads into its slot, which does no harm */
            hint(ud->base.arg, wr_id_pointer(completion[1].wr_id + UD_GRH_SIZE));
    }
    return polled;
}

#endif
