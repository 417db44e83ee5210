#include "verbs/device/address.h"

#include "base/error.h"

#include <errno.h>
#include <string.h>

#define P_KEY_FULL_MEMBER  0x8000
#define LID_MULTICAST      0xc000 /* and above */
#define SUBNET_PREFIX_SIZE 8      /* bytes of a GID */

enum fabric {
    FABRIC_INFINIBAND,
    FABRIC_ROCE_V1,
    FABRIC_ROCE_V2,
    FABRIC_COUNT,
};

/* In network order. The rest of a link_address is sent as zeros and ignored. */
struct wire_address {
    uint8_t role;   /* enum role */
    uint8_t fabric; /* enum fabric */
    uint8_t wants_grh;
    uint8_t read_depth;
    uint16_t lid, pkey;
    uint16_t wire_mtu, message_mtu;
    uint32_t qp_number, key;
    struct in6_addr gid;
    uint8_t receive_depth, unused[3];
};

_Static_assert(sizeof(struct wire_address) == 40, "the layout is part of the protocol");

static enum fabric fabric_of(const struct nic_choice *choice)
{
    if (!choice->ethernet)
        return FABRIC_INFINIBAND;
    return choice->roce_v1 ? FABRIC_ROCE_V1 : FABRIC_ROCE_V2;
}

void address_write(struct link_address *address, const struct qp_base *qp,
                   const struct queue_address *queue)
{
    const struct nic_choice *own = &qp->sgid->choice;
    struct wire_address wire = {
        .role = qp->role,
        .fabric = fabric_of(own),
        .wants_grh = own->grh_required,
        .read_depth = queue->read_depth,
        .lid = htons(own->lid),
        .pkey = htons(own->pkey),
        .wire_mtu = htons(qp->wire_mtu),
        .message_mtu = htons(qp->path.mtu),
        .qp_number = htonl(queue->qp_number),
        .key = htonl(queue->key),
        .gid = own->gid,
        .receive_depth = queue->receive_depth,
    };
    *address = (struct link_address){0};
    memcpy(address, &wire, sizeof(wire));
}

static enum role counterpart(enum role role)
{
    if (role == ROLE_SENDING_BULK_QP)
        return ROLE_RECEIVING_BULK_QP;
    return role == ROLE_RECEIVING_BULK_QP ? ROLE_SENDING_BULK_QP : role;
}

static bool is_unicast(const struct wire_address *wire, const struct peer *peer)
{
    if (wire->fabric == FABRIC_INFINIBAND)
        return peer->lid != 0 && peer->lid < LID_MULTICAST;
    if (IN6_IS_ADDR_V4MAPPED(&peer->gid)) {
        uint32_t ip = ntohl(peer->gid.s6_addr32[3]);
        return ip != INADDR_ANY && ip != INADDR_BROADCAST && !IN_MULTICAST(ip);
    }
    return !IN6_IS_ADDR_UNSPECIFIED(&peer->gid) && !IN6_IS_ADDR_MULTICAST(&peer->gid);
}

/* Queue pairs 0 and 1 are for management, and the highest number means multicast. */
static bool well_formed(const struct wire_address *wire, const struct peer *peer, enum role role)
{
    return wire->role == counterpart(role) && wire->fabric < FABRIC_COUNT &&
           peer->wire_mtu >= LINK_MTU_MIN && peer->wire_mtu <= peer->message_mtu &&
           peer->message_mtu <= LINK_MTU_MAX && peer->queue.qp_number > 1 &&
           peer->queue.qp_number < QP_NUMBER_MASK &&
           peer->queue.key <= (role == ROLE_UD_PATH ? Q_KEY_MASK : QP_NUMBER_MASK) &&
           wire->receive_depth % 2 == 0 && is_unicast(wire, peer);
}

