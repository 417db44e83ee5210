/* Follows a port's addresses. New paths start from the best one; old paths keep theirs for as long
 * as the port has it. */
#ifndef VERVE_VERBS_DEVICE_LOCAL_GID_H
#define VERVE_VERBS_DEVICE_LOCAL_GID_H

#include "verbs/device/device.h"

/* Makes `choice` the current address. */
int nic_adopt_gid(struct nic *nic, const struct nic_choice *choice);

/* Follows what has changed between the first selection and now, when events start to reach the nic.
 * The caller holds device->nics_lock. */
void nic_catch_up(struct nic *nic);

/* Selects again and wakes the links. The caller holds device->nics_lock. */
int nic_refresh(struct nic *nic);

/* The address for a new path, whose control connection has `local_ip`. May block. */
int nic_local_gid(struct nic *nic, const struct in6_addr *local_ip, const struct local_gid **sgid);

#endif
