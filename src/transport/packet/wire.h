/* The data path's wire format; docs/protocol.md describes it. Every field is little-endian. */
#ifndef VERVE_TRANSPORT_PACKET_WIRE_H
#define VERVE_TRANSPORT_PACKET_WIRE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the structs are sent as they are");

/* Both counters start just below their wrap, so that every connection exercises it. */
#define FIRST_NUMBER   0xffffff00u
#define FIRST_SEQUENCE 0xfffffff0u

enum packet_flag {
    PACKET_NUMBERED = 1, /* `number` counts; a bare acknowledgement has none */
    PACKET_ACK_NOW = 2,
    PACKET_ACK_SOON = 4, /* it has a tracked frame: acknowledge within ACK_DELAY */
    PACKET_TIMED = 8,    /* packet `ack` did not wait in the ring, so `ack_delay` is all of it */
    PACKET_RAIL = 16,    /* alone: it has one FRAME_RAIL_PROBE, and the rest of its header is 0 */
};

#define SACK_BITS       32
#define ACK_DELAY_SHIFT 8 /* `ack_delay` counts 256 ns */

/* A packet that is built in a NIC's ring starts at an odd multiple of 4 bytes. */
#define WIRE_ALIGNED __attribute__((packed, aligned(4)))

/* The fast path cuts the header short: after `ack`, or on a reliable link after `connection_id`. It
 * then stands for a numbered packet that reports no loss and no new mark. A whole one has this bit.
 */
#define ID_WHOLE_HEADER 1u

struct WIRE_ALIGNED packet_header {
    uint64_t connection_id; /* the receiver chose it */
    uint32_t number;        /* never reused: what is sent again travels under a new one */
    uint32_t ack;           /* the highest number received */
    uint32_t sack_bitmap;   /* bit i: ack - 1 - i is missing */
    uint16_t ack_delay;     /* since packet `ack` was received, plus one; 0: unknown */
    uint8_t ce_count;       /* packets received with ECN CE, modulo 256 */
    uint8_t flags;
};

static inline uint32_t short_header_size(bool reliable)
{
    return reliable ? offsetof(struct packet_header, number)
                    : offsetof(struct packet_header, sack_bitmap);
}

enum frame_type {
    FRAME_REQUEST = 1, /* code: method; value: timeout; payload: the data */
    FRAME_REPLY,       /* code: the application's; value: outcome; payload: data, or error text */
    FRAME_REQUEST_RTS, /* as those two; payload: struct message_sizes, then the data if it fits */
    FRAME_REPLY_RTS,
    FRAME_FRAGMENT, /* value: its offset in the part */
    FRAME_CTS, /* value: offset; payload: struct range; code 1: send again what was sent before */
    FRAME_CANCEL,   /* code 1: it timed out. Answered by a FRAME_REPLY once the slot is free */
    FRAME_QUERY,    /* what became of this call? Answered by its reply or one of the next two */
    FRAME_WORKING,  /* its reply will be tracked; code: enum request_place */
    FRAME_RESEND,   /* its request has not arrived */
    FRAME_GRANT,    /* code: rail; value: offset in the part; payload: struct grant */
    FRAME_FINISHED, /* the reply came in whole, and no more of it will be asked for */

    /* From here on a frame is about no call. */
    FRAME_PING,           /* code: enum ping */
    FRAME_TIMESTAMP,      /* sequence: the client's clock; value: its round trip; both in ns */
    FRAME_TIMESTAMP_ECHO, /* sequence: that clock, advanced by the time it spent at the server */

    /* In these, `part` is a rail and `sequence` an epoch. */
    FRAME_BULK_QP_OFFER,  /* from its receiver; payload: struct link_address */
    FRAME_BULK_QP_ACCEPT, /* from its sender, likewise */
    FRAME_BULK_QP_CLOSED, /* code 1: by its sender; value 1: it failed, or could not be made */
    FRAME_RAIL_OFFER,     /* from the client; code: its NIC; payload: struct link_address */
    FRAME_RAIL_ACCEPT,    /* from the server; payload: struct link_address */
    FRAME_RAIL_UP,        /* from the client: the rail has answered a probe */
    FRAME_RAIL_DOWN,      /* code 1: and its path is closed; value: the errno, if there is one */
    FRAME_RAIL_PROBE,     /* on the rail itself; code: enum ping */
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
    OUTCOME_EXPIRED,
    /* From here on the handler did not run. */
    OUTCOME_NO_METHOD,
    OUTCOME_TOO_LARGE,
    OUTCOME_DRAINING,
    OUTCOME_NO_MEMORY,
    OUTCOME_EVICTED,
    OUTCOME_BUSY,
    OUTCOME_COUNT
};

