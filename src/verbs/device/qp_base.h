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
    FAULT_CLOSED,
};

enum role {
    ROLE_UD_PATH = 1,
    ROLE_RC_PATH,
    ROLE_SENDING_BULK_QP,
    ROLE_RECEIVING_BULK_QP,
};

struct member {
    union {
        struct path path;
        struct bulk_qp bulk_qp;
    };
    uint8_t fault;  /* enum fault; the endpoint's thread writes it, under the link's lock */
    uint8_t status; /* enum ibv_wc_status */
    uint8_t role;   /* enum role */
    uint8_t tos, service_level, hop_limit;
    uint16_t wire_mtu;     /* bytes in one RDMA packet; under the link's lock */
    atomic_uint qp_events; /* enum qp_event; RC only */
    const struct source *source;
    struct list node; /* on the link's `live` or `failing` */
};

/* These three may block, and run on any thread. The link sees a member once it has joined. */
int member_init(struct verbs_link *base, struct member *member, enum role role,
                const struct path_options *options);
void member_join(struct verbs_link *base, struct member *member);

/* Lowers its packet size to the peer's, or returns the reason why it has already failed. */
int member_settle(struct verbs_link *base, struct member *member, uint32_t peer_wire_mtu);

void member_leave(struct verbs_link *base, struct member *member);

/* Its queue pair has failed. The owner hears of it in a later poll. */
COLD void member_fail(struct verbs_link *base, struct member *member, enum ibv_wc_status status);

/* Fails the members that a change of the link, the port or their queue pair has broken. */
void members_review(struct verbs_link *base);

/* Makes the upcalls that are due, and returns how many. */
int members_report(struct verbs_link *base);

#endif
