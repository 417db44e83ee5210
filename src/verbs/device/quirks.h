/* Where drivers differ in ways that no query reports. */
#ifndef VERVE_VERBS_DEVICE_QUIRKS_H
#define VERVE_VERBS_DEVICE_QUIRKS_H

#include <stdbool.h>
#include <stdint.h>

#define VENDOR_AMAZON 0x1d0f

/* All false is safe on a device that nothing is known of. */
struct quirks {
    bool ud_survives_reset;    /* bnxt_re before rdma-core 47 mixes up wr_ids; irdma stays in ERR */
    bool ud_follows_mtu;       /* else a UD queue pair keeps the MTU that it started with */
    bool announces_removal;    /* else the kernel waits in silence until every context is closed */
    bool resizes_cq;           /* with every rdma-core and kernel */
    bool has_direct_path;      /* so that its absence is worth a word */
    bool one_ud_source_port;   /* whatever the flow label */
    bool priority_from_tos;    /* by the kernel's table of IP TOS bits, not by DSCP or SL */
    bool doorbell_per_receive; /* even within one list */
    bool old_provider_locks_polls; /* one lock for all the CQs of a context */
    bool old_provider_has_slow_srq;
};

const struct quirks *quirks_of(uint32_t vendor_id);

/* The first rdma-core whose providers are not "old". */
#define RDMA_CORE_RECOMMENDED 48

/* The release of the libibverbs in use, such as 44; 0 if unknown. */
int rdma_core_release(void);
bool rdma_core_is_old(void);

/* The Ethernet priority of RC packets on a device with priority_from_tos. UD's is 0. */
unsigned priority_from_tos(uint8_t tos);

#endif
