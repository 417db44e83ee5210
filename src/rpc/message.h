/* The messages of a session's channel, as docs/protocol.md lays them out. */
#ifndef VERVE_RPC_MESSAGE_H
#define VERVE_RPC_MESSAGE_H

#include "rpc/negotiate.h"

#define PROTOCOL_VERSION 2

#define MESSAGE_SIZE_MAX 192 /* bytes that message_encode writes */

/* The first byte. Unknown ones are ignored. */
enum message_type {
    MESSAGE_HELLO = 1, /* client: what it wants */
    MESSAGE_CHOICE,    /* server: the transport, the parameters and its address */
    MESSAGE_ADDRESS,   /* client: its address */
    MESSAGE_READY,     /* server: packets may flow */
    MESSAGE_PING,      /* either: is your loop polling? */
    MESSAGE_PONG,      /* and a byte: whether its last poll took a full batch */
    MESSAGE_GOAWAY,    /* server: it is draining */
    MESSAGE_RAIL,      /* either: a FRAME_RAIL_* */
};

struct path_address {
    uint64_t connection_id; /* the sender's */
    struct link_address link;
};

/* The sender's NICs, and the one that it has for the first path. All 0 without any. */
struct nic_offer {
    uint8_t count, index;
    uint8_t turn; /* the client's attempts that have failed since it was last up */
    uint8_t unused;
    struct in6_addr gid;
};

/* HELLO, CHOICE or ADDRESS. */
struct handshake_message {
    uint8_t type, version;
    struct parameters parameters;
    struct nic_offer nics;
    bool has_address;
    struct path_address address; /* the first of the list */
};

#define GOAWAY_SLOTS 128

/* Sent as it is, up to its last sequence. A session with more slots gets several. */
struct goaway {
    uint8_t type, unused;
    uint16_t first_slot;
    uint32_t sequences[GOAWAY_SLOTS]; /* of the last call that the server took in each slot */
};

/* Returns the length. */
size_t message_encode(const struct handshake_message *message, uint8_t bytes[MESSAGE_SIZE_MAX]);

/* Fields that are absent are 0, and unknown ones are skipped. Of another version's message, only
 * `type` and `version` are read. False if it is malformed. */
bool message_decode(struct handshake_message *message, const uint8_t *bytes, size_t len);

#endif
