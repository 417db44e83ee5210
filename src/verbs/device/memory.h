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

/* For device->regions, whose handles are of struct ibv_mr. */
void unpin_memory(void *mr);

/* For a verb that failed with errno set while making `what`, which pins about `bytes`. Returns a
 * negative errno; where the memlock limit may be the cause, the sentence has the cure. */
COLD int creation_error(struct device *device, const char *what, size_t bytes);

#endif
