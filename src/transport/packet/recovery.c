#include "transport/packet/recovery.h"

#include "base/error.h"

#include <errno.h>

#define REORDER_TOLERANCE 3  /* packets */
#define BLACK_HOLE_LOSSES 64 /* of long frames in a row, while short ones arrive */
#define RELIABLE_LOSS     8  /* what one counts for where each costs a queue pair */
#define LOSS_MEMORY       (10 * SECOND)

/* An endpoint may have this many probes unanswered, and one more after each interval. */
#define PROBE_BURST    64
#define PROBE_INTERVAL (200 * MICROSECOND)
#define URGENT_PROBES  3

void recovery_note_loss(struct path_state *path)
{
    path->lost_at = path->scheduler->lost_at = path->scheduler->now;
}

bool recovery_is_lossy(const struct scheduler *scheduler, int64_t lost_at)
{
    return lost_at && scheduler->now - lost_at < LOSS_MEMORY;
}

int64_t recovery_wait(const struct path_state *path, bool is_prompt, unsigned backoff)
{
    int64_t longest = path->scheduler->peer_timeout / 8;
    int64_t wait = rtt_pto(path) + (is_prompt ? 0 : ACK_DELAY);
    return MIN(MIN(wait, longest) << MIN(backoff, 16), longest);
}

static bool awaits_ack(const struct path_state *path)
{
    return !list_empty(&path->sent) || path->blocked;
}

static void restart_probing(struct path_state *path)
{
    path->backoff = 0;
    path->ack_overdue = false;
    path->suspected_at = 0;
}

static void forget_stall_if_over(struct path_state *path)
{
    if (path->stalled_ack == path->peer_ack)
        return;
    path->stalled_ack = path->peer_ack;
    path->stalled_since = 0;
    /* An answer to an earlier probe shows that the wait is too short. Starting it again would keep
     * the window full of probes, and no round trip would ever be timed. */
    uint8_t backoff = path->unanswered_probes > 1 ? path->backoff : 0;
    restart_probing(path);
    path->backoff = backoff;
}

void recovery_note_full(struct path_state *path)
{
    if (path->blocked || path->local)
        return;
    path->blocked = true;
    path->last_sent_at = path->scheduler->now;
    path_wake_by(path, path->last_sent_at + recovery_wait(path, false, 0));
}

/* A path that was sound until now goes first, or a stalled peer's sessions would hold it up. */
void recovery_want_probe(struct path_state *path)
{
    struct list *probing = &path->scheduler->probing;
    if (!list_linked(&path->probing))
        list_append(path->unanswered_probes < URGENT_PROBES ? probing->next : probing,
                    &path->probing);
    scheduler_defer(path->scheduler);
}

int64_t recovery_check(struct path_state *path)
{
    int64_t now = path->scheduler->now;
    forget_stall_if_over(path);
    if (!awaits_ack(path) || path->ack_overdue)
        return NEVER;
    bool is_prompt = path_awaits_ack_now(path) || recovery_is_lossy(path->scheduler, path->lost_at);
    int64_t due = path->last_sent_at + recovery_wait(path, is_prompt, path->backoff);
    if (now < due)
        return due;
    path->ack_overdue = true;
    recovery_want_probe(path);
    return NEVER;
}

bool recovery_take_overdue(struct path_state *path)
{
    forget_stall_if_over(path);
    bool overdue = path->ack_overdue && awaits_ack(path);
    path->ack_overdue = false;
    path->backoff += overdue && path->backoff < UINT8_MAX;
    if (awaits_ack(path))
        path_wake_by(path, (overdue ? path->scheduler->now : path->last_sent_at) + rtt_pto(path));
    return overdue;
}

void recovery_ping(struct path_state *path)
{
    path->ping_due |= PING_ASK;
    path->unanswered_probes |= path->local;
    path_schedule(path);
}

