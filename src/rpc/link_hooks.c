#include "rpc/link_hooks.h"

#include "rpc/links.h"
#include "rpc/message.h"
#include "transport/rail/failover.h"
#include "verbs/device/address.h"

/* Sent as it is, up to the end of the frame's payload. */
struct rail_message {
    uint8_t type, unused[7];
    struct frame_header frame;
    struct link_address payload;
};

static struct verve_session *session_on(const struct path_state *path)
{
    return session_of(connection_of(path));
}

static struct link *find(const struct path_state *path, unsigned nic, bool for_bulk)
{
    bool borrows_rc = for_bulk && path->transport == VERVE_TRANSPORT_UD;
    return link_find(&session_endpoint(session_on(path))->rows[nic],
                     borrows_rc ? VERVE_TRANSPORT_RC : path->transport);
}

unsigned nics_in_subnet(const struct verve_endpoint *endpoint, const struct in6_addr *gid)
{
    unsigned nics = 0;
    for (uint32_t i = 0; i < endpoint->nic_count; i++)
        nics |= (unsigned)nic_shares_subnet(endpoint->nics[i], gid) << i;
    return nics;
}

static unsigned nics_near(const struct path_state *path, const struct link_address *address)
{
    struct in6_addr gid = address_gid(address);
    return nics_in_subnet(session_endpoint(session_on(path)), &gid);
}

void session_path_options(const struct verve_session *session, struct path_options *options)
{
    *options = (struct path_options){
        .tos = session->tos,
        .service_level = session->service_level,
        .hop_limit = session->hop_limit,
        .mtu = session->mtu_cap,
        .peer_timeout = session_endpoint(session)->settings.peer_timeout,
        .connection_id = session->connection.path.connection_id,
        .is_server = !session->connector,
    };
    if (session->channel)
        channel_addresses(session->channel, &options->local_ip, &options->peer_ip);
}

static void path_options(const struct path_state *path, struct path_options *options)
{
    session_path_options(session_on(path), options);
}

static void tell_peer(struct path_state *path, const struct frame_header *frame,
                      const void *payload)
{
    struct rail_message message = {.type = MESSAGE_RAIL, .frame = *frame};
    if (payload)
        memcpy(&message.payload, payload, frame->len);
    if (session_on(path)->channel)
        channel_send(session_on(path)->channel, &message,
                     offsetof(struct rail_message, payload) + frame->len);
}

void session_on_rail_message(struct verve_session *session, const void *data, size_t len)
{
    struct path_state *path = &session->connection.path;
    struct rail_message message = {0};
    memcpy(&message, data, MIN(len, sizeof(message)));
    if (!path_is_up(path))
        return;
    if (len != offsetof(struct rail_message, payload) + message.frame.len ||
        message.frame.type == FRAME_RAIL_PROBE ||
        !failover_on_frame(path, session->connector, &message.frame))
        path_count_drop(path, VERVE_DROPS_MALFORMED);
}

static int start_blocking(struct scheduler *scheduler, struct blocking_work *work)
{
    return blocking_work_start(container_of(scheduler, struct verve_endpoint, engine.scheduler),
                               work);
}

const struct link_hooks session_link_hooks = {
    .find = find,
    .nics_near = nics_near,
    .options = path_options,
    .tell_peer = tell_peer,
    .start_blocking = start_blocking,
    .changed = links_on_change,
};
