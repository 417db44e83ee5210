/* The data path's wire format; docs/protocol.md describes it. Every field is little-endian. */
#ifndef VERVE_TRANSPORT_WIRE_H
#define VERVE_TRANSPORT_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the structs are sent as they are");

#define ROUTE_INDEX_BITS 24

/* Both counters start just below their wrap, so that every session exercises it. */
#define FIRST_NUMBER   0xffffff00u
#define FIRST_SEQUENCE 0xfffffff0u

enum packet_flag {
    PACKET_NUMBERED = 1, /* `number` counts, and is to be acknowledged */
    PACKET_ACK_NOW = 2,
    PACKET_FRAGMENT = 4, /* holds one FRAME_FRAGMENT and nothing else */
    PACKET_TIMED = 8,    /* packet `ack` did not wait in the ring, so `held` is all of our delay */
};

#define ACK_BITS     32
#define HELD_SHIFT   8 /* `held` counts 256 ns */
#define HELD_UNKNOWN UINT16_MAX

/* On a reliable link a packet has `route` alone. */
struct packet_header {
    uint64_t route;    /* the receiver's session index, below its random tag */
    uint32_t number;   /* never reused: what is sent again travels under a new one */
    uint32_t ack;      /* the highest number received */
    uint32_t ack_bits; /* bit i: ack - 1 - i was received */
    uint16_t held;     /* since packet `ack` was received */
    uint8_t marks;     /* packets received with ECN CE, modulo 256 */
    uint8_t flags;
};

static inline uint32_t packet_header_size(bool reliable)
{
    return reliable ? sizeof(uint64_t) : sizeof(struct packet_header);
}

enum frame_type {
    FRAME_REQUEST = 1,  /* code: method; value: timeout; payload: the data */
    FRAME_REPLY,        /* code: the application's; value: outcome; payload: the data */
    FRAME_REQUEST_HEAD, /* as those two; payload: struct message_sizes, then the data if it fits */
    FRAME_REPLY_HEAD,
    FRAME_FRAGMENT,       /* value: its index in the part */
    FRAME_GO,             /* send the rest of the part; code 1: and again what was sent before */
    FRAME_CANCEL,         /* answered by a FRAME_REPLY once the server has let go of the slot */
    FRAME_PROBE,          /* code: enum probe */
    FRAME_GRANT,          /* value: offset in the part; payload: struct grant */
    FRAME_FINISHED,       /* the reply came in whole over the bulk QP */
    FRAME_BULK_QP_OFFER,  /* from its receiver; sequence: epoch; payload: struct link_address */
    FRAME_BULK_QP_ACCEPT, /* from its sender, likewise; without a payload it declines */
    FRAME_BULK_QP_CLOSED, /* sequence: epoch; code 1: by its sender */
};

/* The four byte streams of a call. */
enum part_id {
    PART_DATA = 0,
    PART_BODY = 1,
    PART_OF_REPLY = 2, /* added to either */
};

enum outcome {
    OUTCOME_OK,
    OUTCOME_FAILED,
    OUTCOME_CANCELLED,
    OUTCOME_REPLY_TOO_LARGE,
    OUTCOME_REPLY_NO_MEMORY,
    /* From here on the handler did not run. */
    OUTCOME_NO_METHOD,
    OUTCOME_TOO_LARGE,
    OUTCOME_DRAINING,
    OUTCOME_NO_MEMORY,
    OUTCOME_EVICTED,
    OUTCOME_COUNT
};

/* One probe can be both. */
enum probe {
    PROBE_NONE = 0,
    PROBE_ANSWER = 1,
    PROBE_ASK = 2,
};

/* A request's timeout counts 2^10 ns, or with the top bit 2^24 ns; 0 is none. */
#define TIMEOUT_SHIFT        10
#define TIMEOUT_COARSE_SHIFT 24
#define TIMEOUT_COARSE       0x80000000u

/* Frames follow the header, each at a multiple of 8 bytes. */
struct frame {
    uint8_t type;
    uint8_t part;
    uint16_t slot;
    uint32_t sequence; /* of the call in that slot; each is one more than the last */
    uint16_t len;      /* bytes of payload that follow, without padding */
    uint16_t code;
    uint32_t value;
};

struct message_sizes {
    uint32_t size[2];  /* bytes of data and of body */
    uint32_t chunk[2]; /* the largest chunk of each that the sender can put on a bulk QP */
};

struct grant {
    uint32_t len;
    uint32_t epoch;
};

_Static_assert(sizeof(struct packet_header) == 24 && sizeof(struct frame) == 16, "no padding");

static inline size_t frame_span(const struct frame *frame)
{
    return (frame->len + sizeof(*frame) + 7) & ~(size_t)7;
}

/* How far `a` is ahead of `b`, across the wrap. */
static inline int32_t serial_diff(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b);
}

static inline uint32_t timeout_to_wire(int64_t ns)
{
    uint64_t units = ((uint64_t)ns >> TIMEOUT_SHIFT) + 1;
    if (units < TIMEOUT_COARSE)
        return (uint32_t)units;
    units = ((uint64_t)ns >> TIMEOUT_COARSE_SHIFT) + 1;
    return units < TIMEOUT_COARSE ? (uint32_t)units | TIMEOUT_COARSE : 0;
}

static inline int64_t timeout_from_wire(uint32_t value)
{
    return value & TIMEOUT_COARSE ? (int64_t)(value - TIMEOUT_COARSE) << TIMEOUT_COARSE_SHIFT
                                  : (int64_t)value << TIMEOUT_SHIFT;
}

#endif
