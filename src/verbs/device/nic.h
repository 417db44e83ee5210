/* One endpoint's hold on a port. Endpoints on the same device share its context, protection
 * domain and registrations. */
#ifndef VERVE_VERBS_DEVICE_NIC_H
#define VERVE_VERBS_DEVICE_NIC_H

#include "link/link.h"
#include "verbs/device/select.h"

struct nic;

int nic_open(struct nic **result, const struct nic_request *request);

/* After its links are closed. */
void nic_close(struct nic *nic);

/* What is selected now; it follows GID, LID and MTU changes. Any thread. */
void nic_current(struct nic *nic, struct nic_choice *choice);

/* For local access only. Any thread; may block. Running short of locked memory gives the need, the
 * limit and the command that raises it. Each call pins the pages that are there now, and
 * nic_unregister undoes the oldest one at its address. Read-only pages serve only for sending. */
int nic_register(struct nic *nic, void *memory, size_t len);
int nic_unregister(struct nic *nic, void *memory);

/* -EFAULT if any of `place` is registered as read-only. Any thread. `nic` may be NULL. */
int nic_check_destination(struct nic *nic, const struct iovec *place, int count);

#endif
