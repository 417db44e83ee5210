#ifndef VERVE_HOST_GIDS_H
#define VERVE_HOST_GIDS_H

#include "host/ports.h"

/* The index of the port's best routable RoCE v2 GID, within the request's netdev or subnet.
 * -EOPNOTSUPP if it has none. */
int port_routable_gid(const struct roce_port *port, const struct nic_request *request);

/* Whether the port has GIDs, but none of this type, as sysfs spells it. */
bool port_lacks_gid_type(const struct roce_port *port, const char *type);

#define GID_TYPE_V1 "IB/RoCE v1"
#define GID_TYPE_V2 "RoCE v2"

#endif
