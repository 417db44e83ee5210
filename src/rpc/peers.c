#include "rpc/peers.h"

#include "base/error.h"
#include "transport/engine/lifecycle.h"

#include <errno.h>
#include <search.h>

/* Sessions that are looked at for an idle one. */
#define SURPLUS_SEARCH 64

struct peer {
    char address[ADDRESS_TEXT_SIZE]; /* first, since it is the tree's key */
    struct peer_share share;
    struct list sessions;
    uint32_t session_count;
};

static int compare(const void *a, const void *b)
{
    return strcmp(a, b);
}

static struct peer *find(const struct verve_endpoint *endpoint, const char *address)
{
    struct peer **found = tfind(address, &endpoint->peers, compare);
    return found ? *found : NULL;
}

static struct peer *add(struct verve_endpoint *endpoint, const char *address)
{
    struct peer *peer = calloc(1, sizeof(*peer));
    if (!peer)
        return NULL;
    memcpy(peer->address, address, sizeof(peer->address));
    peer_share_init(&peer->share);
    list_init(&peer->sessions);
    if (tsearch(peer, &endpoint->peers, compare))
        return peer;
    free(peer);
    return NULL;
}

int peer_join(struct verve_session *session)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    struct peer *peer = find(endpoint, session->peer);
    peer = peer ? peer : add(endpoint, session->peer);
    if (!peer)
        return fail(-ENOMEM, "out of memory for a session");
    session->connection.share = &peer->share;
    list_prepend(&peer->sessions, &session->of_peer);
    peer->session_count++;
    if (!endpoint->largest_peer || peer->session_count > endpoint->largest_peer->session_count)
        endpoint->largest_peer = peer;
    return 0;
}

void peer_leave(struct verve_session *session)
{
    struct verve_endpoint *endpoint = session_endpoint(session);
    if (!session->connection.share)
        return;
    struct peer *peer = container_of(session->connection.share, struct peer, share);
    list_unlink(&session->of_peer);
    if (--peer->session_count)
        return;
    if (endpoint->largest_peer == peer)
        endpoint->largest_peer = NULL;
    tdelete(peer, &endpoint->peers, compare);
    free(peer);
}

struct verve_session *peers_find_surplus(struct verve_endpoint *endpoint, const char *address)
{
    const struct peer *largest = endpoint->largest_peer;
    const struct peer *asking = find(endpoint, address);
    if (!largest || largest->session_count <= 2 * ((asking ? asking->session_count : 0) + 1))
        return NULL;
    int left = SURPLUS_SEARCH;
    list_for_each (node, &largest->sessions) {
        struct verve_session *session = container_of(node, struct verve_session, of_peer);
        if (!path_has_failed(&session->connection.path) && session->state != SESSION_OVER &&
            connection_work(&session->connection) == WORK_NONE)
            return session;
        if (!--left)
            break;
    }
    return NULL;
}
