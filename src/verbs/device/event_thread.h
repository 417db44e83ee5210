/* Each device has a sleeping thread that reads its asynchronous events and runs slow jobs. */
#ifndef VERVE_VERBS_DEVICE_EVENT_THREAD_H
#define VERVE_VERBS_DEVICE_EVENT_THREAD_H

#include "verbs/device/device.h"

int event_thread_start(struct device *device);
void event_thread_stop(struct device *device);

#endif
