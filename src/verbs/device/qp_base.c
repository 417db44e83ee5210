#include "verbs/device/qp_base.h"

#include "base/error.h"
#include "base/log.h"
#include "verbs/device/local_gid.h"

#include <errno.h>
#include <string.h>
#include <sys/epoll.h>

/* Says once that the driver will not put the packets in the class that was asked for. */
static void warn_of_class(struct device *device, const struct qp_base *qp)
{
    const struct nic_choice *own = &qp->sgid->choice;
    bool rc = qp->role != ROLE_UD_PATH;
    bool forced = rc && own->forced_class >= 0 && own->forced_class >> 2 != qp->tos >> 2;
    unsigned priority = rc ? priority_from_tos(qp->tos) : 0;
    bool remapped = device->quirks->priority_from_tos && priority != qp->tos >> 5U;
    if ((!forced && !remapped) || atomic_exchange(&device->class_warned, true))
        return;
    if (forced)
        log_warning("the driver's global traffic class %d on %s port %u overrides TOS %u on RC; "
                    "write -1 to /sys/class/infiniband/%s/tc/%u/traffic_class to clear it",
                    own->forced_class, own->device, own->port, qp->tos, own->device, own->port);
    else
        log_warning("unless its port is in DSCP mode, %s sends TOS %u at priority %u on RC and 0 "
                    "on UD, not %u; check with `ethtool -S %s` that PFC covers the priority in use",
                    own->device, qp->tos, priority_from_tos(qp->tos), qp->tos >> 5U, own->netdev);
}

int qp_base_init(struct verbs_link *base, struct qp_base *qp, enum role role,
                 const struct path_options *options)
{
    if (base->dead)
        return verbs_link_dead_error(base);
    int error = nic_local_gid(base->nic, &options->local_ip.sin6_addr, &qp->sgid);
    if (error)
        return error;
    uint32_t cap = options->mtu ? MIN(options->mtu, LINK_MTU_MAX) : LINK_MTU_MAX;
    if (cap < LINK_MTU_MIN)
        return fail(-EINVAL, "mtu is %u, and must be at least %d", cap, LINK_MTU_MIN);

    qp->role = role;
    qp->tos = options->tos;
    qp->service_level = options->service_level;
    qp->hop_limit = options->hop_limit;
    qp->wire_mtu = MIN(cap, qp->sgid->choice.mtu);
    qp->path.mtu = role == ROLE_UD_PATH ? qp->wire_mtu : cap;
    warn_of_class(base->device, qp);
    return 0;
}

static enum fault diagnose(const struct verbs_link *base, const struct qp_base *qp)
{
    const struct nic_choice *own = &qp->sgid->choice;
    const struct nic_choice *now = &base->nic->current->choice;
    if (base->dead)
        return FAULT_LINK_DEAD;
    if (qp->sgid->gone)
        return FAULT_ADDRESS_GONE;
    /* The one UD queue pair has one P_Key, and reads one kind of network header. */
    if (qp->role == ROLE_UD_PATH && (own->pkey != now->pkey || IN6_IS_ADDR_V4MAPPED(&own->gid) !=
                                                                   IN6_IS_ADDR_V4MAPPED(&now->gid)))
        return FAULT_ADDRESS_GONE;
    bool same_interface = strcmp(own->netdev, now->netdev) == 0;
    if (qp->wire_mtu > (same_interface ? now->mtu : MAX(now->mtu, 128U << base->nic->active_mtu)))
        return FAULT_MTU_SHRANK;
    return qp->qp_events ? FAULT_QUEUE_PAIR : FAULT_NONE;
}

static int queue_pair_error(const struct qp_base *qp, const char *gid, bool dc)
{
    const struct nic_choice *own = &qp->sgid->choice;
    if (qp->status != IBV_WC_RETRY_EXC_ERR)
        return fail(-EIO, "%s queue pair on %s port %u has failed: %s", dc ? "a DC" : "an RC",
                    own->device, own->port,
                    qp->status ? ibv_wc_status_str(qp->status) : "the device stopped it");
    error_set("the peer does not acknowledge %s packets from %s port %u (GID %s); it is down, or "
              "the network drops packets of this GID, an MTU of %u or traffic class %u",
              dc ? "DC" : "RC", own->device, own->port, gid, qp->wire_mtu, qp->tos);
    return nic_blame_gid(own, -EHOSTUNREACH);
}