static int check_reachable(const struct wire_address *wire, const struct nic_choice *own)
{
    static const char *const fabrics[] = {"InfiniBand", "RoCE v1", "RoCE v2"};
    char ours[IP_TEXT_SIZE];
    char theirs[IP_TEXT_SIZE];
    ip_format(&own->gid, ours);
    ip_format(&wire->gid, theirs);
    uint16_t pkey = ntohs(wire->pkey);

    if (wire->fabric != fabric_of(own))
        return fail(-ENETUNREACH,
                    "%s port %u uses %s and the peer uses %s; set device or gid_index so that "
                    "both ends use the same",
                    own->device, own->port, fabrics[fabric_of(own)], fabrics[wire->fabric]);
    if (own->ethernet && IN6_IS_ADDR_V4MAPPED(&own->gid) != IN6_IS_ADDR_V4MAPPED(&wire->gid))
        return fail(-ENETUNREACH,
                    "%s port %u uses GID %s and the peer uses %s; set subnet or gid_index so that "
                    "both are IPv4 or both are IPv6",
                    own->device, own->port, ours, theirs);
    if (!own->ethernet && memcmp(&own->gid, &wire->gid, SUBNET_PREFIX_SIZE) != 0)
        return fail(-ENETUNREACH,
                    "%s port %u (GID %s) and the peer (GID %s) are on different InfiniBand "
                    "subnets; choose ports on the same one",
                    own->device, own->port, ours, theirs);
    if ((own->pkey ^ pkey) & ~P_KEY_FULL_MEMBER || !((own->pkey | pkey) & P_KEY_FULL_MEMBER))
        return fail(-ENETUNREACH,
                    "%s port %u uses P_Key 0x%04x and the peer uses 0x%04x; set pkey to one "
                    "partition, with at least one end a full member",
                    own->device, own->port, own->pkey, pkey);
    return 0;
}

int address_read(const struct link_address *address, const struct qp_base *qp, struct peer *peer)
{
    struct wire_address wire;
    memcpy(&wire, address, sizeof(wire));
    *peer = (struct peer){
        .queue = {ntohl(wire.qp_number), ntohl(wire.key), wire.read_depth, wire.receive_depth},
        .wire_mtu = ntohs(wire.wire_mtu),
        .message_mtu = ntohs(wire.message_mtu),
        .gid = wire.gid,
        .lid = wire.fabric == FABRIC_INFINIBAND ? ntohs(wire.lid) : 0,
        .wants_grh = wire.wants_grh != 0,
    };
    if (!well_formed(&wire, peer, qp->role))
        return fail(-EPROTO, "the peer sent a malformed RDMA address");
    return check_reachable(&wire, &qp->sgid->choice);
}

struct in6_addr address_gid(const struct link_address *address)
{
    struct wire_address wire;
    memcpy(&wire, address, sizeof(wire));
    return wire.gid;
}

struct ibv_ah_attr address_vector(const struct qp_base *qp, const struct peer *peer)
{
    const struct nic_choice *own = &qp->sgid->choice;
    struct ibv_ah_attr vector = {
        .dlid = peer->lid,
        .sl = qp->service_level,
        .is_global = own->ethernet || own->grh_required || peer->wants_grh,
        .port_num = own->port,
    };
    if (vector.is_global) {
        memcpy(&vector.grh.dgid, &peer->gid, sizeof(vector.grh.dgid));
        vector.grh.sgid_index = own->gid_index;
        vector.grh.hop_limit = qp->hop_limit;
        vector.grh.traffic_class = qp->tos;
    }
    return vector;
}

uint32_t flow_label(const struct qp_base *qp, uint32_t number)
{
    const struct nic_choice *own = &qp->sgid->choice;
    return own->ethernet && !own->roce_v1 ? 1 + number % FLOW_LABEL_MAX : 0;
}

int address_error(const struct verbs_link *base, const struct qp_base *qp, const struct peer *peer,
                  const char *action, int cause)
{
    if (device_is_cause(base->device, cause))
        return device_dead_error(base->device);
    const struct nic_choice *own = &qp->sgid->choice;
    char ours[IP_TEXT_SIZE];
    char theirs[IP_TEXT_SIZE];
    char reason[128];
    error_set("cannot %s from %s port %u, GID %u (%s), to %s: %s; check that the one address "
              "can reach the other, or choose another with subnet or gid_index",
              action, own->device, own->port, own->gid_index, ip_format(&own->gid, ours),
              ip_format(&peer->gid, theirs), strerror_r(cause, reason, sizeof(reason)));
    return nic_blame_gid(own, -cause);
}
