#include "transport/packet/congestion.h"

#include "base/compiler.h"
#include "transport/packet/wire.h"

#include <math.h>

#define INITIAL_WINDOW 16.0f /* fills 100 Gb/s at a 5 us round trip */
#define MIN_WINDOW     (1.0f / 64)
#define PACED_BELOW    4.0f

/* The round trip that is tolerated, or twice the base delay if that is longer. It is the same for
 * all short paths, so that a sender that took a queue for its base cannot starve the others. */
#define TARGET_DELAY 64000.0f /* ns */

/* ns of queueing that no full buffer has. */
#define NO_QUEUE 2000.0f

/* Rounds after which the base delay is learnt afresh, in case the route has changed. */
#define BASE_DELAY_ROUNDS 50000

/* The share of the window given up after a round with any mark. Scaling it by the share of marked
 * packets, as DCTCP does, lets one sender's long bursts push the others aside. */
#define MARKED_CUT 0.2f

/* Loss below this share, or with no queue, is taken for a faulty link, which a smaller window would
 * not cure. */
#define CONGESTIVE_LOSS 0.06f

/* Growth in a round, in packets: little, since a hundred senders add it to one queue. Above a
 * window of one it goes with the square root, and it doubles after SLOW_GROWTH_ROUNDS without a
 * queue.
 */
#define GROWTH             (1.0f / 16)
#define SLOW_GROWTH_ROUNDS 12
#define LONG_CALM          32

void congestion_init(struct congestion *congestion, uint32_t ceiling, bool enabled,
                     uint32_t next_number)
{
    *congestion = (struct congestion){
        .ceiling = (float)ceiling,
        .window = (float)ceiling,
        .round_end = next_number,
        .calm = LONG_CALM,
        .lossless = LONG_CALM,
        .enabled = enabled,
    };
    congestion_restart(congestion);
}

void congestion_restart(struct congestion *congestion)
{
    if (congestion->enabled)
        congestion->window = MIN(congestion->window, INITIAL_WINDOW);
}

static void keep_least(uint32_t *least, uint32_t delay)
{
    if (!*least || delay < *least)
        *least = delay;
}

void congestion_note_base(struct congestion *congestion, uint32_t delay)
{
    keep_least(&congestion->base_delay, delay);
    keep_least(&congestion->next_base_delay, delay);
}

/* The share of the window to give up for delay. One slow round alone may be a preempted thread. */
static float cut_for_delay(struct congestion *congestion)
{
    congestion->queued = false;
    if (!congestion->round_delay)
        return 0;
    float delay = (float)congestion->round_delay;
    float base = (float)congestion->base_delay;
    float target = MAX(2 * base, TARGET_DELAY);
    congestion->queued = delay > base + MAX(base / 2, NO_QUEUE);
    congestion->no_queue = !congestion->queued && base < TARGET_DELAY / 4;
    bool was_delayed = congestion->delayed;
    congestion->delayed = delay > target;
    return was_delayed && congestion->delayed ? 0.5f * (delay - target) / delay : 0;
}

static float cut_for_loss(struct congestion *congestion)
{
    float lost = (float)congestion->lost;
    float packets = MAX((float)congestion->acked + lost, 1);
    congestion->loss_rate += (lost / packets - congestion->loss_rate) * packets / (packets + 64);
    return congestion->lost && congestion->loss_rate > CONGESTIVE_LOSS && !congestion->no_queue
               ? 0.5f
               : 0;
}

static float growth(const struct congestion *congestion)
{
    int doublings = MAX(congestion->calm - SLOW_GROWTH_ROUNDS, 0);
    float step = GROWTH * sqrtf(MAX(congestion->window, 1)) * (float)(1u << doublings);
    float most = congestion->lossless < LONG_CALM ? 1 : (float)congestion->acked;
    return MIN(step, most);
}

static void end_round(struct congestion *congestion)
{
    float for_delay = cut_for_delay(congestion);
    float for_marks = congestion->marked ? MARKED_CUT : 0;
    float for_loss = cut_for_loss(congestion);
    float cut = MAX(for_delay, MAX(for_marks, for_loss));
    float window = congestion->window;

    congestion->lossless = congestion->lost ? 0 : MIN(congestion->lossless + 1, LONG_CALM);
    congestion->calm = cut > 0 || congestion->queued ? 0 : MIN(congestion->calm + 1, LONG_CALM);
    /* A delay can stay just above its target for ever, so small windows must still grow then. */
    if (cut > 0)
        window += (cut > for_delay ? 0 : GROWTH) - window * cut;
    else if (congestion->lost && !congestion->no_queue)
        window -= window / 16;
    else
        window += growth(congestion);
    congestion->window = MAX(MIN_WINDOW, MIN(window, congestion->ceiling));

    congestion->acked = congestion->lost = 0;
    congestion->marked = false;
    congestion->round_delay = 0;
    if (++congestion->rounds == BASE_DELAY_ROUNDS) {
        congestion->base_delay = congestion->next_base_delay;
        congestion->next_base_delay = 0;
        congestion->rounds = 0;
    }
}

bool congestion_update(struct congestion *congestion, const struct feedback *feedback)
{
    if (feedback->delay) {
        keep_least(&congestion->round_delay, feedback->delay);
        congestion_note_base(congestion, feedback->delay);
    }
    if (!congestion->enabled)
        return true;
    congestion->acked += (uint16_t)feedback->acked;
    congestion->marked |= feedback->marked;
    congestion->lost += (uint16_t)feedback->lost;
    /* A round_end that seems to lie ahead of all we sent is one left far behind by small calls. */
    if (serial_diff(feedback->ack, congestion->round_end) < 0 &&
        serial_diff(congestion->round_end, feedback->next_number) <= 0)
        return false;
    end_round(congestion);
    congestion->round_end = feedback->next_number;
    return true;
}

uint32_t congestion_window(const struct congestion *congestion)
{
    return (uint32_t)congestion->window + congestion_paced(congestion);
}

bool congestion_paced(const struct congestion *congestion)
{
    return congestion->window < PACED_BELOW && congestion->window < congestion->ceiling;
}

/* The jitter keeps senders that share a queue from locking into its rhythm. */
void congestion_pace(struct congestion *congestion, int64_t now, int64_t round_trip)
{
    if (!congestion_paced(congestion))
        return;
    float jitter = (float)((uint64_t)now * 0x9e3779b97f4a7c15 >> 56) / 256;
    congestion->paced_at = now;
    congestion->pace_span = (float)round_trip * (0.5f + jitter);
}

int64_t congestion_next_send(const struct congestion *congestion)
{
    return congestion->paced_at + (int64_t)(congestion->pace_span / congestion->window);
}
