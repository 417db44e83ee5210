/* From what the configuration names to one device, port and GID. */
#ifndef VERVE_VERBS_DEVICE_SELECT_H
#define VERVE_VERBS_DEVICE_SELECT_H

#include "config/nic_request.h"

#include <stdint.h>

struct nic_choice {
    char device[DEVICE_NAME_SIZE];
    uint8_t port;
    uint8_t gid_index;
    struct in6_addr gid;
    uint8_t prefix_length; /* bits of `gid` that are its subnet; 0: unknown */
    bool ethernet;
    bool roce_v1;
    bool grh_required; /* InfiniBand only: the port wants a GRH even within its subnet */
    uint16_t lid;      /* InfiniBand only */
    uint16_t pkey, pkey_index;
    uint32_t mtu;         /* bytes that a packet can really carry */
    int numa_node;        /* -1: unknown */
    char netdev[16];      /* behind the GID; empty on InfiniBand */
    int forced_class;     /* the driver's global traffic class, which overrides RC's; -1: none */
    const char *gid_flaw; /* see gid_flaw() */
};

/* For a peer that cannot be reached: adds the GID's flaw, if any, to the sentence. Returns `error`.
 */
int nic_blame_gid(const struct nic_choice *choice, int error);

/* After -ENODEV: adds the devices that the kernel has and `survey` lacks to the sentence. */
struct survey;
void nic_blame_unlisted(const struct survey *survey, int error);

/* Whether this machine has any RDMA device at all, usable or not. */
bool nic_any_present(void);

/* Where it has none: says why, and that UDP stands in. */
void nic_log_fallback(void);

/* Looks at the devices afresh; may block. An error says what is wrong and what is available. */
int nic_select(const struct nic_request *request, struct nic_choice *choice);

/* The same for the port that `choice` already names, whose GID, LID or MTU may have changed. */
int nic_reselect(const struct nic_request *request, struct nic_choice *choice);

#endif
