/* Opens and closes the RC link. */
#include "verbs/rc/rc.h"

#include "base/error.h"
#include "base/lines.h"
#include "verbs/rc/direct.h"

#include <errno.h>
#include <stdlib.h>

#define USUAL_RING       128 /* packets */
#define RC_INLINE_WANTED DIRECT_INLINE_MAX(DIRECT_CONNECTED)
#define SRQ_ENTRY_SIZE   32 /* bytes, on most NICs */

/* The NIC goes round the whole CQ, so a small one stays in the cache. NICs add one entry and round
 * up to a power of two. */
#define FIRST_CQ_ENTRIES 2047

/* The direct CQ cannot grow. It has room for a quarter more paths, which may be closing. */
#define DIRECT_CQ_ENTRIES_MAX 262143
#define SPARE_PATHS           8
#define FIRST_BULK_CQ_ENTRIES 255

struct sizes {
    uint32_t slots, bounce_buffers, own_receives, deep_direct_paths;
    int fixed_cq_entries;  /* where the CQ may be unable to grow */
    uint32_t bulk_qp_sges; /* each makes the pinned work requests longer */
};

static const struct sizes small = {96, 8, RC_OWN_RECEIVES / 2, RC_DEEP_PATHS / 8, 4095, 6};
static const struct sizes large = {256, 32, RC_OWN_RECEIVES, RC_DEEP_PATHS, 32767, BULK_QP_SGES};

static int poll_cq(struct rc_link *rc)
{
    packet_upcall *deliver = rc->base.upcalls.packet;
    return rc->base.link.direct ? rc_direct_poll_cq(rc, deliver, rc_direct_sent)
                                : rc_poll_cq(rc, deliver);
}

/* The CQ comes first: a completion says more about a failure than an event does. */
static COLD int poll_with_events(struct rc_link *rc)
{
    bool alive = !(rc->base.events.pending & ASYNC_FATAL);
    int polled = alive ? poll_cq(rc) : 0;
    qp_base_take_events(&rc->base);
    int work = polled + qp_base_report_failures(&rc->base);
    return work + rc_closing_advance(rc, polled);
}

NOINLINE int rc_poll(struct link *link)
{
    struct rc_link *rc = rc_link_of(link);
    if (unlikely(async_events_pending(&rc->base.events)))
        return poll_with_events(rc);
    return poll_cq(rc);
}

/* Posts the ring's buffers from `first` on. Returns 0, or a positive errno. */
static int post_ring(struct rc_link *rc, uint32_t first)
{
    if (rc->base.link.direct) {
        rc_direct_post_ring(rc, first);
        return 0;
    }
    uint32_t end = rc->base.ring_used = verbs_link_ring_needed(&rc->base);
    struct receive_buffer *ring = rc->base.ring;
    for (uint32_t i = first; i < end; i++)
        ring[i].wr.next = i + 1 < end ? &ring[i + 1].wr : NULL;
    return first < end ? rc_post_receives(rc, &ring[first].wr) : 0;
}

void rc_grow(struct link *link)
{
    struct rc_link *rc = rc_link_of(link);
    if (!rc->base.dead)
        post_ring(rc, rc->base.ring_used);
}

enum link_state rc_state(struct link *link)
{
    return MAX(verbs_link_state(link),
               list_empty(&rc_link_of(link)->closing) ? LINK_QUIET : LINK_BUSY);
}

void rc_link_release(struct rc_link *rc)
{
    rc_closing_finish(rc);
    if (rc->srq)
        ibv_destroy_srq(rc->srq);
    direct_close(&rc->direct);
    verbs_link_close(&rc->base);
    rc_pool_free(rc);
    pthread_mutex_destroy(&rc->growth_lock);
    free(rc->by_number);
    free(rc->slots);
}

static void rc_close(struct link *link)
{
    struct rc_link *rc = rc_link_of(link);
    if (device_inherited(rc->base.device))
        return;
    rc_link_release(rc);
    free(rc);
}

static const struct link_ops rc_ops = {
    .poll = rc_poll,
    .send = rc_send,
    .flush = rc_flush,
    .arm = verbs_link_arm,
    .grow = rc_grow,
    .find_key = verbs_link_find_key,
    .distance = verbs_link_distance,
    .state = rc_state,
    .path_open = rc_path_open,
    .path_connect = rc_path_connect,
    .path_close = rc_path_close,
    .bulk_qp_open = rc_bulk_qp_open,
    .bulk_qp_connect = rc_bulk_qp_connect,
    .bulk_qp_post = rc_bulk_qp_post,
    .bulk_qp_close = rc_bulk_qp_close,
    .close = rc_close,
};

