#include "verbs/device/qp_base.h"

#include "base/error.h"

#include <errno.h>

int member_init(struct verbs_link *base, struct member *member, enum role role,
                const struct path_options *options)
{
    if (base->dead)
        return verbs_link_dead_error(base);
    int error = nic_source(base->nic, &member->source);
    if (error)
        return error;
    uint32_t cap = options->mtu ? MIN(options->mtu, LINK_MTU_MAX) : LINK_MTU_MAX;
    if (cap < LINK_MTU_MIN)
        return fail(-EINVAL, "mtu is %u, and must be at least %d", cap, LINK_MTU_MIN);

    member->role = role;
    member->tos = options->tos;
    member->service_level = options->service_level;
    member->hop_limit = options->hop_limit;
    member->wire_mtu = MIN(cap, member->source->choice.mtu);
    member->path.mtu = role == ROLE_UD_PATH ? member->wire_mtu : cap;
    return 0;
}

static enum fault diagnose(const struct verbs_link *base, const struct member *member)
{
    const struct nic_choice *own = &member->source->choice;
    const struct nic_choice *now = &base->nic->current->choice;
    if (base->dead)
        return FAULT_LINK_DEAD;
    if (member->source->gone)
        return FAULT_ADDRESS_GONE;
    /* The one UD queue pair has one P_Key, and reads one kind of network header. */
    if (member->role == ROLE_UD_PATH &&
        (own->pkey != now->pkey ||
         IN6_IS_ADDR_V4MAPPED(&own->gid) != IN6_IS_ADDR_V4MAPPED(&now->gid)))
        return FAULT_ADDRESS_GONE;
    if (member->wire_mtu > now->mtu)
        return FAULT_MTU_SHRANK;
    return member->qp_events ? FAULT_QUEUE_PAIR : FAULT_NONE;
}

static int queue_pair_error(const struct member *member, const char *gid)
{
    const struct nic_choice *own = &member->source->choice;
    if (member->status == IBV_WC_RETRY_EXC_ERR)
        return fail(-EHOSTUNREACH,
                    "the peer does not acknowledge RC packets from %s port %u (GID %s); it is "
                    "down, or the network drops packets of this GID, an MTU of %u or traffic "
                    "class %u",
                    own->device, own->port, gid, member->wire_mtu, member->tos);
    return fail(-EIO, "an RC queue pair on %s port %u has failed: %s", own->device, own->port,
                member->status ? ibv_wc_status_str(member->status) : "the device stopped it");
}

static int fault_error(const struct verbs_link *base, const struct member *member)
{
    const struct nic_choice *own = &member->source->choice;
    char gid[IP_TEXT_SIZE];
    ip_format(&own->gid, gid);
    if (base->dead || base->device->dead)
        return verbs_link_dead_error(base);
    if (member->fault == FAULT_ADDRESS_GONE)
        return fail(-EADDRNOTAVAIL,
                    "the GID, LID or P_Key of %s port %u has changed (it was GID %u, %s); a new "
                    "connection will use the new one",
                    own->device, own->port, own->gid_index, gid);
    if (member->fault == FAULT_MTU_SHRANK)
        return fail(-EMSGSIZE,
                    "%s port %u no longer carries packets of %u bytes; a new connection will use "
                    "smaller ones",
                    own->device, own->port, member->wire_mtu);
    return queue_pair_error(member, gid);
}

void member_join(struct verbs_link *base, struct member *member)
{
    pthread_mutex_lock(&base->lock);
    list_append(&base->live, &member->node);
    bool missed_news = diagnose(base, member) != FAULT_NONE;
    pthread_mutex_unlock(&base->lock);
    if (missed_news)
        watcher_tell(&base->watcher, NEWS_PORT);
}

int member_settle(struct verbs_link *base, struct member *member, uint32_t peer_wire_mtu)
{
    pthread_mutex_lock(&base->lock);
    member->wire_mtu = MIN(member->wire_mtu, peer_wire_mtu);
    int error = member->fault || base->device->dead ? fault_error(base, member) : 0;
    pthread_mutex_unlock(&base->lock);
    return error;
}

void member_leave(struct verbs_link *base, struct member *member)
{
    pthread_mutex_lock(&base->lock);
    member->fault = FAULT_CLOSED;
    list_remove(&member->node);
    pthread_mutex_unlock(&base->lock);
}

static void fail_locked(struct verbs_link *base, struct member *member, enum fault fault)
{
    member->fault = fault;
    list_remove(&member->node);
    list_append(&base->failing, &member->node);
}

void member_fail(struct verbs_link *base, struct member *member, enum ibv_wc_status status)
{
    if (member->fault)
        return;
    pthread_mutex_lock(&base->lock);
    member->status = status;
    fail_locked(base, member, FAULT_QUEUE_PAIR);
    pthread_mutex_unlock(&base->lock);
    watcher_tell(&base->watcher, NEWS_CHORES);
}

void members_review(struct verbs_link *base)
{
    pthread_mutex_lock(&base->lock);
    list_for_each (node, &base->live) {
        struct member *member = container_of(node, struct member, node);
        enum fault fault = diagnose(base, member);
        if (fault)
            fail_locked(base, member, fault);
    }
    pthread_mutex_unlock(&base->lock);
}

int members_report(struct verbs_link *base)
{
    int count = 0;
    list_for_each (node, &base->failing) {
        struct member *member = container_of(node, struct member, node);
        bool is_bulk_qp = member->role >= ROLE_SENDING_BULK_QP;
        void *owner = is_bulk_qp ? member->bulk_qp.owner : member->path.owner;
        if (!owner)
            continue;
        list_remove(node);
        int error = fault_error(base, member);
        (is_bulk_qp ? base->upcalls.bulk_qp_failed : base->upcalls.path_failed)(owner, error);
        count++;
    }
    if (!list_empty(&base->failing)) /* some are still connecting */
        watcher_remind(&base->watcher);
    return count;
}
