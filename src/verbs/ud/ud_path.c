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

_Static_assert(sizeof(struct route_key) == sizeof(struct in6_addr) + sizeof(void *) + 8,
               "a route_key has no padding");
_Static_assert(sizeof(struct ud_path) <= 72, "with malloc's header, a path takes 80 bytes");

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct route_key));
}

static int handle_error(struct ud_link *ud, const struct ud_path *path, const struct peer *peer)
{
    int cause = verbs_errno(-1);
    const struct device *device = ud->base.device;
    bool exhausted = cause == ENOMEM || cause == ENOSPC ||
                     (device->limits.max_ah > 0 && ud->handle_count >= device->limits.max_ah);
    if (!exhausted || device->dead)
        return address_error(&ud->base, &path->member, peer, "create an address handle", cause);
    char gid[IP_TEXT_SIZE];
    return fail(-ENOSPC,
                "%s port %u has no address handle left for GID %s: this endpoint has %d, and the "
                "device's max_ah is %d; use fewer peers or traffic classes on it",
                device->name, ud->base.nic->port, ip_format(&peer->gid, gid), ud->handle_count,
                device->limits.max_ah);
}

static int route_create(struct ud_link *ud, const struct ud_path *path, const struct peer *peer,
                        struct ud_route **result)
{
    struct ud_route *route = calloc(1, sizeof(*route));
    if (!route)
        return fail(-ENOMEM, "out of memory for an address handle");
    struct ibv_ah_attr vector = address_vector(&path->member, peer);
    route->ah = ibv_create_ah(ud->base.device->pd, &vector);
    if (!route->ah) {
        int error = handle_error(ud, path, peer);
        free(route);
        return error;
    }
    ud->handle_count++;
    route->created = monotonic_now();
    *result = route;
    return 0;
}

static void route_destroy(struct ud_link *ud, struct ud_route *route)
{
    ibv_destroy_ah(route->ah);
    ud->handle_count--;
    free(route);
}

/* Returns the cached route with one more user, or NULL. *stale: the caller should renew it. */
static struct ud_route *route_find(struct ud_link *ud, const struct route_key *key, bool *stale)
{
    pthread_mutex_lock(&ud->base.lock);
    struct ud_route **found = tfind(key, &ud->routes, compare_keys);
    struct ud_route *route = found ? *found : NULL;
    if (route) {
        route->users++;
        int64_t now = monotonic_now();
        *stale = route->suspect && now - route->created > RENEWAL_AGE;
        if (*stale) {
            route->suspect = false;
            route->created = now;
        }
    }
    pthread_mutex_unlock(&ud->base.lock);
    return route;
}

/* Returns the cached route with one more user: `fresh`, unless another thread was quicker. */
static struct ud_route *route_share(struct ud_link *ud, struct ud_route *fresh)
{
    pthread_mutex_lock(&ud->base.lock);
    struct ud_route **found = tsearch(fresh, &ud->routes, compare_keys);
    struct ud_route *route = found ? *found : NULL;
    if (route)
        route->users++;
    pthread_mutex_unlock(&ud->base.lock);
    if (route != fresh)
        route_destroy(ud, fresh);
    return route;
}

static void route_renew(struct ud_link *ud, struct ud_path *path, const struct peer *peer)
{
    struct ud_route *renewal = NULL;
    route_create(ud, path, peer, &renewal);
    if (!renewal)
        return; /* the old handle may well be good */
    renewal->renews = path->route;
    pthread_mutex_lock(&ud->base.lock);
    path->route->users++;
    list_append(&ud->renewals, &renewal->node);
    pthread_mutex_unlock(&ud->base.lock);
    watcher_tell(&ud->base.watcher, NEWS_CHORES);
}

static int route_acquire(struct ud_link *ud, struct ud_path *path, const struct peer *peer)
{
    struct route_key key = {
        .gid = peer->gid,
        .source = path->member.source,
        .lid = peer->lid,
        .tos = path->member.tos,
        .hop_limit = path->member.hop_limit,
        .service_level = path->member.service_level,
        .wants_grh = peer->wants_grh,
    };
    bool stale = false;
    path->route = route_find(ud, &key, &stale);
    if (stale)
        route_renew(ud, path, peer);
    if (path->route)
        return 0;

    struct ud_route *fresh = NULL;
    int error = route_create(ud, path, peer, &fresh);
    if (!fresh)
        return error;
    fresh->key = key;
    path->route = route_share(ud, fresh);
    return path->route ? 0 : fail(-ENOMEM, "out of memory for an address handle");
}

static void route_release_locked(struct ud_link *ud, struct ud_route *route)
{
    if (--route->users)
        return;
    tdelete(route, &ud->routes, compare_keys);
    list_append(&ud->retired, &route->node);
}

void ud_routes_tidy(struct ud_link *ud)
{
    pthread_mutex_lock(&ud->base.lock);
    list_for_each (node, &ud->renewals) {
        struct ud_route *renewal = container_of(node, struct ud_route, node);
        struct ibv_ah *old = renewal->renews->ah;
        renewal->renews->ah = renewal->ah;
        renewal->ah = old;
        route_release_locked(ud, renewal->renews);
    }
    list_splice(&ud->retired, &ud->renewals);
    pthread_mutex_unlock(&ud->base.lock);

    list_for_each (node, &ud->retired) {
        struct ud_route *route = container_of(node, struct ud_route, node);
        if (!ud_still_sending(ud, route->ah)) {
            list_remove(node);
            route_destroy(ud, route);
        }
    }
    if (!list_empty(&ud->retired))
        watcher_remind(&ud->base.watcher);
}

int ud_path_open(struct link *link, const struct path_options *options, struct path **result,
                 struct link_address *local)
{
    struct ud_link *ud = ud_link_of(link);
    struct ud_path *path = calloc(1, sizeof(*path));
    if (!path)
        return fail(-ENOMEM, "out of memory for a UD path");
    int error = member_init(&ud->base, &path->member, ROLE_UD_PATH, options);
    if (error) {
        free(path);
        return error;
    }
    address_write(local, &path->member,
                  &(struct queue_address){.qp_number = ud->qp->qp_num, .key = ud->q_key});
    member_join(&ud->base, &path->member);
    *result = &path->member.path;
    return 0;
}

int ud_path_connect(struct link *link, struct path *opened, const struct link_address *remote)
{
    struct ud_link *ud = ud_link_of(link);
    struct ud_path *path = ud_path_of(opened);
    struct peer peer;
    int error = address_read(remote, &path->member, &peer);
    if (!error)
        error = member_settle(&ud->base, &path->member, peer.wire_mtu);
    if (error)
        return error;
    opened->mtu = path->member.wire_mtu;
    path->qp_number = peer.queue.qp_number;
    path->q_key = peer.queue.key;
    return route_acquire(ud, path, &peer);
}

void ud_path_close(struct link *link, struct path *opened)
{
    struct ud_link *ud = ud_link_of(link);
    struct ud_path *path = ud_path_of(opened);
    member_leave(&ud->base, &path->member);
    if (path->route) {
        pthread_mutex_lock(&ud->base.lock);
        path->route->suspect = true;
        route_release_locked(ud, path->route);
        pthread_mutex_unlock(&ud->base.lock);
    }
    free(path);
    if (!list_empty(&ud->retired))
        watcher_tell(&ud->base.watcher, NEWS_CHORES);
}
