/*
 * One direction's congestion window, in packets. It moves once a round trip, by ECN marks, network
 * delay and loss, and goes below one packet by pacing. Traffic that never fills it skips all this.
 */
#ifndef VERVE_TRANSPORT_PACKET_CONGESTION_H
#define VERVE_TRANSPORT_PACKET_CONGESTION_H

#include <stdbool.h>
#include <stdint.h>

struct congestion {
    int64_t paced_at; /* the last paced packet; the next is due pace_span / window ns later */
    float pace_span;
    float window;
    float ceiling;
    float loss_rate;          /* the smoothed share of packets */
    uint32_t base_delay;      /* ns; the least seen lately, 0 before any */
    uint32_t next_base_delay; /* the least of this period, which replaces it */
    uint32_t round_delay;     /* the least of this round */
    uint32_t round_end;       /* the round ends when this packet is acknowledged */
    uint16_t acked, lost;     /* this round's */
    uint16_t rounds;          /* in this base-delay period */
    uint8_t calm;             /* rounds since the last sign of congestion */
    uint8_t lossless;         /* rounds since the last loss */
    bool marked;              /* any packet of this round */
    bool delayed;             /* the last round with a delay was above the target */
    bool queued;              /* the last round met a queue, if only a short one */
    bool no_queue;            /* it was at the base, and that is too short to hide a full buffer */
    bool enabled;
};

/* What one acknowledgement told. */
struct feedback {
    uint32_t acked, lost; /* packets */
    uint32_t delay;       /* ns in the network alone; 0: unknown */
    uint32_t ack, next_number;
    bool marked;
};

void congestion_init(struct congestion *congestion, uint32_t ceiling, bool enabled,
                     uint32_t next_number);

/* Returns whether a round ended. */
bool congestion_update(struct congestion *congestion, const struct feedback *feedback);

/* The base delay is at most these ns, which are not 0. */
void congestion_note_base(struct congestion *congestion, uint32_t delay);

/* After a long silence the window says nothing about the path. */
void congestion_restart(struct congestion *congestion);

/* Packets that may be in flight. */
uint32_t congestion_window(const struct congestion *congestion);

bool congestion_paced(const struct congestion *congestion);
void congestion_pace(struct congestion *congestion, int64_t now, int64_t round_trip);
int64_t congestion_next_send(const struct congestion *congestion);

#endif