enum request_place {
    PLACE_HANDLER,
    PLACE_LOOP_QUEUE,
    PLACE_WORKER_QUEUE,
};

/* One ping can be both. */
enum ping {
    PING_ANSWER = 1,
    PING_ASK = 2,
};

/* A request's timeout counts 2^10 ns, or with the top bit 2^24 ns; 0 is none. */
#define TIMEOUT_SHIFT        10
#define TIMEOUT_COARSE_SHIFT 24
#define TIMEOUT_COARSE       0x80000000u

/* Frames follow the packet's header, each at a multiple of 8 bytes. Small calls write and read this
 * as two words, since a load that spans several recent stores has to wait for them all. */
struct WIRE_ALIGNED frame_header {
    union {
        struct {
            uint8_t type;
            uint8_t part;
            uint16_t slot;
            uint32_t sequence; /* of the call in that slot; each is one more than the last */
        };
        uint64_t subject;
    };
    union {
        struct {
            uint16_t len; /* bytes of payload that follow, without padding */
            uint16_t code;
            uint32_t value;
        };
        uint64_t detail;
    };
};

static inline uint64_t frame_subject(enum frame_type type, uint16_t slot, uint32_t sequence)
{
    return type | (uint32_t)slot << 16 | (uint64_t)sequence << 32;
}

/* `len` is below 2^16. */
static inline uint64_t frame_detail(size_t len, uint16_t code, uint32_t value)
{
    return len | (uint32_t)code << 16 | (uint64_t)value << 32;
}

enum part_flag {
    PART_SCHEDULED = 1, /* nothing of it is sent before a grant or a CTS */
    PART_DIRECT = 2,    /* the sender's CPU cannot read it, so only grants will do */
};

/* Each array is about the data, and then the body. */
struct message_sizes {
    uint32_t size[2];    /* bytes */
    uint32_t chunk[2];   /* bytes; the most that the sender can take a grant for */
    uint16_t nearest[2]; /* a bit for each of the rails that are nearest to the sender's memory */
    uint8_t flags[2];    /* enum part_flag */
    uint16_t unused;
};

/* In a FRAME_REQUEST_RTS whose `part` is RTS_TRACED, this comes between the sizes and the data. */
struct trace_context {
    uint8_t trace_id[16], parent_id[8], flags; /* as in W3C's traceparent */
    uint8_t is_set;
    uint8_t unused[6];
};

#define RTS_TRACED 1

struct range {
    uint32_t len;
    uint32_t number; /* of a request's body: one more for each, modulo 2^16 */
};

struct grant {
    uint32_t len;
    uint32_t epoch;  /* of the rail's bulk QP */
    uint32_t number; /* of the chunk on that, from 0 */
};

_Static_assert(sizeof(struct packet_header) == 24 && sizeof(struct frame_header) == 16,
               "no padding");

/* Bytes from one frame to the next. */
static inline size_t frame_span(size_t payload_len)
{
    return (payload_len + sizeof(struct frame_header) + 7) & ~(size_t)7;
}

/* A frame of `type` about the same call. */
static inline struct frame_header frame_about(const struct frame_header *call, enum frame_type type)
{
    return (struct frame_header){.type = type, .slot = call->slot, .sequence = call->sequence};
}

/* How far `a` is ahead of `b`, across the wrap. */
static inline int32_t serial_diff(uint32_t a, uint32_t b)
{
    return (int32_t)(a - b);
}

/* Whether it is -1, which is none, or short enough for the finer unit. */
static inline bool timeout_is_fine(int64_t ns)
{
    return !(((uint64_t)ns + 1) >> (TIMEOUT_SHIFT + 30));
}

static inline uint32_t fine_timeout_to_wire(int64_t ns)
{
    return (uint32_t)((uint64_t)(ns + (1 << TIMEOUT_SHIFT)) >> TIMEOUT_SHIFT);
}

static inline uint32_t timeout_to_wire(int64_t ns)
{
    if (timeout_is_fine(ns))
        return fine_timeout_to_wire(ns);
    uint64_t units = ((uint64_t)ns >> TIMEOUT_COARSE_SHIFT) + 1;
    return units < TIMEOUT_COARSE ? (uint32_t)units | TIMEOUT_COARSE : 0;
}

static inline int64_t timeout_from_wire(uint32_t value)
{
    return value & TIMEOUT_COARSE ? (int64_t)(value - TIMEOUT_COARSE) << TIMEOUT_COARSE_SHIFT
                                  : (int64_t)value << TIMEOUT_SHIFT;
}

#endif
