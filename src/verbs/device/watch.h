/* Whether each nic is usable, and telling its watcher. Nothing here waits for a survey. */
#ifndef VERVE_VERBS_DEVICE_WATCH_H
#define VERVE_VERBS_DEVICE_WATCH_H

#include "verbs/device/device.h"

/* These change device->nics. The caller holds device->nics_lock. */
void watch_attach(struct nic *nic);
void watch_detach(struct nic *nic);

/* The outcome of a look at the port, which began when nic->downs was `downs`. */
void watch_set_usable(struct nic *nic, bool usable, unsigned downs);

/* After device->dead is set. */
void watch_device_died(struct device *device);

/* For the event thread. watch_tell runs the watchers of the nics that have changed. */
void watch_port_down(struct device *device, int port);
void watch_tell(struct device *device);

void watch_after_fork(void);

#endif
