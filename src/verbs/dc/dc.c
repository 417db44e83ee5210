/* Opens and closes the DC link, its target and its paths. */
#include "verbs/dc/dc.h"

#include "base/error.h"
#include "base/lines.h"

#include <errno.h>
#include <stdlib.h>

/* Its acknowledgements have the class of the path that it is made for. */
static int start_target(struct dc_link *dc, const struct qp_base *path)
{
    struct ibv_qp_attr attributes = dc_attributes(dc, path->sgid);
    attributes.ah_attr.grh.hop_limit = path->hop_limit;
    attributes.ah_attr.grh.traffic_class = path->tos;
    attributes.qp_state = IBV_QPS_INIT;
    int result =
        ibv_modify_qp(dc->target, &attributes,
                      IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    attributes.qp_state = IBV_QPS_RTR;
    if (!result)
        result = ibv_modify_qp(dc->target, &attributes,
                               IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | IBV_QP_AV | IBV_QP_PATH_MTU);
    errno = verbs_errno(result);
    return result ? fail_errno("cannot start a DC target on %s port %u", dc->rc.base.device->name,
                               dc->rc.base.nic->port)
                  : 0;
}

/* A target has one address and MTU for good, and its peers know only its number. */
static int replace_target(struct dc_link *dc, const struct qp_base *path)
{
    if (dc->target)
        ibv_destroy_qp(dc->target);
    dc->target_events = 0;
    dc->key = random_word() & QP_NUMBER_MASK;
    dc->sgid = path->sgid;
    dc_break_paths(dc);

    struct ibv_qp_init_attr attributes = {.qp_context = &dc->target_events, .srq = dc->rc.srq};
    struct mlx5dv_dc_init_attr kind = {.dc_type = MLX5DV_DCTYPE_DCT,
                                       .dct_access_key = (uint64_t)dc->key << 32};
    dc->target = direct_create_qp(&dc->rc.direct, &attributes, &kind);
    int error =
        dc->target ? start_target(dc, path) : dc_creation_error(dc->rc.base.device, "a DC target");
    if (error && dc->target) {
        ibv_destroy_qp(dc->target);
        dc->target = NULL;
    }
    return error;
}

static int dc_path_open(struct link *link, const struct path_options *options, struct path **result,
                        struct link_address *local)
{
    struct dc_link *dc = dc_link_of(link);
    struct dc_path *path = aligned_alloc(alignof(struct dc_path), sizeof(*path));
    if (!path)
        return fail(-ENOMEM, "out of memory for a DC path");
    *path = (struct dc_path){.queue = {.send_depth = RC_DEEP_SENDS, .send_limit = RC_DEEP_SENDS}};
    list_init(&path->node);
    struct qp_base *base = &path->queue.base;

    pthread_mutex_lock(&dc->rc.growth_lock);
    int error = qp_base_init(&dc->rc.base, base, ROLE_RC_PATH, options);
    if (!error && (!dc->target || dc->target_events || dc->sgid != base->sgid))
        error = replace_target(dc, base);
    if (!error) {
        qp_base_attach(&dc->rc.base, base);
        address_write(local, base,
                      &(struct queue_address){.qp_number = dc->target->qp_num, .key = dc->key});
    }
    pthread_mutex_unlock(&dc->rc.growth_lock);
    if (error) {
        free(path);
        return error;
    }
    dc->opened++;
    if (atomic_exchange(&dc->has_stopped, false))
        async_events_raise(&dc->rc.base.events, ASYNC_DEFERRED_WORK);
    *result = &base->path;
    return 0;
}

static int dc_path_connect(struct link *link, struct path *opened,
                           const struct link_address *remote)
{
    struct verbs_link *base = verbs_link_of(link);
    struct dc_path *path = dc_path_of(opened);
    struct qp_base *own = &path->queue.base;
    struct peer peer;
    int error = address_read(remote, own, &peer);
    if (error)
        return error;
    /* Each end cuts messages by its own port's MTU, so unless they agree, none may need cutting. */
    bool same_mtu = own->wire_mtu == peer.wire_mtu;
    error = qp_base_negotiate_mtu(base, own, peer.wire_mtu);
    if (error)
        return error;
    opened->mtu = same_mtu ? MIN(opened->mtu, peer.message_mtu) : own->wire_mtu;

    struct ibv_ah_attr vector = address_vector(own, &peer);
    struct ibv_ah *ah = ibv_create_ah(base->device->pd, &vector);
    if (!ah)
        return address_error(base, own, &peer, "create an address handle", verbs_errno(-1));
    direct_copy_address(ah, &path->av);
    ibv_destroy_ah(ah);
    path->target = direct_target(path->av, peer.queue.qp_number, peer.queue.key);
    return 0;
}

static COLD int handle_events(struct dc_link *dc, int polled)
{
    struct verbs_link *base = &dc->rc.base;
    uint32_t unheld_before = dc->rc.unheld_count;
    qp_base_take_events(base);
    /* QP_DRAINED stays set, as a mark that the next path must replace the target. */
    if (atomic_fetch_and(&dc->target_events, ~(unsigned)QP_BROKEN) & QP_BROKEN) {
        dc->target_events |= QP_DRAINED;
        dc_break_paths(dc);
    }
    if (!base->dead)
        dc_tend_initiators(dc);
    int work = polled + (int)(dc->rc.unheld_count - unheld_before) + qp_base_report_failures(base);
    return work + rc_closing_advance(&dc->rc, polled);
}

static int dc_poll(struct link *link)
{
    struct dc_link *dc = dc_link_of(link);
    unsigned pending = atomic_load_explicit(&dc->rc.base.events.pending, memory_order_relaxed);
    int polled =
        pending & ASYNC_FATAL ? 0 : rc_direct_poll_cq(&dc->rc, dc->rc.base.upcalls.packet, dc_sent);
    return unlikely(pending) ? handle_events(dc, polled) : polled;
}

static void dc_close(struct link *link)
{
    struct dc_link *dc = dc_link_of(link);
    if (device_inherited(dc->rc.base.device))
        return;
    if (dc->initiators->qp)
        slow_jobs_wait(&dc->rc.base.events);
    for (size_t i = 0; i < dc->initiator_count; i++) {
        if (dc->initiators[i].qp)
            ibv_destroy_qp(dc->initiators[i].qp);
        dc_take_back(dc, &dc->initiators[i]);
    }
    if (dc->target)
        ibv_destroy_qp(dc->target);
    rc_link_release(&dc->rc);
    free(dc);
}

static void adapt_ops(struct link_ops *ops)
{
    ops->poll = dc_poll;
    ops->send = dc_send;
    ops->flush = dc_flush;
    ops->path_open = dc_path_open;
    ops->path_connect = dc_path_connect;
    ops->path_close = dc_path_close;
    ops->close = dc_close;
}

int dc_link_open(struct link **link, struct nic *nic, const struct link_options *options)
{
    struct dc_link *dc = calloc_lines(sizeof(*dc));
    if (!dc)
        return fail(-ENOMEM, "out of memory for the DC link");
    struct link_options shared = *options;
    shared.paths = DC_INITIATORS_MAX;
    dc->rc.base.link = (struct link){.transport = VERVE_TRANSPORT_DC, .direct = true};
    dc->ack_timeout = rc_ack_timeout_for(options->peer_timeout);
    dc->sgid = nic->current;
    list_init(&dc->idle);
    list_init(&dc->waiting);

    int error = rc_link_set_up(&dc->rc, nic, &shared);
    adapt_ops(&dc->rc.ops);
    dc->rc.on_direct_error = dc_fail_initiator;
    if (!error)
        error = dc_open_initiators(dc);
    if (error) {
        dc_close(&dc->rc.base.link);
        return error;
    }
    *link = &dc->rc.base.link;
    return 0;
}
