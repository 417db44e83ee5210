/*
 * What is registered on an HCA. It outlasts the HCA's contexts, and is pinned in each of them: in
 * the one that follows a removal, and in those that endpoints have to themselves.
 */
#ifndef VERVE_VERBS_DEVICE_REGISTRY_H
#define VERVE_VERBS_DEVICE_REGISTRY_H

#include "verbs/device/device.h"

void registry_init(struct hca *hca);

/* After its last device has left. */
void registry_destroy(struct hca *hca);

/* Adds `device` to hca->devices and pins in it all that still can be. The caller holds
 * hca->open_lock for both. */
int registry_join(struct device *device);
void registry_leave(struct device *device);

void registry_after_fork(void);

#endif
