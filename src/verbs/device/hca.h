/* The process's RDMA devices by name, and the contexts that are open on them. */
#ifndef VERVE_VERBS_DEVICE_HCA_H
#define VERVE_VERBS_DEVICE_HCA_H

#include "verbs/device/device.h"

int hca_acquire(struct hca **hca, const struct nic_choice *choice);
void hca_release(struct hca *hca);

/* A live context, with its event thread and all the HCA's registrations. Both may block. */
int device_acquire(struct device **device, struct hca *hca);
void device_release(struct device *device);

#endif
