/* One endpoint's hold on a port. Endpoints on the same device share its registrations. */
#ifndef VERVE_VERBS_DEVICE_NIC_H
#define VERVE_VERBS_DEVICE_NIC_H

#include "config/settings.h"
#include "link/link.h"
#include "verbs/device/distance.h"
#include "verbs/device/select.h"

struct nic;

int nic_open(struct nic **result, const struct nic_request *request);

/* Opens every rail, in the order given, or else the one NIC. Returns how many; after an error none
 * is open. A rail whose port is down starts as unusable, provided that another is usable. */
int nics_open(const struct settings *settings, struct nic *nics[RAILS_MAX]);

/* After its links are closed, and not during nic_reopen. */
void nic_close(struct nic *nic);

/* For a dead nic, whose links are all closed: lets go of the dead context, and opens the device of
 * that name again, with all that was registered on it. Fails while the device is away; its port
 * need not be up. Does nothing to a live nic. May block. One thread at a time. */
int nic_reopen(struct nic *nic);

/* The rest is for any thread, also while the device is away and during nic_reopen. */

/* The device lives, and the port is active with an address. */
bool nic_is_usable(struct nic *nic);

/* The device has failed or was removed, and nic_reopen has not yet succeeded. */
bool nic_is_dead(struct nic *nic);

/* `changed` (or NULL) runs on the device's event thread after any change of the port or device, at
 * times after none, and never once nic_close or another nic_watch has returned. It must be quick,
 * and may call none of the functions that open, close, watch or register. */
void nic_watch(struct nic *nic, void (*changed)(void *arg), void *arg);

/* What is selected now; it follows GID, LID and MTU changes. A port that has never been up may have
 * only its device, number and kind. */
void nic_current(struct nic *nic, struct nic_choice *choice);

/* Whether `gid` is in the subnet of the current address. */
bool nic_shares_subnet(struct nic *nic, const struct in6_addr *gid);

struct memory_range {
    void *base;
    size_t len;

    /* Device memory only. */
    const void *owner;                  /* who may unregister it; NULL: this is host memory */
    int dmabuf_fd;                      /* borrowed; -1: none */
    uint64_t dmabuf_offset;             /* of `base` */
    char pci_address[PCI_ADDRESS_SIZE]; /* empty: unknown */
};

#define HOST_MEMORY(memory, size)                                                                  \
    ((struct memory_range){.base = (memory), .len = (size), .dmabuf_fd = -1})

/* For local access only, once on each of the nics' devices, or after an error on none. May block.
 * Running short of locked memory gives the need, the limit and the command that raises it. Each
 * call pins the pages that are there now, and nics_unregister undoes the owner's oldest one at its
 * address. Read-only pages serve only for sending. */
int nics_register(struct nic *const *nics, size_t count, const struct memory_range *range);
int nics_unregister(struct nic *const *nics, size_t count, void *memory, const void *owner);

/* The same for host memory on one nic. */
int nic_register(struct nic *nic, void *memory, size_t len);
int nic_unregister(struct nic *nic, void *memory);

/* -EFAULT if any of `place` is registered as read-only. `nic` may be NULL. */
int nic_check_destination(struct nic *nic, const struct iovec *place, int count);

/* The enum distance of the registration at `address`. It waits only if it meets a change. */
unsigned nic_distance(struct nic *nic, const void *address);

#endif