static void choose_ops(struct rc_link *rc)
{
    rc->ops = rc_ops;
    rc->base.link.ops = &rc->ops;
    rc->send_empty = rc_send_empty;
    if (!rc->base.link.direct)
        return;
    rc->ops.send = rc_direct_send;
    rc->ops.flush = rc_direct_flush;
    rc->ops.arm = rc_direct_arm;
    rc->send_empty = rc_direct_send_empty;
}

static int create_slots(struct rc_link *rc, char *memory, uint32_t count)
{
    rc->slots = calloc(count, sizeof(*rc->slots));
    if (!rc->slots)
        return fail(-ENOMEM, "out of memory for the RC send buffers");
    for (size_t i = 0; i < count; i++) {
        struct rc_slot *slot = &rc->slots[i];
        slot->next = i + 1 < count ? slot + 1 : NULL;
        slot->packet = memory + i * BUFFER_STRIDE;
        slot->sge.addr = (uintptr_t)slot->packet;
        slot->sge.lkey = rc->base.memory.mr->lkey;
        slot->wr = (struct ibv_send_wr){.sg_list = &slot->sge, .num_sge = 1, .opcode = IBV_WR_SEND};
    }
    rc->building = rc->slots;
    rc->unheld_count = count;
    rc->most_kept_back = count / 3 * 2;
    rc->base.link.packet = rc->building->packet;
    return 0;
}

static int map_buffers(struct rc_link *rc, const struct sizes *sizes)
{
    size_t slot_bytes = sizes->slots * BUFFER_STRIDE;
    uint32_t bounce_bytes = sizes->bounce_buffers * BULK_QP_BOUNCE_SIZE;
    char *memory;
    int error = verbs_link_map(&rc->base, &rc->pages, 0, slot_bytes + bounce_bytes, &memory);
    if (error)
        return error;
    rc->base.link.bounce =
        (struct sge){memory + slot_bytes, bounce_bytes, rc->base.memory.mr->lkey};
    return create_slots(rc, memory, sizes->slots);
}

static int create_srq(struct rc_link *rc)
{
    struct verbs_link *base = &rc->base;
    struct ibv_srq_init_attr attributes = {
        .srq_context = &base->events,
        .attr = {.max_wr = base->ring_size, .max_sge = 1},
    };
    rc->srq = ibv_create_srq(base->nic->pd, &attributes);
    if (!rc->srq)
        return creation_error(base->device, "a shared receive queue",
                              (size_t)base->ring_size * SRQ_ENTRY_SIZE);
    if (base->link.direct && direct_adopt_srq(rc->srq, &rc->direct_srq))
        return -ENOTSUP;
    if (!base->link.direct)
        rc->cq_reserved = base->ring_size;
    if (!base->link.direct && base->device->quirks->old_provider_has_slow_srq && rdma_core_is_old())
        rc->srq_to_sort = provider_srq_size(base->device, rc->srq);
    errno = post_ring(rc, 0);
    return errno ? fail_errno("cannot post receives on %s", base->device->name) : 0;
}

