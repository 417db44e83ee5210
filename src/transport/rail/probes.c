#include "transport/rail/probes.h"

#include "base/error.h"
#include "transport/packet/recovery.h"
#include "transport/packet/send.h"

#include <errno.h>

#define LEAST_WAIT     (4 * MILLISECOND) /* for an answer, beyond another rail's */
#define MISSES_TO_FAIL 3
#define PROOF_PROBES   4 /* after which the path is replaced, and so gets another flow label */
#define ROOM_RETRY     (200 * MICROSECOND)

static int64_t answer_wait(const struct rails *rails)
{
    return MAX(LEAST_WAIT, 2 * rtt_pto(rails->path));
}

static void send_owed(struct rails *rails, struct rail *rail, enum ping more)
{
    struct path_state *path = rails->path;
    struct frame_header probe = {.type = FRAME_RAIL_PROBE,
                                 .part = (uint8_t)(rail - rails->at),
                                 .sequence = rail->epoch,
                                 .code = rail->owed |= more};
    if (send_on_rail(path, rail->link, rail->path, &probe))
        rail->owed = 0;
    else
        path_wake_by(path, path->scheduler->now + ROOM_RETRY);
}

void rails_probe(struct path_state *path)
{
    struct rails *rails = path->rails;
    if (__builtin_popcount(rails_ready(path)) < 2 || rails->round_ends != NEVER)
        return;
    rails->asking = true;
    rails->round_ack = path->peer_ack;
    for_each_rail (rail, rails) {
        rail->answered = false;
        if (rail->state == RAIL_READY)
            send_owed(rails, rail, PING_ASK);
    }
}

void rail_prove(struct rails *rails, struct rail *rail)
{
    struct path_state *path = rails->path;
    if (!path->scheduler->hooks->find(path, rail->nic, false)) {
        rail_doubt(rails, rail, -ENETDOWN, false);
    } else if (rail->probes == PROOF_PROBES) {
        int64_t since = rails->ready ? rail->due - answer_wait(rails) : rails->lost_at;
        rail_close(rails, rail, rails_silent_error(path, since), true);
    } else {
        rail->due = path->scheduler->now + (answer_wait(rails) << rail->probes++);
        send_owed(rails, rail, PING_ASK);
    }
}

static void on_answer(struct rails *rails, struct rail *rail)
{
    struct path_state *path = rails->path;
    rail->answered = true;
    rail->misses = 0;
    if (!rails->asking)
        return;
    rails->asking = false;
    rails->round_ends = path->scheduler->now + answer_wait(rails);
    path_wake_by(path, rails->round_ends);
    recovery_refund(path->scheduler, MIN(path->unanswered_probes, MISSES_TO_FAIL));
}

void rail_on_probe(struct rails *rails, struct rail *rail, const struct frame_header *frame)
{
    if (rail->state < RAIL_UNPROVEN)
        return;
    if (frame->code & PING_ASK)
        send_owed(rails, rail, PING_ANSWER);
    if (!(frame->code & PING_ANSWER))
        return;
    if (rail->state == RAIL_READY) {
        on_answer(rails, rail);
    } else if (rails->is_client && rail->probes) {
        rail_set_ready(rails, rail);
    }
}

static void end_round(struct rails *rails)
{
    bool any_silent = false;
    /* Congestion may take every probe on the one rail that carries the packets. */
    if (rails->ready && rails->path->peer_ack != rails->round_ack)
        on_answer(rails, &rails->at[__builtin_ctz(rails->ready)]);
    rails->round_ends = NEVER;
    for_each_rail (rail, rails) {
        if (rail->state != RAIL_READY || rail->answered)
            continue;
        if (++rail->misses < MISSES_TO_FAIL)
            any_silent = true;
        else
            rail_doubt(rails, rail,
                       fail(-EHOSTUNREACH, "%s answers only on other rails", rails->path->name),
                       true);
    }
    if (any_silent)
        rails_probe(rails->path);
}

int64_t rail_probes_check(struct rails *rails)
{
    if (rails->path->scheduler->now >= rails->round_ends)
        end_round(rails);
    for_each_rail (rail, rails)
        if (rail->owed)
            send_owed(rails, rail, 0);
    return rails->round_ends;
}