static int fault_error(const struct verbs_link *base, const struct qp_base *qp)
{
    const struct nic_choice *own = &qp->sgid->choice;
    char gid[IP_TEXT_SIZE];
    ip_format(&own->gid, gid);
    if (base->dead || base->device->dead)
        return verbs_link_dead_error(base);
    if (qp->fault == FAULT_ADDRESS_GONE)
        return fail(-EADDRNOTAVAIL,
                    "the GID, LID or P_Key of %s port %u has changed (it was GID %u, %s)",
                    own->device, own->port, own->gid_index, gid);
    if (qp->fault == FAULT_MTU_SHRANK)
        return fail(-EMSGSIZE, "%s port %u no longer carries packets of %u bytes", own->device,
                    own->port, qp->wire_mtu);
    if (qp->fault == FAULT_QUEUE_PAIR_REPLACED)
        return fail(-EIO, "the UD queue pair on %s port %u had an error and was replaced",
                    own->device, own->port);
    return queue_pair_error(qp, gid,
                            base->link.transport == VERVE_TRANSPORT_DC && qp->role == ROLE_RC_PATH);
}

void qp_base_attach(struct verbs_link *base, struct qp_base *qp)
{
    pthread_mutex_lock(&base->lock);
    list_append(&base->live, &qp->node);
    bool missed_event = diagnose(base, qp) != FAULT_NONE;
    pthread_mutex_unlock(&base->lock);
    if (missed_event)
        async_events_raise(&base->events, ASYNC_PORT);
}

int qp_base_negotiate_mtu(struct verbs_link *base, struct qp_base *qp, uint32_t peer_wire_mtu)
{
    pthread_mutex_lock(&base->lock);
    qp->wire_mtu = MIN(qp->wire_mtu, peer_wire_mtu);
    int error = qp->fault || base->dead || base->device->dead ? fault_error(base, qp) : 0;
    pthread_mutex_unlock(&base->lock);
    return error;
}

void qp_base_detach(struct verbs_link *base, struct qp_base *qp)
{
    pthread_mutex_lock(&base->lock);
    qp->fault = FAULT_CLOSED;
    qp->inline_below = 0;
    list_remove(&qp->node);
    pthread_mutex_unlock(&base->lock);
}

static void fail_locked(struct verbs_link *base, struct qp_base *qp, enum fault fault)
{
    qp->fault = fault;
    qp->inline_below = 0;
    list_remove(&qp->node);
    list_append(&base->failing, &qp->node);
}

void qp_base_fail(struct verbs_link *base, struct qp_base *qp, enum ibv_wc_status status)
{
    if (qp->fault)
        return;
    pthread_mutex_lock(&base->lock);
    qp->status = status;
    fail_locked(base, qp, FAULT_QUEUE_PAIR);
    pthread_mutex_unlock(&base->lock);
    async_events_raise(&base->events, ASYNC_DEFERRED_WORK);
}

void qp_base_fail_all(struct verbs_link *base)
{
    pthread_mutex_lock(&base->lock);
    list_for_each (node, &base->live)
        fail_locked(base, container_of(node, struct qp_base, node), FAULT_QUEUE_PAIR_REPLACED);
    pthread_mutex_unlock(&base->lock);
}

static void fail_broken(struct verbs_link *base)
{
    pthread_mutex_lock(&base->lock);
    list_for_each (node, &base->live) {
        struct qp_base *qp = container_of(node, struct qp_base, node);
        enum fault fault = diagnose(base, qp);
        if (fault)
            fail_locked(base, qp, fault);
    }
    pthread_mutex_unlock(&base->lock);
}

int qp_base_report_failures(struct verbs_link *base)
{
    int count = 0;
    list_for_each (node, &base->failing) {
        struct qp_base *qp = container_of(node, struct qp_base, node);
        bool is_bulk_qp = qp->role >= ROLE_SENDING_BULK_QP;
        void *owner = is_bulk_qp ? qp->bulk_qp.owner : qp->path.owner;
        if (!owner)
            continue;
        list_remove(node);
        int error = fault_error(base, qp);
        qp->path.failed = true;
        (is_bulk_qp ? base->upcalls.bulk_qp_failed : base->upcalls.path_failed)(owner, error);
        count++;
    }
    if (!list_empty(&base->failing)) /* some are still connecting */
        async_events_retry_later(&base->events);
    return count;
}

void qp_base_take_events(struct verbs_link *base)
{
    unsigned taken = async_events_take(&base->events);
    if ((taken & ASYNC_FATAL) && !base->dead) {
        base->dead = true;
        /* The channel of a removed device is readable for ever. */
        epoll_ctl(base->link.fd, EPOLL_CTL_DEL, base->channel->fd, NULL);
    }
    if (base->dead)
        base->events.pending |= ASYNC_FATAL; /* keeps `poll` off its fast path, and wakes nobody */
    if (taken & (ASYNC_FATAL | ASYNC_PORT | ASYNC_QP))
        fail_broken(base);
}