static int probe_inline_size(struct rc_link *rc)
{
    atomic_uint events = 0;
    struct ibv_qp_init_attr attributes = {
        .qp_context = &events,
        .send_cq = rc->base.cq,
        .recv_cq = rc->base.cq,
        .srq = rc->srq,
        .cap = {.max_send_wr = MIN(RC_DEEP_SENDS, rc->base.device->limits.max_qp_wr),
                .max_recv_wr = rc->own_receives,
                .max_send_sge = 1,
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_RC,
    };
    struct ibv_qp *qp;
    int error = verbs_link_probe_qp(&rc->base, attributes, RC_INLINE_WANTED, &qp);
    if (!error)
        ibv_destroy_qp(qp);
    return error;
}

/* A queue pair is the only way to find the doorbell. */
static int find_doorbell(struct rc_link *rc)
{
    atomic_uint events = 0;
    rc->base.inline_max = RC_INLINE_WANTED;
    struct ibv_qp_init_attr attributes = {
        .qp_context = &events,
        .srq = rc->srq,
        .cap = {.max_send_wr = 1, .max_send_sge = 1, .max_inline_data = RC_INLINE_WANTED},
        .qp_type = IBV_QPT_RC,
    };
    struct ibv_qp *qp = direct_create_qp(&rc->direct, &attributes, NULL);
    if (!qp)
        return creation_error(rc->base.device, "a queue pair", 0);
    int error = direct_adopt_qp(qp, NULL, NULL, &rc->direct.doorbell);
    ibv_destroy_qp(qp);
    return error;
}

static int open_direct(struct rc_link *rc, const struct sizes *sizes, uint32_t paths)
{
    uint32_t deep = MIN(paths, sizes->deep_direct_paths);
    rc->direct_cq_reserved = rc->base.ring_size + REFILL_LIMIT; /* it is released at refills */
    rc->cq_for_deep_paths = rc->direct_cq_reserved + deep * RC_DEEP_SENDS;
    uint64_t entries = rc->cq_for_deep_paths +
                       ((uint64_t)paths + paths / 4 + SPARE_PATHS - deep) * rc->shallow_sends;
    entries = MIN(entries, (uint64_t)MIN(DIRECT_CQ_ENTRIES_MAX, rc->base.device->limits.max_cqe));
    int error = direct_open(&rc->direct, &rc->base, (uint32_t)entries);
    if (error)
        return error;
    rc->number_mask = (uint32_t)rc->direct.verbs_cq->cqe / rc->shallow_sends;
    rc->by_number = calloc(rc->number_mask + 1, sizeof(struct rc_queue *));
    rc->on_direct_error = rc_direct_fail;
    return rc->by_number ? 0 : fail(-ENOMEM, "out of memory for the RC link");
}

static int create_queues(struct rc_link *rc, const struct link_options *options)
{
    struct verbs_link *base = &rc->base;
    const struct ibv_device_attr *limits = &base->device->limits;
    const struct sizes *sizes = memlock_is_large() ? &large : &small;
    bool has_srq = limits->max_srq > 0 && limits->max_srq_wr > REFILL_LIMIT;
    if (base->link.direct && !has_srq)
        return fail(-ENOTSUP, "%s has no shared receive queue", base->device->name);
    if (has_srq)
        verbs_link_size_ring(base, options->receive_ring, USUAL_RING,
                             MIN(limits->max_srq_wr, limits->max_cqe / 2));
    else
        rc->own_receives = sizes->own_receives;
    if (!has_srq || base->link.transport == VERVE_TRANSPORT_DC)
        rc->send_empty = NULL; /* it would pass for credits; and DC signals every list */
    rc->plenty = rc->send_empty ? RC_PLENTY : RC_NO_HOARDING;
    /* Up to half of a path's credits may be waiting to go back. */
    base->link.receive_ring = has_srq ? base->ring_size - REFILL_LIMIT : rc->own_receives / 2;
    base->link.bulk_qp_sges = MIN(sizes->bulk_qp_sges, (uint32_t)limits->max_sge);

    int cq_entries = base->device->quirks->resizes_cq ? FIRST_CQ_ENTRIES : sizes->fixed_cq_entries;
    cq_entries =
        base->link.direct ? FIRST_BULK_CQ_ENTRIES : MAX(cq_entries, 2 * (int)base->ring_size);
    rc->cq_for_deep_paths = base->device->quirks->resizes_cq ? UINT32_MAX : cq_entries / 4U * 3;
    bool roomy = sizes == &large && base->device->quirks->resizes_cq &&
                 limits->max_cqe >= DIRECT_CQ_ENTRIES_MAX;
    rc->shallow_sends = roomy ? RC_SHALLOW_SENDS : RC_LEAST_SENDS;
    int error = map_buffers(rc, sizes);
    if (!error)
        error = verbs_link_open_cq(base, MIN(cq_entries, limits->max_cqe));
    if (!error && base->link.direct)
        error = open_direct(rc, sizes, options->paths);
    if (!error && has_srq)
        error = create_srq(rc);
    if (error)
        return error;
    return base->link.direct ? find_doorbell(rc) : probe_inline_size(rc);
}

int rc_link_set_up(struct rc_link *rc, struct nic *nic, const struct link_options *options)
{
    verbs_link_init(&rc->base, nic, options);
    choose_ops(rc);
    rc->base.link.reliable = true;
    rc->pages = options->pages;
    list_init(&rc->closing);
    list_init(&rc->hoarders);
    pthread_mutex_init(&rc->growth_lock, NULL);
    rc->last_used = &rc->used;
    return create_queues(rc, options);
}

static int open_link(struct link **link, struct nic *nic, const struct link_options *options,
                     bool direct)
{
    struct rc_link *rc = calloc_lines(sizeof(*rc));
    if (!rc)
        return fail(-ENOMEM, "out of memory for the RC link");
    rc->base.link.direct = direct;
    rc->base.link.transport = VERVE_TRANSPORT_RC;
    int error = rc_link_set_up(rc, nic, options);
    if (error) {
        rc_close(&rc->base.link);
        return error;
    }
    *link = &rc->base.link;
    return 0;
}

int rc_link_open(struct link **link, struct nic *nic, const struct link_options *options)
{
    return open_link(link, nic, options, false);
}

int rc_direct_link_open(struct link **link, struct nic *nic, const struct link_options *options)
{
    return open_link(link, nic, options, true);
}
