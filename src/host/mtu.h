#ifndef VERVE_HOST_MTU_H
#define VERVE_HOST_MTU_H

#include "host/plan.h"
#include "host/port_settings.h"

/* Plans link_mtu for the port's interface, its bond and the members of that, and the VLANs and
 * macvlans on the way to the address in use. It also plans what the kernel would lower with them,
 * so that it is saved. */
void desire_mtu(const struct port_settings *entry, struct plan *plan);

#endif
