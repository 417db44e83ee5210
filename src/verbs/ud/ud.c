/* Opens and closes the UD link, and brings its queue pair back after an error. */
#include "verbs/ud/ud.h"

#include "base/error.h"
#include "base/lines.h"
#include "base/log.h"
#include "verbs/ud/direct.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define USUAL_RING       256 /* packets */
#define SLOTS_SMALL      64
#define SLOTS_LARGE      128
#define GROUP_MAX        32 /* slots; a power of two */
#define UD_INLINE_WANTED DIRECT_INLINE_MAX(DIRECT_ADDRESSED)
#define STARTS_MAX       20 /* in a row, some milliseconds apart */

/* An IPv4 header fills the last 20 bytes of the GRH's place, and the first 20 may hold anything. */
static void locate_ecn_field(struct ud_link *ud, const struct nic_choice *choice)
{
    bool ipv4 = choice->ethernet && !choice->roce_v1 && IN6_IS_ADDR_V4MAPPED(&choice->gid);
    ud->mark_offset = (ipv4 ? 21 : 1) - UD_GRH_SIZE;
    ud->mark_mask = ipv4 ? 0x03 : 0x30;
}

static void refuse_sends(struct ud_link *ud)
{
    ud->base.link.packet = NULL;
    ud->unposted = ud->building;
    ud->unrung_block = ud->stop_block = ud->sq.next;
    ud->posted_at_flush = ud->base.link.posted;
}

static void forget_sends(struct ud_link *ud)
{
    ud->building = ud->slots;
    ud->completed = ud->slots->previous;
    ud->slotless_room = UD_SLOTLESS;
    ud->slotless_end = NULL;
    refuse_sends(ud);
    ud->base.link.completed = ud->base.link.posted;
    for (uint32_t i = 0; i < ud->slot_count; i++) {
        ud->slots[i].wr.wr.ud.ah = NULL;
        ud->slots[i].wr.num_sge = 1;
    }
}

static void forget_receives(struct ud_link *ud)
{
    for (struct ud_receive *at = ud->reposts; at < ud->reposts + COUNT_OF(ud->reposts); at++) {
        at->sge = ud->base.ring->sge;
        at->wr = (struct ibv_recv_wr){.sg_list = &at->sge, .num_sge = 1};
        if (at > ud->reposts)
            at[-1].wr.next = &at->wr;
    }
    ud->repost = ud->reposts + 1;
    ud->repost_due = ud->repost + REFILL_BATCH - ud->base.repost_bias;
    ud->base.repost_count = 0;
}

static int move_to(struct ud_link *ud, enum ibv_qp_state state, int mask)
{
    struct ibv_qp_attr attributes = {
        .qp_state = state,
        .qkey = ud->q_key,
        .pkey_index = ud->pkey_index,
        .port_num = ud->base.nic->port,
    };
    return verbs_errno(ibv_modify_qp(ud->qp, &attributes, IBV_QP_STATE | mask));
}

static int create_queue_pair(struct ud_link *ud)
{
    struct ibv_qp_init_attr attributes = {
        .qp_context = &ud->qp_events,
        .send_cq = ud->base.cq,
        .recv_cq = ud->base.cq,
        .cap = {.max_send_wr = ud->slot_count + (ud->base.link.direct ? 0 : UD_SLOTLESS),
                .max_recv_wr = ud->base.ring_size,
                .max_send_sge = COUNT_OF(ud->slots->sge),
                .max_recv_sge = 1},
        .qp_type = IBV_QPT_UD,
    };
    if (!ud->base.link.direct)
        return verbs_link_probe_qp(&ud->base, attributes, UD_INLINE_WANTED, &ud->qp);
    attributes.cap.max_inline_data = UD_INLINE_WANTED;
    ud->qp = direct_create_qp(&ud->direct, &attributes, NULL);
    size_t bytes = (size_t)ud->slot_count * DIRECT_BLOCKS_MAX * DIRECT_BLOCK;
    return ud->qp ? 0 : creation_error(ud->base.device, "a queue pair", bytes);
}