void recovery_probe(struct path_state *path, bool ping)
{
    struct scheduler *scheduler = path->scheduler;
    scheduler->next_probe_at =
        MAX(scheduler->next_probe_at, scheduler->now - PROBE_BURST * PROBE_INTERVAL) +
        PROBE_INTERVAL;
    if (!path->stalled_since)
        path->stalled_since = scheduler->now;
    path->unanswered_probes += path->unanswered_probes < UINT8_MAX;
    path->probe_number = path->header.number;
    path->is_calm = false;
    if (ping)
        path->ping_due |= PING_ASK;
    else
        path->probe_next = true;
    path_schedule(path);
}

void recovery_refund(struct scheduler *scheduler, unsigned probes)
{
    scheduler->next_probe_at -= probes * PROBE_INTERVAL;
    if (!list_empty(&scheduler->probing))
        scheduler_defer(scheduler);
}

/* If we have tracked frames out too, a numbered answer lets the peer show whether they were lost.
 */
void recovery_on_ping(struct path_state *path, const struct frame_header *frame)
{
    if (frame->code & PING_ANSWER && path->local)
        path->unanswered_probes = 0;
    if (frame->code & PING_ASK && (path->local || !list_empty(&path->sent))) {
        path->ping_due |= PING_ANSWER;
        path_schedule(path);
    }
}

/* Heavy congestion can lose many frames in a row too, but not for this long. The count goes on
 * after the wait, so that a burst long ago and one loss now are no verdict. */
static void suspect_black_hole(struct path_state *path, const struct frame *frame)
{
    const struct scheduler *scheduler = path->scheduler;
    path->lost_len = frame->header.len;
    if (!path->losses)
        path->losing_since = scheduler->now;
    if (path->losses < BLACK_HOLE_LOSSES / 2 ||
        scheduler->now - path->losing_since >= scheduler->peer_timeout / 2)
        path->losses += path->reliable ? RELIABLE_LOSS : 1;
    if (path->losses >= BLACK_HOLE_LOSSES)
        path_fail(path,
                  fail(-EHOSTUNREACH,
                       "small packets reach %s, but one of %zu bytes is lost every time: check "
                       "the MTU of both hosts and every switch, or lower the mtu setting",
                       path->name, sizeof(struct packet_header) + frame_span(frame->header.len)));
}

static void on_frame_acked(struct path_state *path, struct frame *frame)
{
    if (frame->header.len >= path->lost_len)
        path->losses = 0;
    frame->ops->acked(path, frame);
}

static void on_frame_lost(struct path_state *path, struct frame *frame, bool others_arrive)
{
    path_count(path, VERVE_RETRANSMITS, 1);
    if (others_arrive && frame->header.len > SHORT_PAYLOAD)
        suspect_black_hole(path, frame);
    frame->ops->lost(path, frame);
}

static void leave_sent(struct frame *frame)
{
    list_unlink(&frame->link);
    frame->state = FRAME_IDLE;
    frame->sent_before = true;
}

void recovery_on_move(struct path_state *path)
{
    while (!list_empty(&path->sent)) {
        struct frame *frame = frame_of(path->sent.next);
        leave_sent(frame);
        on_frame_lost(path, frame, path->peer_ack != path->moved_ack);
    }
    path->moved_ack = path->peer_ack;
    congestion_restart(&path->congestion);
    restart_probing(path);
    path->timed_at = 0;
    if (path_in_flight(path) || path->unanswered_probes)
        path->ping_due |= PING_ASK;
    path->unanswered_probes = 0;
    path->last_sent_at = path->scheduler->now;
    path_schedule(path);
}

/* A reliable link loses packets only with its path, whose frames recovery_on_move has taken back.
 * A sealed packet may also be dropped for its tag. */
static bool has_arrived(const struct path_state *path, const struct packet_header *header,
                        uint32_t number)
{
    return header->ack - number <= SACK_BITS ? !recovery_is_missing(header, number)
                                             : path->reliable && !path->keys;
}

static bool is_surely_lost(const struct path_state *path, uint32_t ack, uint32_t number)
{
    uint32_t to_probe = path->probe_number - number;
    return ack - number >= REORDER_TOLERANCE || to_probe <= ack - number;
}

/* Sorts out the tracked frames up to header->ack, and returns how many packets of them were lost.
 * Sets *sent_at if one went in that very packet: an earlier one may have waited a whole timeout. */
