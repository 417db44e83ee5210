/* What paths and bulk QPs share: a local address, a class, and one report of failure. */
#ifndef VERVE_VERBS_DEVICE_QP_BASE_H
#define VERVE_VERBS_DEVICE_QP_BASE_H

#include "verbs/device/verbs_link.h"

enum fault {
    FAULT_NONE,
    FAULT_LINK_DEAD,
    FAULT_ADDRESS_GONE,
    FAULT_MTU_SHRANK,
    FAULT_QUEUE_PAIR, /* `status` may say more */
    FAULT_QUEUE_PAIR_REPLACED,
    FAULT_CLOSED,
};

enum role {
    ROLE_UD_PATH = 1,
    ROLE_RC_PATH,
    ROLE_SENDING_BULK_QP,
    ROLE_RECEIVING_BULK_QP,
};

struct qp_base {
    union {
        struct path path;
        struct bulk_qp bulk_qp;
    };
    uint8_t fault;  /* enum fault; the endpoint's thread writes it, under the link's lock */
    uint8_t status; /* enum ibv_wc_status */
    uint8_t role;   /* enum role */
    uint8_t tos;
    uint16_t inline_below; /* bytes; a shorter send needs no other check, so a fault zeroes it */
    uint8_t service_level, hop_limit;
    uint16_t wire_mtu;     /* bytes in one RDMA packet; under the link's lock */
    atomic_uint qp_events; /* enum qp_event; RC only */
    const struct local_gid *sgid;
    struct list node; /* on the link's `live` or `failing` */
};

/* These three may block, and run on any thread. The link sees it once it is attached. */
int qp_base_init(struct verbs_link *base, struct qp_base *qp, enum role role,
                 const struct path_options *options);
void qp_base_attach(struct verbs_link *base, struct qp_base *qp);

/* Lowers its packet size to the peer's, or returns the reason why it has already failed. */
int qp_base_negotiate_mtu(struct verbs_link *base, struct qp_base *qp, uint32_t peer_wire_mtu);

void qp_base_detach(struct verbs_link *base, struct qp_base *qp);

/* Its queue pair has failed. The owner hears of it in a later poll. */
COLD void qp_base_fail(struct verbs_link *base, struct qp_base *qp, enum ibv_wc_status status);

/* The queue pair that they all share has a new number, which their peers do not know. */
COLD void qp_base_fail_all(struct verbs_link *base);

/* Takes the link's pending events, and fails the paths and bulk QPs that they break. */
void qp_base_take_events(struct verbs_link *base);

/* Makes the upcalls that are due, and returns how many. */
int qp_base_report_failures(struct verbs_link *base);

#endif
