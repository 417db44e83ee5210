/* What the two ends of a path or bulk QP exchange, and the address vector that follows. */
#ifndef VERVE_VERBS_DEVICE_ADDRESS_H
#define VERVE_VERBS_DEVICE_ADDRESS_H

#include "verbs/device/qp_base.h"

#define QP_NUMBER_MASK 0xffffffU   /* PSNs have 24 bits too */
#define Q_KEY_MASK     0x7fffffffU /* bit 31 needs CAP_NET_RAW */

struct queue_address {
    uint32_t qp_number;
    uint32_t key; /* UD: the Q_Key; RC: the first PSN */
    uint8_t read_depth;
    uint8_t receive_depth; /* packets that an RC path without an SRQ can hold; else 0 */
};

struct peer {
    struct queue_address queue;
    uint32_t wire_mtu, message_mtu; /* bytes */
    struct in6_addr gid;
    uint16_t lid;
    bool wants_grh;
};

void address_write(struct link_address *address, const struct qp_base *qp,
                   const struct queue_address *queue);

/* Checks every field, and that the two ends can reach each other. */
int address_read(const struct link_address *address, const struct qp_base *qp, struct peer *peer);

/* Unchecked. */
struct in6_addr address_gid(const struct link_address *address);

struct ibv_ah_attr address_vector(const struct qp_base *qp, const struct peer *peer);

/* The labels from 1 to this give different UDP source ports, which switches hash. */
#define FLOW_LABEL_MAX 0x3fff

/* One of those, the next for the next `number`; or 0 on a fabric without UDP. */
uint32_t flow_label(const struct qp_base *qp, uint32_t number);

/* For a verb that failed with `cause`, a positive errno, to resolve the peer. */
COLD int address_error(const struct verbs_link *base, const struct qp_base *qp,
                       const struct peer *peer, const char *action, int cause);

#endif