/* Returns 0, or a positive errno. */
static int post_ring(struct ud_link *ud, uint32_t first)
{
    if (!ud->base.link.direct)
        return ud_post_ring(ud, first);
    ud_direct_post_ring(ud, first);
    return 0;
}

/* Bytes in the largest packet that a queue pair which starts now will ever send. */
static uint32_t lasting_mtu(const struct ud_link *ud)
{
    const struct device *device = ud->base.device;
    struct ibv_port_attr port;
    if (device->quirks->ud_follows_mtu ||
        ibv_query_port(device->context, ud->base.nic->port, &port))
        return LINK_MTU_MAX;
    return 128U << port.active_mtu;
}

static int start_error(struct ud_link *ud, int cause)
{
    if (device_is_cause(ud->base.device, cause))
        return device_dead_error(ud->base.device);
    errno = cause;
    return fail_errno("cannot start a UD queue pair on %s port %u", ud->base.device->name,
                      ud->base.nic->port);
}

/* From RESET or from nothing to RTS. May block. */
static int start(struct ud_link *ud)
{
    ud->replaced |= !ud->qp;
    int error = ud->qp ? 0 : create_queue_pair(ud);
    if (error)
        return error;
    ud->qp_mtu = lasting_mtu(ud);
    ud->pkey_index = ud->base.nic->current->choice.pkey_index;
    int cause = move_to(ud, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    if (!cause)
        cause = move_to(ud, IBV_QPS_RTR, 0);
    if (!cause)
        cause = move_to(ud, IBV_QPS_RTS, IBV_QP_SQ_PSN);
    return cause ? start_error(ud, cause) : 0;
}

/* The rest of a start, on the endpoint's thread. */
static int put_in_service(struct ud_link *ud)
{
    int error = ud->base.link.direct ? ud_direct_adopt(ud) : 0;
    if (error)
        return error;
    if (ud->replaced) {
        ud->replaced = false;
        ud->qp_number = ud->qp->qp_num;
        qp_base_fail_all(&ud->base);
    }
    int cause = post_ring(ud, 0);
    if (cause)
        return start_error(ud, cause);
    ud->base.link.packet = ud->building->packet;
    return 0;
}

/* Through RESET the queue pair keeps its number and Q_Key, so peers see only lost packets. Where
 * that is not known to work, it is destroyed. May block. */
static void stop(struct ud_link *ud)
{
    bool keep = ud->base.device->quirks->ud_survives_reset && !ud->base.dead && !ud->failed_starts;
    if (ud->qp && (!keep || move_to(ud, IBV_QPS_RESET, 0))) {
        ibv_destroy_qp(ud->qp);
        ud->qp = NULL;
    }
    ud->qp_events = 0;
}

static void run_restart(struct slow_job *job)
{
    struct ud_link *ud = container_of(job, struct ud_link, restart);
    stop(ud);
    ud->restart_error = ud->base.dead ? 0 : start(ud);
    if (ud->restart_error)
        snprintf(ud->restart_reason, sizeof(ud->restart_reason), "%s", verve_errmsg());
    ud->busy = false;
}

/* On a dead link it only stops. What was queued is lost. */
static void begin_restart(struct ud_link *ud)
{
    refuse_sends(ud);
    ud->restarting = true;
    ud->busy = true;
    slow_job_submit(&ud->base.events, &ud->restart, run_restart);
}

/* Some providers erase a stopped queue pair's completions and some do not, so all bookkeeping
 * starts afresh. */
static void finish_restart(struct ud_link *ud)
{
    ud->restarting = false;
    forget_receives(ud);
    forget_sends(ud);
    if (ud->base.dead) {
        ud->base.link.packet = ud->building->packet; /* its paths have failed, so sends vanish */
        return;
    }
    while (ibv_poll_cq(ud->base.cq, LINK_BATCH, ud->base.completions) > 0)
        ;
    if (ud->base.link.direct)
        direct_cq_discard(&ud->direct.cq);
    if (!ud->restart_error && put_in_service(ud) == 0) {
        log_debug("restarted the UD queue pair on %s", ud->base.device->name);
        ud->needs_restart = false;
        ud->failed_starts = 0;
    } else if (++ud->failed_starts < STARTS_MAX) {
        async_events_retry_later(&ud->base.events);
    } else {
        log_error("%s", ud->restart_error ? ud->restart_reason : verve_errmsg());
        verbs_link_fail(&ud->base);
    }
}

/* Returns the work done. */
static COLD int handle_events(struct ud_link *ud)
{
    qp_base_take_events(&ud->base);
    const struct nic_choice *choice = &ud->base.nic->current->choice;
    locate_ecn_field(ud, choice);
    bool finished = ud->restarting && !ud->busy;
    if (finished)
        finish_restart(ud);
    if (!ud->restarting) {
        bool has_just_failed = finished && ud->needs_restart;
        if (atomic_exchange(&ud->qp_events, 0) || choice->pkey_index != ud->pkey_index)
            ud->needs_restart = true;
        if (ud->base.dead ? ud->qp != NULL : ud->needs_restart && !has_just_failed)
            begin_restart(ud);
    }

    if (ud->restarting) /* keeps `poll` off its fast path, and wakes nobody */
        ud->base.events.pending |= ASYNC_DEFERRED_WORK;
    else
        ud_ah_cache_reap(ud);
    if (ud->restarting && ud->base.dead) /* `completed` must catch up first */
        return 0;
    return finished + qp_base_report_failures(&ud->base);
}

NOINLINE int ud_poll(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    int work = unlikely(async_events_pending(&ud->base.events)) ? handle_events(ud) : 0;
    if (ud->base.dead || ud->restarting)
        return work;
    packet_upcall *deliver = ud->base.upcalls.packet;
    return work + (link->direct ? ud_direct_poll_cq(ud, deliver) : ud_poll_cq(ud, deliver, NULL));
}

static void ud_grow(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    if (!ud->base.dead && !ud->needs_restart)
        post_ring(ud, ud->base.ring_used);
}

static enum link_state ud_state(struct link *link)
{
    const struct ud_link *ud = ud_link_of(link);
    bool is_busy = ud->needs_restart || !list_empty(&ud->retired);
    return MAX(verbs_link_state(link), is_busy ? LINK_BUSY : LINK_QUIET);
}

static void ud_close(struct link *link)
{
    struct ud_link *ud = ud_link_of(link);
    if (device_inherited(ud->base.device))
        return;
    ud->base.dead = true;
    if (ud->restarting)
        slow_jobs_wait(&ud->base.events);
    if (ud->slots) {
        stop(ud);
        forget_sends(ud);
        ud_ah_cache_reap(ud);
    }
    direct_close(&ud->direct);
    verbs_link_close(&ud->base);
    free(ud->slots);
    free(ud);
}

static const struct link_ops ud_ops = {
    .poll = ud_poll,
    .send = ud_send,
    .send_from = ud_send_from,
    .recall = ud_request_restart,
    .flush = ud_flush,
    .arm = verbs_link_arm,
    .grow = ud_grow,
    .find_key = verbs_link_find_key,
    .state = ud_state,
    .path_open = ud_path_open,
    .path_connect = ud_path_connect,
    .path_close = ud_path_close,
    .close = ud_close,
};

static void choose_ops(struct ud_link *ud)
{
    ud->ops = ud_ops;
    ud->base.link.ops = &ud->ops;
    if (!ud->base.link.direct)
        return;
    ud->ops.send = ud_direct_send;
    ud->ops.send_from = ud_direct_send_from;
    ud->ops.flush = ud_direct_flush;
    ud->ops.arm = ud_direct_arm;
}

static int create_slots(struct ud_link *ud, char *memory)
{
    ud->slots = calloc_lines(ud->slot_count * sizeof(*ud->slots));
    if (!ud->slots)
        return fail(-ENOMEM, "out of memory for the UD send queue");
    for (size_t i = 0; i < ud->slot_count; i++) {
        struct ud_slot *slot = &ud->slots[i];
        ud_chain(slot, &ud->slots[(i + 1) % ud->slot_count]);
        slot->packet = memory + i * BUFFER_STRIDE;
        slot->flags = IBV_SEND_INLINE | ((i + 1) & ud->group_mask ? 0 : IBV_SEND_SIGNALED);
        slot->sge[0].addr = (uintptr_t)slot->packet;
        slot->sge[0].lkey = ud->base.memory.mr->lkey;
        slot->wr.wr_id = (uintptr_t)slot + WR_ID_OTHER;
        slot->wr.sg_list = slot->sge;
        slot->wr.opcode = IBV_WR_SEND;
    }
    ud->slotless_sge = ud->slots->sge[0];
    ud->slotless = (struct ibv_send_wr){.wr_id = ud->slots->wr.wr_id, /* only for a failure */
                                        .sg_list = &ud->slotless_sge,
                                        .num_sge = 1,
                                        .opcode = IBV_WR_SEND,
                                        .send_flags = IBV_SEND_INLINE};
    forget_sends(ud);
    forget_receives(ud);
    return 0;
}

static int set_up(struct ud_link *ud, const struct link_options *options)
{
    struct verbs_link *base = &ud->base;
    const struct ibv_device_attr *limits = &base->device->limits;
    int slots = memlock_is_large() ? SLOTS_LARGE : SLOTS_SMALL;
    while (slots > 2 && slots + UD_SLOTLESS > limits->max_qp_wr)
        slots /= 2;
    ud->slot_count = (uint32_t)slots;
    ud->group_mask = MIN(GROUP_MAX, ud->slot_count / 2) - 1;
    verbs_link_size_ring(base, options->receive_ring, USUAL_RING,
                         MIN(limits->max_qp_wr, limits->max_cqe - slots - UD_SLOTLESS));
    if (base->ring_size <= REFILL_LIMIT)
        return fail(-ENOTSUP, "%s has receive queues of only %u entries, and UD needs over %d",
                    base->device->name, base->ring_size, REFILL_LIMIT);
    base->link.receive_ring = base->ring_size - REFILL_LIMIT;

    char *slot_memory = NULL;
    int error = verbs_link_map(base, &options->pages, UD_GRH_SIZE, ud->slot_count * BUFFER_STRIDE,
                               &slot_memory);
    if (!error)
        error = create_slots(ud, slot_memory);
    /* The shortest direct request takes half the blocks of the longest. */
    uint32_t cq_entries =
        base->ring_size + ud->slot_count + (base->link.direct ? ud->slot_count : UD_SLOTLESS);
    if (!error)
        error = verbs_link_open_cq(base, base->link.direct ? 1 : cq_entries);
    if (!error && base->link.direct)
        error = direct_open(&ud->direct, base, cq_entries);
    if (!error)
        error = start(ud);
    return error ? error : put_in_service(ud);
}

static int open_link(struct link **link, struct nic *nic, const struct link_options *options,
                     bool direct)
{
    struct ud_link *ud = calloc_lines(sizeof(*ud));
    if (!ud)
        return fail(-ENOMEM, "out of memory for the UD link");
    verbs_link_init(&ud->base, nic, options);
    ud->base.link.direct = direct;
    choose_ops(ud);
    ud->base.link.transport = VERVE_TRANSPORT_UD;
    ud->q_key = random_word() & Q_KEY_MASK;
    ud->first_flow_label = random_word();
    locate_ecn_field(ud, &nic->current->choice);
    list_init(&ud->renewals);
    list_init(&ud->retired);

    int error = set_up(ud, options);
    if (error) {
        ud_close(&ud->base.link);
        return error;
    }
    *link = &ud->base.link;
    return 0;
}

int ud_link_open(struct link **link, struct nic *nic, const struct link_options *options)
{
    return open_link(link, nic, options, false);
}

int ud_direct_link_open(struct link **link, struct nic *nic, const struct link_options *options)
{
    return open_link(link, nic, options, true);
}
