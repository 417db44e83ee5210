/* Opens and connects paths and bulk QPs. All of it runs off the endpoint's thread. */
#include "base/error.h"
#include "base/log.h"
#include "verbs/rc/direct.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* An acknowledgement is awaited for ACK_TIMEOUT_UNIT << ack_timeout. */
#define ACK_TIMEOUT_UNIT 4096LL /* ns */
#define ACK_TIMEOUT_MIN  8
#define ACK_TIMEOUT_MAX  31

/* 67 ms. A bulk QP that gives up is replaced, over a path that outlasts it. */
#define BULK_ACK_TIMEOUT 14

#define SHALLOW_RECEIVES 4
#define READ_DEPTH_MAX   16
#define QUEUE_PAIR_SIZE  (16 * KIB) /* about what a NIC pins for one */

uint8_t rc_ack_timeout_for(int64_t peer_timeout)
{
    uint8_t exponent = ACK_TIMEOUT_MIN;
    while (exponent < ACK_TIMEOUT_MAX &&
           (RC_RETRY_COUNT + 1) * (ACK_TIMEOUT_UNIT << exponent) < peer_timeout)
        exponent++;
    return exponent;
}

enum ibv_mtu rc_path_mtu_for(uint32_t bytes)
{
    enum ibv_mtu mtu = IBV_MTU_4096;
    for (uint32_t size = 4096; size > bytes && mtu > IBV_MTU_256; size /= 2)
        mtu--;
    return mtu;
}

static uint8_t read_depth_of(const struct device *device)
{
    int depth = MIN(device->limits.max_qp_rd_atom, device->limits.max_qp_init_rd_atom);
    return (uint8_t)MIN(depth, READ_DEPTH_MAX);
}

static bool is_direct(const struct rc_link *rc, const struct rc_queue *queue)
{
    return rc->base.link.direct && queue->base.role == ROLE_RC_PATH;
}

static atomic_uint *reservation_of(struct rc_link *rc, const struct rc_queue *queue)
{
    return is_direct(rc, queue) ? &rc->direct_cq_reserved : &rc->cq_reserved;
}

/* Only the provider could resize it, and that no longer knows where it is being read. */
static int check_direct_cq(const struct rc_link *rc)
{
    int size = rc->direct.verbs_cq->cqe;
    if (rc->direct_cq_reserved <= (unsigned)size)
        return 0;
    return fail(-ENOSPC,
                "%s has no room for another RC queue pair: the direct path's completion queue has "
                "%d entries; raise rc_max_sessions, allow UD or use rc_v",
                rc->base.device->name, size);
}

/* The caller has added the entries to cq_reserved. Providers lock a CQ while they resize it. */
static int fit_cq(struct rc_link *rc)
{
    const struct device *device = rc->base.device;
    int error = 0;
    pthread_mutex_lock(&rc->growth_lock);
    int size = rc->base.cq->cqe;
    int needed = (int)rc->cq_reserved;
    int larger = MIN(MAX(2 * size + 1, needed), device->limits.max_cqe);
    if (needed > size && (needed > larger || ibv_resize_cq(rc->base.cq, larger)))
        error = fail(-ENOSPC,
                     "%s has no room for another RC queue pair: the completion queue cannot grow "
                     "beyond %d entries (max_cqe is %d; see also ulimit -l); allow UD or use more "
                     "endpoints",
                     device->name, size, device->limits.max_cqe);
    pthread_mutex_unlock(&rc->growth_lock);
    return error;
}

static int create_queue_pair(struct rc_link *rc, struct rc_queue *queue)
{
    struct device *device = rc->base.device;
    enum role role = queue->base.role;
    struct ibv_qp_init_attr attributes = {
        .qp_context = &queue->base.qp_events,
        .send_cq = rc->base.cq,
        .recv_cq = rc->base.cq,
        .srq = role == ROLE_RC_PATH ? rc->srq : NULL,
        .cap = {.max_send_wr = queue->send_depth + rc_credit_room(queue),
                .max_recv_wr = queue->receive_depth + rc_credit_room(queue),
                .max_send_sge = role == ROLE_SENDING_BULK_QP ? rc->base.link.bulk_qp_sges : 1,
                .max_recv_sge = role == ROLE_RECEIVING_BULK_QP ? rc->base.link.bulk_qp_sges : 1,
                .max_inline_data = role == ROLE_RC_PATH ? rc->base.inline_max : 0},
        .qp_type = IBV_QPT_RC,
    };
    /* The thread that connects a path without an SRQ posts its first receives. */
    struct ibv_pd *pd = rc->srq ? rc->base.nic->pd : device->pd;
    if (is_direct(rc, queue))
        queue->qp = direct_create_qp(&rc->direct, &attributes, NULL);
    else if (role == ROLE_RECEIVING_BULK_QP)
        queue->qp = create_qp_without_scatter(device, pd, &attributes);
    else
        queue->qp = ibv_create_qp(pd, &attributes);
    if (queue->qp)
        return is_direct(rc, queue) ? direct_adopt_qp(queue->qp, &queue->sq, NULL, NULL) : 0;
    /* The link has made one like it before, and drivers report a shortage with almost any errno. */
    int error = creation_error(device, "an RC queue pair", QUEUE_PAIR_SIZE);
    if (error == -ENODEV || error == -EACCES)
        return error;
    return fail(-ENOSPC, "%s; the device's max_qp is %d", verve_errmsg(), device->limits.max_qp);
}

