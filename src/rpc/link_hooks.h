/* What a session's rails and bulk QPs need from its endpoint and its channel. */
#ifndef VERVE_RPC_LINK_HOOKS_H
#define VERVE_RPC_LINK_HOOKS_H

#include "rpc/session.h"

extern const struct link_hooks session_link_hooks;

/* For a session with a channel; else the addresses are 0. */
void session_path_options(const struct verve_session *session, struct path_options *options);

/* A bit for each of the endpoint's NICs in the subnet of `gid`. */
unsigned nics_in_subnet(const struct verve_endpoint *endpoint, const struct in6_addr *gid);

/* A MESSAGE_RAIL. */
void session_on_rail_message(struct verve_session *session, const void *data, size_t len);

#endif
