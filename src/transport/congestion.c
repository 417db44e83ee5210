#include "transport/congestion.h"

#include "base/compiler.h"
#include "transport/wire.h"

#define INITIAL_WINDOW 16.0f /* fills 100 Gb/s at a 5 us round trip */
#define MIN_WINDOW     (1.0f / 64)
#define PACED_BELOW    4.0f

/* Queueing that is tolerated above the base delay, or the base delay itself if that is longer. */
#define DELAY_MARGIN (25 * MICROSECOND)

/* Rounds after which the base delay is learnt afresh, in case the route has changed. */
#define BASE_DELAY_ROUNDS 50000

/* Loss below this share is taken for a faulty link, which a smaller window would not cure. */
#define CONGESTIVE_LOSS 0.06f

/* Growth in a round, in packets. A hundred senders together must add little to a queue, so it
 * starts small, and doubles once a path has stayed calm for PATIENT_ROUNDS. */
#define LEAST_GROWTH   (1.0f / 32)
#define PATIENT_ROUNDS 12
#define LONG_CALM      32

void congestion_init(struct congestion *congestion, uint32_t ceiling, bool enabled,
                     uint32_t next_number)
{
    *congestion = (struct congestion){
        .ceiling = (float)ceiling,
        .window = (float)ceiling,
        .round_end = next_number,
        .mark_rate = 1,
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

/* The share of the window to give up for delay. One slow round alone may be a preempted thread. */
static float cut_for_delay(struct congestion *congestion)
{
    if (!congestion->round_delay)
        return 0;
    float delay = (float)congestion->round_delay;
    float base = (float)congestion->base_delay;
    float target = base + MAX(base, (float)DELAY_MARGIN);
    bool was_delayed = congestion->delayed;
    congestion->delayed = delay > target;
    return was_delayed && congestion->delayed ? 0.5f * (delay - target) / delay : 0;
}

static float cut_for_marks(struct congestion *congestion)
{
    float marked = (float)congestion->marked;
    float share = marked / MAX((float)congestion->acked, MAX(marked, 1));
    congestion->mark_rate += (share - congestion->mark_rate) / 16;
    return congestion->marked ? congestion->mark_rate / 2 : 0;
}

static float cut_for_loss(struct congestion *congestion)
{
    float lost = (float)congestion->lost;
    float packets = MAX((float)congestion->acked + lost, 1);
    congestion->loss_rate += (lost / packets - congestion->loss_rate) * packets / (packets + 64);
    return congestion->lost && congestion->loss_rate > CONGESTIVE_LOSS ? 0.5f : 0;
}

static float growth(const struct congestion *congestion)
{
    int doublings = MAX(congestion->calm - PATIENT_ROUNDS, 0);
    float step = LEAST_GROWTH * (float)(1u << doublings);
    float most = congestion->lossless < LONG_CALM ? 1 : (float)congestion->acked;
    return MIN(step, MIN(most, congestion->window));
}

static void end_round(struct congestion *congestion)
{
    float for_delay = cut_for_delay(congestion);
    float for_marks = cut_for_marks(congestion);
    float for_loss = cut_for_loss(congestion);
    float cut = MAX(for_delay, MAX(for_marks, for_loss));
    float window = congestion->window;

    congestion->lossless = congestion->lost ? 0 : MIN(congestion->lossless + 1, LONG_CALM);
    congestion->calm = cut > 0 ? 0 : MIN(congestion->calm + 1, LONG_CALM);
    if (cut > 0)
        window -= window * cut;
    else if (congestion->lost)
        window -= window / 16;
    else
        window += growth(congestion);
    congestion->window = MAX(MIN_WINDOW, MIN(window, congestion->ceiling));

    congestion->acked = congestion->marked = congestion->lost = 0;
    congestion->round_delay = 0;
    if (++congestion->rounds == BASE_DELAY_ROUNDS) {
        congestion->base_delay = congestion->next_base_delay;
        congestion->next_base_delay = 0;
        congestion->rounds = 0;
    }
}

bool congestion_update(struct congestion *congestion, const struct feedback *feedback)
{
    if (!congestion->enabled)
        return true;
    congestion->acked += (uint16_t)feedback->acked;
    congestion->marked += (uint16_t)feedback->marked;
    congestion->lost += (uint16_t)feedback->lost;
    if (feedback->delay) {
        keep_least(&congestion->round_delay, feedback->delay);
        keep_least(&congestion->base_delay, feedback->delay);
        keep_least(&congestion->next_base_delay, feedback->delay);
    }
    /* A round_end that seems to lie ahead of all we sent is one left far behind by small calls. */
    if (serial_diff(feedback->ack, congestion->round_end) < 0 &&
        serial_diff(congestion->round_end, feedback->next_number) <= 0)
        return false;
    end_round(congestion);
    congestion->round_end = feedback->next_number;
    return true;
}

uint32_t congestion_allowance(const struct congestion *congestion)
{
    return (uint32_t)congestion->window + congestion_paced(congestion);
}

bool congestion_paced(const struct congestion *congestion)
{
    return congestion->window < PACED_BELOW && congestion->window < congestion->ceiling;
}

void congestion_pace(struct congestion *congestion, int64_t now, int64_t round_trip)
{
    if (congestion_paced(congestion))
        congestion->next_send_at = now + (int64_t)((float)round_trip / congestion->window);
}