/* No access flags: the peer can neither read nor write our memory. */
static int move_to_init(struct rc_link *rc, struct rc_queue *queue)
{
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_INIT,
        .pkey_index = queue->base.sgid->choice.pkey_index,
        .port_num = rc->base.nic->port,
    };
    int mask = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
    errno = verbs_errno(ibv_modify_qp(queue->qp, &attributes, mask));
    if (errno)
        return fail_errno("cannot prepare an RC queue pair on %s port %u", rc->base.device->name,
                          rc->base.nic->port);
    return 0;
}

void rc_queue_free(struct rc_link *rc, struct rc_queue *queue)
{
    if (queue->base.role == ROLE_RC_PATH) {
        rc_pool_return(rc, queue);
        rc_direct_forget(rc, queue);
        if (queue->may_hoard)
            list_unlink(&queue->hoarder);
        rc->deep_paths -= queue->deep;
    }
    *reservation_of(rc, queue) -= queue->cq_entries;
    free(queue);
}

/* Builds a queue after `plan`, which has its base, depths and timeout. */
static int queue_open(struct rc_link *rc, const struct rc_queue *plan, struct rc_queue **result,
                      struct link_address *local)
{
    struct rc_queue *queue = aligned_alloc(alignof(struct rc_queue), sizeof(*queue));
    if (!queue)
        return fail(-ENOMEM, "out of memory for an RC queue pair");
    memcpy(queue, plan, sizeof(*queue));
    queue->cq_entries =
        (uint8_t)(queue->send_depth + queue->receive_depth + 2 * rc_credit_room(queue));
    queue->first_psn = random_word() & QP_NUMBER_MASK;
    bool is_path = queue->base.role == ROLE_RC_PATH;
    rc->deep_paths += queue->deep;
    *reservation_of(rc, queue) += queue->cq_entries;

    int error = is_direct(rc, queue) ? check_direct_cq(rc) : fit_cq(rc);
    if (!error && is_path && !rc->srq)
        error = rc_pool_take(rc, queue);
    if (!error)
        error = create_queue_pair(rc, queue);
    if (!error)
        error = move_to_init(rc, queue);
    if (error) {
        if (queue->qp)
            ibv_destroy_qp(queue->qp); /* nothing was posted, so nothing can complete */
        rc_queue_free(rc, queue);
        return device_is_cause(rc->base.device, -error) ? device_dead_error(rc->base.device)
                                                        : error;
    }

    struct queue_address address = {queue->qp->qp_num, queue->first_psn,
                                    read_depth_of(rc->base.device),
                                    is_path ? queue->receive_depth : 0};
    address_write(local, &queue->base, &address);
    qp_base_attach(&rc->base, &queue->base);
    *result = queue;
    return 0;
}

static bool has_room_for_deep_path(const struct rc_link *rc)
{
    unsigned reserved = rc->base.link.direct ? rc->direct_cq_reserved : rc->cq_reserved;
    return rc->deep_paths < RC_DEEP_PATHS && reserved < rc->cq_for_deep_paths;
}

int rc_path_open(struct link *link, const struct path_options *options, struct path **path,
                 struct link_address *local)
{
    struct rc_link *rc = rc_link_of(link);
    bool deep = has_room_for_deep_path(rc);
    uint32_t sends = deep ? RC_DEEP_SENDS : rc->shallow_sends;
    struct rc_queue plan = {
        .send_depth = MIN(sends, (uint32_t)rc->base.device->limits.max_qp_wr - RC_CREDIT_MESSAGES),
        .deep = deep,
        .ack_timeout = rc_ack_timeout_for(options->peer_timeout),
    };
    plan.receive_depth = (uint8_t)MIN(rc->own_receives, deep ? RC_OWN_RECEIVES : SHALLOW_RECEIVES);

    struct rc_queue *queue = NULL;
    int error = qp_base_init(&rc->base, &plan.base, ROLE_RC_PATH, options);
    if (!error)
        error = queue_open(rc, &plan, &queue, local);
    if (error)
        return error;
    *path = &queue->base.path;
    return 0;
}

