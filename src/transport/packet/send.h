/*
 * From a path's queued frames to a packet, within its windows. The fast path writes a short header,
 * which on a reliable link has no number. The slow path numbers its packets even there, since that
 * link's path may be replaced.
 */
#ifndef VERVE_TRANSPORT_PACKET_SEND_H
#define VERVE_TRANSPORT_PACKET_SEND_H

#include "base/copy.h"
#include "memory/buffer.h"
#include "transport/packet/path_state.h"

/* Packets after which an acknowledgement that is owed leaves at once. Half of SACK_BITS, so that
 * the next one covers for it if it is lost. */
#define ACK_EVERY 16

static inline bool send_has_room(const struct path_state *path)
{
    return path->link && path->link->packet && !path->link_path->full;
}

/* Whether the congestion window lets a full packet go now; if not, it wakes the path later. */
bool send_window_open(struct path_state *path);

/* Accounts for a packet that the window admitted, and returns its flags. */
uint8_t send_charge(struct path_state *path, bool is_last);

/* Hands a frame with `ops` to loss recovery, once its packet is stamped. May run `acked`. */
void send_track(struct path_state *path, struct frame *frame);

/* Writes the header of a packet that will be `len` bytes long. */
void send_stamp(struct path_state *path, void *packet, size_t len, uint8_t flags);

/* These send one packet. The link has room, and `flags` are those that the window gave. */
void send_queued(struct path_state *path, uint8_t flags);
void send_ack(struct path_state *path);

/* Sends a FRAME_RAIL_PROBE on any of the connection's link paths. False if that has no room. */
bool send_on_rail(struct path_state *path, struct link *link, struct path *link_path,
                  const struct frame_header *probe);

/* Sends the ping, acknowledgement or echo that is due. Returns false if the link has no room. */
bool send_due(struct path_state *path);

/* Opens the fast path again, if nothing is left that needs the slow one. */
void send_renew_credit(struct path_state *path);

static ALWAYS_INLINE bool send_has_credit(const struct path_state *path, bool reliable)
{
    return reliable ? path->send_credit && !path->link_path->full
                    : path->header.number - path->peer_ack < path->send_credit;
}

/* A short header. `number` is the path's next. */
static ALWAYS_INLINE void send_write_header(struct path_state *path, void *packet, size_t len,
                                            uint32_t number, bool reliable)
{
    path_count(path, VERVE_PACKETS_SENT, 1);
    path_count(path, VERVE_BYTES_SENT, len);
    struct packet_header *header = packet;
    header->connection_id = path->header.connection_id;
    if (reliable)
        return;
    uint32_t ack = path->header.ack;
    OPAQUE(ack); /* it has just been stored, alone */
    header->number = number;
    path->header.number = number + 1;
    header->ack = ack;
}

/* With one load of the whole word, as it was stored. */
static ALWAYS_INLINE uint64_t send_frame_detail(const struct frame *frame)
{
    uint64_t detail = frame->header.detail;
    OPAQUE(detail);
    return detail;
}

static ALWAYS_INLINE size_t send_frame_end(const struct frame *frame, size_t used)
{
    return frame_span(used + (uint16_t)send_frame_detail(frame));
}

/* Copies the frame to packet + used, and returns the new length. `wide`: the caller is compiled for
 * copy_wide. */
static ALWAYS_INLINE size_t send_frame(struct frame *frame, char *packet, size_t used,
                                       uint32_t number, bool reliable, bool wide)
{
    char *at = packet + used;
    struct frame_header *header = (struct frame_header *)at;
    uint64_t detail = send_frame_detail(frame);
    size_t len = (uint16_t)detail;
    /* Padding must not show what an earlier packet left there. */
    size_t end = send_frame_end(frame, used);
    OPAQUE(end);
    memset(packet + end - 8, 0, 8);
    header->subject = frame->header.subject;
    header->detail = detail;
    frame->state = FRAME_SENT;
    if (!reliable)
        frame->number = number;
    if (!wide || likely(len - 16 <= 16) || !copy_wide(at + sizeof(*header), frame->payload, len))
        copy_message(header + 1, frame->payload, len);
    return end;
}

/* Moves as many queued frames as fit, at least one, into a packet after `used` bytes. Returns its
 * length, and sets *took_all. The frames stay chained until their owners use them again. */
static ALWAYS_INLINE size_t send_fill(struct path_state *path, char *packet, size_t used,
                                      bool reliable, bool wide, bool *took_all)
{
    struct frame *frame = path->queue;
    uint32_t number = path->header.number;
    used = send_frame(frame, packet, used, number, reliable, wide);
    while (unlikely(path->queue_end != &frame->next)) {
        frame = frame->next;
        __builtin_prefetch(packet + used +
                           3 * (size_t)CACHE_LINE); /* a buffer's later lines are cold */
        if (unlikely(send_frame_end(frame, used) > path->mtu)) {
            path->queue = frame;
            *took_all = false;
            return used;
        }
        used = send_frame(frame, packet, used, number, reliable, wide);
    }
    path->queue_end = &path->queue;
    *took_all = true;
    return used;
}

#endif
