#include "transport/packet/rtt.h"

#include <string.h>

#define INITIAL_PTO MILLISECOND

/* A sample counts for no more than a few round trips, so that one long pause is soon forgotten. */
void rtt_add_sample(struct path_state *path, int64_t sample)
{
    if (sample <= 0)
        return;
    path->rtt_latest = sample;
    sample = MIN(sample, 4 * path->rtt + INITIAL_PTO);
    if (path->rtt) {
        path->rttvar += (llabs(sample - path->rtt) - path->rttvar) / 4;
        path->rtt += (sample - path->rtt) / 8;
    } else {
        path->rtt = sample;
        path->rttvar = sample / 2;
    }
    counter_set(&path->counters, VERVE_RTT_NS, (uint64_t)path->rtt);
}

int64_t rtt_pto(const struct path_state *path)
{
    return path->rtt ? path->rtt + MAX(4 * path->rttvar, PTO_MARGIN) : INITIAL_PTO;
}

void rtt_request_timestamp(struct path_state *path)
{
    path->timestamp_wanted = true;
    path->send_credit = 0;
}

size_t rtt_write_frame(struct path_state *path, void *at, size_t room)
{
    int64_t now = path->scheduler->now;
    struct frame_header frame = {
        .type = FRAME_TIMESTAMP, .sequence = (uint32_t)now, .value = (uint32_t)path->rtt};
    bool wanted = path->timestamp_wanted || path->timestamp_at;
    path->timestamp_wanted = false;
    if (!wanted || room < sizeof(frame))
        return 0;
    if (path->timestamp_at)
        frame = (struct frame_header){
            .type = FRAME_TIMESTAMP_ECHO,
            .sequence = path->timestamp + (uint32_t)(now - path->timestamp_at),
        };
    path->timestamp_at = 0;
    memcpy(at, &frame, sizeof(frame));
    return sizeof(frame);
}

/* A small call shows the base delay before a large one can have built a queue. */
static void add_small_sample(struct path_state *path, int64_t sample)
{
    rtt_add_sample(path, sample);
    if (sample > 0)
        congestion_note_base(&path->congestion, (uint32_t)sample);
}

void rtt_on_frame(struct path_state *path, const struct frame_header *frame)
{
    int64_t now = path->scheduler->now;
    if (frame->type == FRAME_TIMESTAMP_ECHO) {
        if (!path->rtt) /* so that the server hears of it */
            rtt_request_timestamp(path);
        add_small_sample(path, serial_diff((uint32_t)now, frame->sequence));
        if (path->rails) /* small calls set no timer, and a rail may wait for a sign of use */
            path_wake_by(path, now);
        return;
    }
    add_small_sample(path, frame->value);
    path->timestamp = frame->sequence;
    path->timestamp_at = now;
    path->send_credit = 0;
    path_wake_by(path, now + ACK_DELAY);
}