int rc_bulk_qp_open(struct link *link, const struct path_options *options, bool sending,
                    struct bulk_qp **bulk_qp, struct link_address *local)
{
    struct rc_link *rc = rc_link_of(link);
    struct rc_queue plan = {
        .send_depth = sending ? BULK_QP_DEPTH : 1, /* not every provider takes 0 */
        .receive_depth = sending ? 1 : BULK_QP_DEPTH,
        .ack_timeout = MIN(rc_ack_timeout_for(options->peer_timeout), BULK_ACK_TIMEOUT),
    };
    struct rc_queue *queue = NULL;
    int error = qp_base_init(&rc->base, &plan.base,
                             sending ? ROLE_SENDING_BULK_QP : ROLE_RECEIVING_BULK_QP, options);
    if (!error)
        error = queue_open(rc, &plan, &queue, local);
    if (!error)
        *bulk_qp = &queue->base.bulk_qp;
    return error;
}

/* Returns 0, or a positive errno. */
static int move_to_rts(struct rc_link *rc, struct rc_queue *queue, const struct peer *peer)
{
    uint8_t read_depth = MIN(read_depth_of(rc->base.device), peer->queue.read_depth);
    struct ibv_qp_attr attributes = {
        .qp_state = IBV_QPS_RTR,
        .ah_attr = address_vector(&queue->base, peer),
        .path_mtu = rc_path_mtu_for(queue->base.wire_mtu),
        .dest_qp_num = peer->queue.qp_number,
        .rq_psn = peer->queue.key,
        .max_dest_rd_atomic = read_depth,
        .min_rnr_timer = RC_RNR_TIMER,
        .sq_psn = queue->first_psn,
        .max_rd_atomic = read_depth,
        .timeout = queue->ack_timeout,
        .retry_cnt = RC_RETRY_COUNT,
        .rnr_retry = RC_RNR_RETRY,
    };
    /* The kernel's would follow from the queue pairs' numbers, which a successor may have too. */
    attributes.ah_attr.grh.flow_label = flow_label(&queue->base, queue->first_psn);
    int result =
        ibv_modify_qp(queue->qp, &attributes,
                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    if (result)
        return verbs_errno(result);
    attributes.qp_state = IBV_QPS_RTS;
    return verbs_errno(ibv_modify_qp(queue->qp, &attributes,
                                     IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC |
                                         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY));
}

static int post_own_receives(struct rc_link *rc, struct rc_queue *queue)
{
    for (uint32_t i = 0; i < queue->receive_depth + rc_credit_room(queue); i++) {
        struct ibv_recv_wr *refused;
        errno = verbs_errno(ibv_post_recv(queue->qp, &queue->own[i]->wr, &refused));
        if (errno)
            return fail_errno("cannot post a receive on %s", rc->base.device->name);
    }
    return 0;
}

/* A link with an SRQ cannot tell cheaply which path a credit is for, so it only keeps its bursts
 * within the peer's buffers. */
static void fit_peer_receives(struct rc_queue *queue, uint8_t peer_depth)
{
    if (peer_depth && queue->receive_depth) {
        queue->peer_credits = peer_depth / 2;
        queue->credit_limit = peer_depth;
    } else if (peer_depth) {
        queue->send_depth = MIN(queue->send_depth, peer_depth);
    }
    queue->signal_due = queue->sq.blocks ? 0 : queue->send_depth / 2;
    rc_set_send_limit(queue);
}

static int queue_connect(struct rc_link *rc, struct rc_queue *queue,
                         const struct link_address *remote)
{
    struct peer peer;
    int error = address_read(remote, &queue->base, &peer);
    if (!error)
        error = qp_base_negotiate_mtu(&rc->base, &queue->base, peer.wire_mtu);
    if (error)
        return error;
    queue->base.path.mtu = MIN(queue->base.path.mtu, peer.message_mtu);
    int cause = move_to_rts(rc, queue, &peer);
    if (cause)
        return address_error(&rc->base, &queue->base, &peer, "connect an RC queue pair", cause);
    if (queue->base.role != ROLE_RC_PATH)
        return 0;
    fit_peer_receives(queue, peer.queue.receive_depth);
    return post_own_receives(rc, queue); /* last, since a packet may draw a credit message */
}

int rc_path_connect(struct link *link, struct path *path, const struct link_address *remote)
{
    return queue_connect(rc_link_of(link), rc_queue_of_path(path), remote);
}

int rc_bulk_qp_connect(struct link *link, struct bulk_qp *bulk_qp,
                       const struct link_address *remote)
{
    return queue_connect(rc_link_of(link), rc_queue_of_bulk_qp(bulk_qp), remote);
}
