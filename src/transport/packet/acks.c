#include "transport/packet/acks.h"

#include "transport/packet/rtt.h"
#include "transport/packet/send.h"

/* Returns how far the number is ahead of all before it. */
static int32_t note_number(struct path_state *path, uint32_t number)
{
    struct packet_header *ours = &path->header;
    int32_t ahead = serial_diff(number, ours->ack);
    if (ahead > 0) {
        uint64_t missing = ahead > SACK_BITS ? UINT64_MAX
                                             : (uint64_t)ours->sack_bitmap << ahead |
                                                   (((uint64_t)1 << (ahead - 1)) - 1);
        ours->sack_bitmap = (uint32_t)missing;
        ours->ack = number;
        path->received_at = path->scheduler->now;
        path->received_promptly = scheduler_is_prompt(path->scheduler);
    } else if (ahead < 0 && ahead >= -SACK_BITS) {
        ours->sack_bitmap &= ~(1u << (-ahead - 1));
    }
    return ahead;
}

bool acks_take(struct path_state *path, const struct packet_header *header, bool marked)
{
    uint8_t flags = header->flags;
    if (marked) {
        path->header.ce_count++;
        path_count(path, VERVE_ECN_MARKS, 1);
    }
    int32_t ahead = note_number(path, header->number);
    if (marked || path->header.sack_bitmap) /* only a whole header can tell of these */
        path->send_credit = 0;

    /* The sender needs to hear of three packets after a gap to be sure of it. A small call's reply
     * will tell it soon enough. */
    bool after_gap = path->header.sack_bitmap & 7;
    bool at_once = flags & PACKET_ACK_NOW || (after_gap && flags & PACKET_ACK_SOON);
    if (!at_once && !after_gap && !(flags & PACKET_ACK_SOON) && !path->unacknowledged)
        return false;
    if (!path->unacknowledged && ahead <= 0) /* the fast path has not kept the time of `ack` */
        path->received_at = 0;
    path->send_credit = 0;
    path->unacknowledged += path->unacknowledged < UINT8_MAX;
    if (path->unacknowledged >= ACK_EVERY && send_has_room(path)) {
        path->received_promptly = false; /* it leaves only when the batch is done */
        send_ack(path);
        path_schedule(path);
    } else if (at_once || path->unacknowledged >= ACK_EVERY) {
        acks_hasten(path);
    } else {
        path_wake_by(path, path->received_at + ACK_DELAY);
    }
    return ahead > 1;
}

void acks_renew_calm(struct path_state *path)
{
    path->is_calm = list_empty(&path->sent) && !path->cwnd_limited && !path->unanswered_probes &&
                    !path->unacknowledged && !path->header.sack_bitmap;
}

int64_t acks_check(struct path_state *path)
{
    int64_t now = path->scheduler->now;
    int64_t ack_at = path->unacknowledged ? path->received_at + ACK_DELAY : NEVER;
    int64_t echo_at = path->timestamp_at ? path->timestamp_at + ACK_DELAY : NEVER;
    path->ack_due |= now >= ack_at;
    if (now < MIN(ack_at, echo_at))
        return MIN(ack_at, echo_at);
    path_schedule(path);
    return NEVER;
}
