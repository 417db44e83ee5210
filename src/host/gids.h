#ifndef VERVE_HOST_GIDS_H
#define VERVE_HOST_GIDS_H

#include "host/ports.h"

/* The index of the GID that the library would choose for `request`. -EOPNOTSUPP unless that is a
 * routable RoCE v2 one of this namespace. */
int port_routable_gid(const struct roce_port *port, const struct nic_request *request);

/* The interface of the GID that the library would use; empty if this namespace has none. */
void port_gid_netdev(const struct roce_port *port, const struct nic_request *request,
                     char netdev[IFNAMSIZ]);

/* Whether the port has GIDs, but none of this type, as sysfs spells it. */
bool port_lacks_gid_type(const struct roce_port *port, const char *type);

#define GID_TYPE_V1 "IB/RoCE v1"
#define GID_TYPE_V2 "RoCE v2"

#endif
