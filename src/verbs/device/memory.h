/* Registered memory. None of it is open to remote access. */
#ifndef VERVE_VERBS_DEVICE_MEMORY_H
#define VERVE_VERBS_DEVICE_MEMORY_H

#include "verbs/device/device.h"

/* A link's own buffers. regions_find never finds them: they are reused at once, so what a handler
 * sends from there must be copied. */
struct pinned {
    struct pages pages;
    struct ibv_mr *mr;
};

/* On the NIC's NUMA node, unless the policy names one. */
int pinned_map(struct pinned *pinned, struct nic *nic, size_t len, struct page_policy policy);
void pinned_unmap(struct pinned *pinned);

/* A range that one context has registered. These are the handles of device->regions. */
struct pin {
    struct ibv_mr *mr;
    struct device *device;
    bool read_only;
    bool of_host;     /* so it counts against the memlock limit */
    struct pin *next; /* for whoever holds it */
};

int pin_range(struct pin **result, struct device *device, const struct memory_range *range);
void pin_release(void *handle);

/* For a verb that failed with errno set while making `what`, which pins about `bytes`. Returns a
 * negative errno; where the memlock limit may be the cause, the sentence has the cure. */
COLD int creation_error(struct device *device, const char *what, size_t bytes);

#endif
