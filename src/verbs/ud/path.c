/* UD paths, and the cache of address handles behind them. */
#include "base/error.h"
#include "verbs/ud/ud.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A handle keeps the MAC address that it was made with. So that reconnecting cures a stale one
 * while other paths still hold it, a suspect handle of this age is made again. */
#define RENEWAL_AGE SECOND

_Static_assert(sizeof(struct ah_key) == sizeof(struct in6_addr) + sizeof(void *) + 8,
               "a ah_key has no padding");
_Static_assert(sizeof(struct ud_path) <= 88, "with malloc's header, a path takes 96 bytes");

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct ah_key));
}

static int handle_error(struct ud_link *ud, const struct ud_path *path, const struct peer *peer)
{
    int cause = verbs_errno(-1);
    struct device *device = ud->base.device;
    bool exhausted = cause == ENOMEM || cause == ENOSPC ||
                     (device->limits.max_ah > 0 && ud->handle_count >= device->limits.max_ah);
    if (!exhausted || device->dead)
        return address_error(&ud->base, &path->base, peer, "create an address handle", cause);
    char gid[IP_TEXT_SIZE];
    return fail(-ENOSPC,
                "%s port %u has no address handle left for GID %s: this endpoint has %d, and the "
                "device's max_ah is %d; use fewer peers or traffic classes on it",
                device->name, ud->base.nic->port, ip_format(&peer->gid, gid), ud->handle_count,
                device->limits.max_ah);
}

static unsigned flow_count(const struct ud_link *ud, const struct ud_path *path)
{
    return flow_label(&path->base, 0) && !ud->base.device->quirks->one_ud_source_port ? UD_FLOWS
                                                                                      : 1;
}

static int entry_create(struct ud_link *ud, const struct ud_path *path, const struct peer *peer,
                        const struct ah_key *key, struct ah_entry **result)
{
    struct ah_entry *entry = calloc(1, sizeof(*entry));
    if (!entry)
        return fail(-ENOMEM, "out of memory for an address handle");
    struct ibv_ah_attr vector = address_vector(&path->base, peer);
    if (flow_count(ud, path) > 1)
        vector.grh.flow_label =
            flow_label(&path->base, ud->first_flow_label % FLOW_LABEL_MAX + key->flow);
    entry->ah = ibv_create_ah(ud->base.device->pd, &vector);
    if (!entry->ah) {
        int error = handle_error(ud, path, peer);
        free(entry);
        return error;
    }
    if (ud->base.link.direct)
        direct_copy_address(entry->ah, &entry->av);
    ud->handle_count++;
    entry->key = *key;
    entry->created = clock_from_kernel();
    *result = entry;
    return 0;
}

static void entry_destroy(struct ud_link *ud, struct ah_entry *entry)
{
    ibv_destroy_ah(entry->ah);
    ud->handle_count--;
    free(entry);
}

static void destroy_retired(struct slow_job *job)
{
    entry_destroy(container_of(job->events, struct ud_link, base.events),
                  container_of(job, struct ah_entry, destruction));
}

static struct ah_entry *find_locked(struct ud_link *ud, struct ah_key key, unsigned flow)
{
    key.flow = (uint16_t)flow;
    struct ah_entry **found = tfind(&key, &ud->ah_cache, compare_keys);
    return found ? *found : NULL;
}

/* The next flow in turn that has a handle to this destination, or that has none; failing that, just
 * the next. Taking turns also moves a path that reconnects away from a broken switch link. */
static uint16_t next_flow(struct ud_link *ud, const struct ah_key *key, unsigned flows, bool cached)
{
    unsigned first = ud->next_flow++ % flows;
    unsigned skipped = 0;
    pthread_mutex_lock(&ud->base.lock);
    while (skipped < flows && (find_locked(ud, *key, (first + skipped) % flows) != NULL) != cached)
        skipped++;
    pthread_mutex_unlock(&ud->base.lock);
    return (uint16_t)((first + skipped) % flows);
}

/* Returns the cached entry with one more user, or NULL. *stale: the caller should renew it. */
static struct ah_entry *entry_find(struct ud_link *ud, const struct ah_key *key, bool *stale)
{
    pthread_mutex_lock(&ud->base.lock);
    struct ah_entry *entry = find_locked(ud, *key, key->flow);
    if (entry) {
        entry->users++;
        int64_t now = clock_from_kernel();
        *stale = entry->suspect && now - entry->created > RENEWAL_AGE;
        if (*stale) {
            entry->suspect = false;
            entry->created = now;
        }
    }
    pthread_mutex_unlock(&ud->base.lock);
    return entry;
}

/* Returns the cached entry with one more user: `fresh`, unless another thread was quicker. */
static struct ah_entry *entry_share(struct ud_link *ud, struct ah_entry *fresh)
{
    pthread_mutex_lock(&ud->base.lock);
    struct ah_entry **found = tsearch(fresh, &ud->ah_cache, compare_keys);
    struct ah_entry *entry = found ? *found : NULL;
    if (entry)
        entry->users++;
    pthread_mutex_unlock(&ud->base.lock);
    if (entry != fresh)
        entry_destroy(ud, fresh);
    return entry;
}

static void entry_renew(struct ud_link *ud, struct ud_path *path, const struct peer *peer)
{
    struct ah_entry *renewal = NULL;
    entry_create(ud, path, peer, &path->entry->key, &renewal);
    if (!renewal)
        return; /* the old handle may well be good */
    renewal->renews = path->entry;
    pthread_mutex_lock(&ud->base.lock);
    path->entry->users++;
    list_append(&ud->renewals, &renewal->node);
    pthread_mutex_unlock(&ud->base.lock);
    async_events_raise(&ud->base.events, ASYNC_DEFERRED_WORK);
}