static uint32_t judge_frames(struct path_state *path, const struct packet_header *header,
                             int64_t *sent_at)
{
    uint32_t lost = 0;
    uint32_t counted = header->ack + 1;
    for (struct list *kept = &path->sent; kept->next != &path->sent;) {
        struct frame *frame = frame_of(kept->next);
        if (serial_diff(frame->number, header->ack) > 0)
            break;
        bool acked = has_arrived(path, header, frame->number);
        if (!acked && !is_surely_lost(path, header->ack, frame->number)) {
            kept = &frame->link;
            continue;
        }
        lost += !acked && frame->number != counted;
        counted = frame->number;
        if (frame->number == header->ack)
            *sent_at = frame->sent_at;
        leave_sent(frame);
        if (acked)
            on_frame_acked(path, frame);
        else
            on_frame_lost(path, frame, true);
    }
    return lost;
}

/* Counts, once each, the packets that the bitmap shows to be lost, whatever they held. */
static uint32_t judge_packets(struct path_state *path, const struct packet_header *header,
                              uint32_t advance)
{
    uint32_t open = MIN(advance, SACK_BITS + 1) + path->unjudged;
    bool is_final = header->ack == path->probe_number;
    uint64_t missing = header->sack_bitmap & (((uint64_t)1 << open) - 1) >> 1;
    path->unjudged = is_final ? 0 : (uint8_t)MIN(open, REORDER_TOLERANCE);
    return missing
               ? (uint32_t)__builtin_popcountll(missing >> (is_final ? 0 : REORDER_TOLERANCE - 1))
               : 0;
}

/* Returns the delay in the network alone, in ns; 0: unknown. */
static uint32_t sample_delay(struct path_state *path, const struct packet_header *header,
                             int64_t sent_at)
{
    if (path->timed_at && serial_diff(header->ack, path->timed_number) >= 0) {
        sent_at = header->ack == path->timed_number ? path->timed_at : sent_at;
        path->timed_at = 0;
    }
    if (!sent_at || !header->ack_delay)
        return 0;
    int64_t sample =
        path->scheduler->now - sent_at - ((int64_t)(header->ack_delay - 1) << ACK_DELAY_SHIFT);
    rtt_add_sample(path, sample);
    bool is_timed = header->flags & PACKET_TIMED && scheduler_is_prompt(path->scheduler);
    return sample > 0 && is_timed ? (uint32_t)MIN(sample, SECOND) : 0;
}

bool recovery_on_ack(struct path_state *path, const struct packet_header *header)
{
    /* An older one, overtaken on its way, would only repeat or contradict what we know. */
    uint32_t advance = header->ack - path->peer_ack;
    if (advance > path_in_flight(path))
        return false;
    path->peer_ack = header->ack;
    if (path->unanswered_probes && serial_diff(header->ack, path->probe_number) >= 0) {
        path->unanswered_probes = 0;
        recovery_refund(path->scheduler, 1);
    }

    struct feedback feedback = {.ack = header->ack, .next_number = path->header.number};
    int64_t sent_at = 0;
    uint32_t lost_tracked = judge_frames(path, header, &sent_at);
    uint32_t lost_any = judge_packets(path, header, advance);
    feedback.lost = MAX(lost_tracked, lost_any);
    feedback.acked = advance - MIN(advance, feedback.lost);
    feedback.delay = advance ? sample_delay(path, header, sent_at) : 0;
    if ((int8_t)(header->ce_count - path->peer_ce_count) > 0) {
        feedback.marked = true;
        path->peer_ce_count = header->ce_count;
    }
    if (feedback.lost)
        recovery_note_loss(path);
    if (advance && path->backoff && awaits_ack(path)) /* its timer is set for a longer wait */
        path_wake_by(path, path->last_sent_at + rtt_pto(path));
    if (!path->cwnd_limited && !feedback.lost && !feedback.marked)
        return false;

    bool round_ended = congestion_update(&path->congestion, &feedback);
    path->cwnd_limited = !round_ended || awaits_ack(path);
    path_schedule(path);
    return feedback.lost;
}