static int entry_acquire(struct ud_link *ud, struct ud_path *path, const struct peer *peer)
{
    struct ah_key key = {
        .gid = peer->gid,
        .sgid = path->base.sgid,
        .lid = peer->lid,
        .tos = path->base.tos,
        .hop_limit = path->base.hop_limit,
        .service_level = path->base.service_level,
        .wants_grh = peer->wants_grh,
    };
    key.flow = next_flow(ud, &key, flow_count(ud, path), false);
    bool stale = false;
    path->entry = entry_find(ud, &key, &stale);
    if (stale)
        entry_renew(ud, path, peer);
    if (path->entry)
        return 0;

    struct ah_entry *fresh = NULL;
    int error = entry_create(ud, path, peer, &key, &fresh);
    if (error == -ENOSPC) { /* sharing a flow is better than having none */
        key.flow = next_flow(ud, &key, flow_count(ud, path), true);
        path->entry = entry_find(ud, &key, &stale);
        if (stale)
            entry_renew(ud, path, peer);
    }
    if (!fresh)
        return path->entry ? 0 : error;
    path->entry = entry_share(ud, fresh);
    return path->entry ? 0 : fail(-ENOMEM, "out of memory for an address handle");
}

static void entry_release_locked(struct ud_link *ud, struct ah_entry *entry)
{
    if (--entry->users)
        return;
    tdelete(entry, &ud->ah_cache, compare_keys);
    list_append(&ud->retired, &entry->node);
}

/* Paths that are not live send nothing. */
static void replace_handle_locked(struct ud_link *ud, const struct ibv_ah *old, struct ibv_ah *ah)
{
    list_for_each (node, &ud->base.live) {
        struct ud_path *path = container_of(node, struct ud_path, base.node);
        if (path->ah == old)
            path->ah = ah;
    }
}

void ud_ah_cache_reap(struct ud_link *ud)
{
    pthread_mutex_lock(&ud->base.lock);
    list_for_each (node, &ud->renewals) {
        struct ah_entry *renewal = container_of(node, struct ah_entry, node);
        struct ibv_ah *old = renewal->renews->ah;
        renewal->renews->ah = renewal->ah;
        renewal->renews->av = renewal->av;
        if (!ud->base.link.direct)
            replace_handle_locked(ud, old, renewal->ah);
        renewal->ah = old;
        entry_release_locked(ud, renewal->renews);
    }
    list_splice(&ud->retired, &ud->renewals);
    pthread_mutex_unlock(&ud->base.lock);

    list_for_each (node, &ud->retired) {
        struct ah_entry *entry = container_of(node, struct ah_entry, node);
        /* A direct request carries its whole address. */
        if (ud->base.link.direct || !ud_still_sending(ud, entry->ah)) {
            list_remove(node);
            slow_job_submit(&ud->base.events, &entry->destruction, destroy_retired);
        }
    }
    if (!list_empty(&ud->retired))
        async_events_retry_later(&ud->base.events);
}

int ud_path_open(struct link *link, const struct path_options *options, struct path **result,
                 struct link_address *local)
{
    struct ud_link *ud = ud_link_of(link);
    struct ud_path *path = calloc(1, sizeof(*path));
    if (!path)
        return fail(-ENOMEM, "out of memory for a UD path");
    struct path_options capped = *options;
    uint32_t qp_mtu = ud->qp_mtu;
    capped.mtu = options->mtu ? MIN(options->mtu, qp_mtu) : qp_mtu;
    int error = qp_base_init(&ud->base, &path->base, ROLE_UD_PATH, &capped);
    if (error) {
        free(path);
        return error;
    }
    /* In this order, a path fails with the queue pair whose number it has. */
    qp_base_attach(&ud->base, &path->base);
    address_write(local, &path->base,
                  &(struct queue_address){.qp_number = ud->qp_number, .key = ud->q_key});
    *result = &path->base.path;
    return 0;
}

int ud_path_connect(struct link *link, struct path *opened, const struct link_address *remote)
{
    struct ud_link *ud = ud_link_of(link);
    struct ud_path *path = ud_path_of(opened);
    struct peer peer;
    int error = address_read(remote, &path->base, &peer);
    if (!error)
        error = qp_base_negotiate_mtu(&ud->base, &path->base, peer.wire_mtu);
    if (error)
        return error;
    opened->mtu = path->base.wire_mtu;
    error = entry_acquire(ud, path, &peer);
    if (error)
        return error;
    pthread_mutex_lock(&ud->base.lock); /* against a renewal */
    if (link->direct) {
        path->target = direct_target(path->entry->av, peer.queue.qp_number, peer.queue.key);
    } else {
        path->ah = path->entry->ah;
        path->qp_number = peer.queue.qp_number;
        path->q_key = peer.queue.key;
    }
    pthread_mutex_unlock(&ud->base.lock);
    return 0;
}

void ud_path_close(struct link *link, struct path *opened)
{
    struct ud_link *ud = ud_link_of(link);
    struct ud_path *path = ud_path_of(opened);
    qp_base_detach(&ud->base, &path->base);
    if (path->entry) {
        pthread_mutex_lock(&ud->base.lock);
        for (unsigned flow = 0; flow < flow_count(ud, path); flow++) {
            struct ah_entry *same_host = find_locked(ud, path->entry->key, flow);
            if (same_host)
                same_host->suspect = true;
        }
        entry_release_locked(ud, path->entry);
        pthread_mutex_unlock(&ud->base.lock);
    }
    free(path);
    if (!list_empty(&ud->retired))
        async_events_raise(&ud->base.events, ASYNC_DEFERRED_WORK);
}
