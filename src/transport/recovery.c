#include "transport/recovery.h"

#include "base/error.h"
#include "transport/deadlines.h"
#include "transport/fragments.h"

#include <errno.h>

#define REORDER_TOLERANCE 3  /* packets */
#define HOPELESS_LOSSES   48 /* of one frame, while later packets arrive */
#define INITIAL_TIMEOUT   MILLISECOND
#define LOSS_MEMORY       (10 * SECOND)
#define SAMPLE_PERIOD     (100 * MILLISECOND) /* of the round trip, on a busy reliable link */
#define TIMEOUT_MARGIN    (100 * MICROSECOND) /* the least, above the round trip */

uint32_t recovery_allowance(const struct session *session)
{
    return congestion_allowance(&session->congestion);
}

/* It stays within ACK_BITS, so that one clean acknowledgement can vouch for all that is in flight,
 * and below the allowance, so that the packet that fills the window can ask for one. */
void recovery_update_free_run(struct session *session)
{
    uint32_t allowance = congestion_paced(&session->congestion) ? 1 : recovery_allowance(session);
    session->free_run = session->reliable ? 1 : MIN(allowance - 1, ACK_BITS - REORDER_TOLERANCE);
}

void recovery_start(struct session *session, const struct session_terms *terms)
{
    session->header = (struct packet_header){
        .route = terms->peer_route,
        .number = FIRST_NUMBER,
        .ack = FIRST_NUMBER - 1,
        .ack_bits = UINT32_MAX,
    };
    session->peer_ack = session->probe_number = FIRST_NUMBER - 1;
    session->window = terms->window;
    session->routine_flags = NO_ROUTINE;
    session->peer_marks = session->unacknowledged = session->probes = session->probe_owed = 0;
    session->careful = session->urgent = session->ack_owed = session->held_back = false;
    session->probe_unanswered = session->streams_turn = session->all_acked = false;
    session->rtt = session->rtt_spread = session->rtt_sample = session->stalled_since = 0;

    /* The last eighth of the window is kept for small messages. */
    congestion_init(&session->congestion, terms->window - MAX(terms->window / 8, 1),
                    terms->congestion_control, FIRST_NUMBER);
    recovery_update_free_run(session);
    recovery_set_timer_span(session);
}

/* A sample counts for no more than a few round trips, so that one long pause is soon forgotten. */
static void absorb_rtt_sample(struct session *session)
{
    int64_t sample = session->rtt_sample;
    session->rtt_sample = 0;
    if (sample <= 0)
        return;
    session->rtt_latest = sample;
    sample = MIN(sample, 4 * session->rtt + INITIAL_TIMEOUT);
    if (session->rtt) {
        session->rtt_spread += (llabs(sample - session->rtt) - session->rtt_spread) / 4;
        session->rtt += (sample - session->rtt) / 8;
    } else {
        session->rtt = sample;
        session->rtt_spread = sample / 2;
    }
    counter_set(&session->counters, VERVE_RTT_NS, (uint64_t)session->rtt);
}

int64_t recovery_timeout(const struct session *session)
{
    if (!session->rtt)
        return INITIAL_TIMEOUT;
    return session->rtt + MAX(4 * session->rtt_spread, TIMEOUT_MARGIN);
}

/* A peer that has nothing to send acknowledges only after ACK_DELAY. A request usually draws its
 * reply much sooner, but only on a path that loses packets is that worth a probe for every slow
 * handler. */
static int64_t patience(const struct session *session, bool ack_requested)
{
    bool is_lossy = session->lost_at && session->engine->now - session->lost_at < LOSS_MEMORY;
    return recovery_timeout(session) +
           (ack_requested || (session->client && is_lossy) ? 0 : ACK_DELAY);
}

void recovery_set_timer_span(struct session *session)
{
    int64_t span = session->reliable ? SAMPLE_PERIOD : patience(session, false);
    session->timer_span = MIN(span, session->shortest_timeout);
}

/* Most items leave the list when their slot is used again, so a routine acknowledgement does not
 * look at it. This takes out the rest. */
static void catch_up(struct session *session)
{
    while (session->all_acked && session->last_sent != &session->items) {
        struct item *item = item_of(session->items.next);
        if (serial_diff(item->number, session->peer_ack) > 0)
            break;
        item_unlink(session, item);
        item_delivered(session->engine, session, item);
    }
    session->all_acked = false;
}

static int64_t probe_if_due(struct session *session)
{
    struct engine *engine = session->engine;
    if (session->stalled_ack != session->peer_ack) {
        session->stalled_since = 0;
        session->probes = 0;
    }
    if (!session_in_flight(session) && session->last_sent == &session->items)
        return NEVER;

    int64_t longest = engine->peer_timeout / 8;
    int64_t wait = patience(session, session->careful && !session->since_ack_now);
    wait = MIN(MIN(wait, longest) << MIN(session->probes, 16), longest);
    if (engine->now < session->last_sent_at + wait)
        return session->last_sent_at + wait;

    if (!session->stalled_since) {
        session->stalled_since = engine->now;
        session->stalled_ack = session->peer_ack;
    }
    session->probes += session->probes < UINT8_MAX;
    session_probe(session);
    engine->hooks->stalled(session);
    return engine->now + wait;
}

int64_t recovery_check(struct session *session)
{
    int64_t now = session->engine->now;
    catch_up(session);
    absorb_rtt_sample(session);
    session->routine_flags = NO_ROUTINE;
    int64_t next = probe_if_due(session);

    if (session->unacknowledged && now >= session->received_at + ACK_DELAY) {
        session->ack_owed = true;
        session_mark_urgent(session);
    } else if (session->unacknowledged) {
        next = MIN(next, session->received_at + ACK_DELAY);
    }

    if (session->held_back && now >= congestion_next_send(&session->congestion)) {
        session->held_back = false;
        session_mark_urgent(session);
    } else if (session->held_back) {
        next = MIN(next, congestion_next_send(&session->congestion));
    }
    return next;
}

void recovery_sample_reliable(struct session *session)
{
    const struct counters *counters = &session->counters;
    uint32_t calls =
        (uint32_t)(counter_get(counters, VERVE_CALLS) + counter_get(counters, VERVE_REQUESTS));
    if (calls == session->calls_at_sample || session->probe_unanswered ||
        session->engine->now < session->last_sent_at + SAMPLE_PERIOD)
        return;
    session->calls_at_sample = calls;
    session_probe(session);
}

/* If we have something in flight too, a probe of our own lets the peer show whether it was lost. */
void recovery_on_probe(struct session *session, const struct frame *frame)
{
    if (frame->code & PROBE_ANSWER) {
        if (session->probe_unanswered) {
            session->rtt_sample = session->engine->now - session->last_sent_at;
            absorb_rtt_sample(session);
        }
        session->probe_unanswered = false;
    }
    if (frame->code & PROBE_ASK && (session->reliable || session->last_sent != &session->items)) {
        session->probe_owed |= PROBE_ANSWER;
        session_mark_urgent(session);
    }
}

NOINLINE void item_delivered_slowly(struct session *session, struct item *item)
{
    if (item->kind == ITEM_FRAGMENT)
        fragment_delivered(session, item);
    else if (item->kind == ITEM_NOTICE)
        notice_free(session, item);
    else
        request_check_delivered(container_of(item, struct verve_request, item));
}

/* Heavy congestion can lose one frame many times too, but not without a break for this long. */
static void note_hopeless_loss(struct session *session, const struct item *item)
{
    const struct engine *engine = session->engine;
    if (engine->now - session->hopeless_at > engine->peer_timeout / 4)
        session->hopeless_since = engine->now;
    session->hopeless_at = engine->now;
    if (engine->now - session->hopeless_since >= engine->peer_timeout / 2)
        session_break(session,
                      fail(-EHOSTUNREACH,
                           "small packets reach %s, but one of %zu bytes is lost every time: check "
                           "the MTU of both hosts and every switch, or lower the mtu setting",
                           session->name, session->header_size + frame_span(&item->frame)));
}

static void send_again(struct session *session, struct item *item)
{
    session_count(session, VERVE_RETRANSMITS, 1);
    session->lost_at = session->engine->now;
    if (item->losses < HOPELESS_LOSSES)
        item->losses++;
    else
        note_hopeless_loss(session, item);
    if (item->kind == ITEM_FRAGMENT) {
        fragment_lost(item);
        return;
    }
    if (item->kind == ITEM_CALL)
        deadline_refresh(session, container_of(item, struct call_state, item));
    list_append(&session->items, &item->link);
}

static bool is_acked(const struct packet_header *header, uint32_t number)
{
    uint32_t behind = header->ack - number;
    return !behind || (behind <= ACK_BITS && (header->ack_bits >> (behind - 1) & 1));
}

static bool is_lost(const struct session *session, uint32_t ack, uint32_t number)
{
    uint32_t to_probe = session->probe_number - number;
    return ack - number >= REORDER_TOLERANCE || to_probe <= ack - number;
}

/* Sorts out the items up to header->ack. Returns when that very packet was sent, or 0: an earlier
 * one may have waited a whole timeout for this acknowledgement. */
static int64_t judge_items(struct session *session, const struct packet_header *header,
                           struct feedback *feedback)
{
    int64_t sent_at = header->ack + 1 == session->header.number ? session->last_sent_at : 0;
    uint32_t counted = header->ack + 1;

    for (struct list *kept = &session->items; kept != session->last_sent;) {
        struct item *item = item_of(kept->next);
        if (serial_diff(item->number, header->ack) > 0)
            break;
        bool acked = is_acked(header, item->number);
        if (!acked && !is_lost(session, header->ack, item->number)) {
            kept = &item->link;
            continue;
        }
        *(acked ? &feedback->acked : &feedback->lost) += item->number != counted;
        counted = item->number;
        item_withdraw(session, item);
        if (item->number == header->ack)
            sent_at = item->sent_at;
        if (acked)
            item_delivered(session->engine, session, item);
        else
            send_again(session, item);
    }
    return sent_at;
}

void recovery_on_ack(struct session *session, const struct packet_header *header)
{
    catch_up(session);
    /* An older one, overtaken on its way, would only repeat or contradict what we know. */
    if (header->ack - session->peer_ack > session_in_flight(session))
        return;
    bool is_news = header->ack != session->peer_ack;
    session->peer_ack = header->ack;

    struct feedback feedback = {.ack = header->ack, .next_number = session->header.number};
    int64_t sent_at = judge_items(session, header, &feedback);
    if ((int8_t)(header->marks - session->peer_marks) > 0) {
        feedback.marked = true;
        session->peer_marks = header->marks;
    }
    if (is_news && sent_at && header->held != HELD_UNKNOWN) {
        int64_t sample = session->engine->now - sent_at - ((int64_t)header->held << HELD_SHIFT);
        session->rtt_sample = sample;
        session->routine_flags = PACKET_NUMBERED;
        if (sample > 0 && header->flags & PACKET_TIMED && engine_is_prompt(session->engine))
            feedback.delay = (uint32_t)MIN(sample, SECOND);
    }
    if (!session->careful && !feedback.lost && !feedback.marked)
        return;

    absorb_rtt_sample(session);
    bool round_ended = congestion_update(&session->congestion, &feedback);
    recovery_update_free_run(session);
    session->careful =
        !round_ended || session_in_flight(session) || session->last_sent != &session->items;
    session->urgent = true;
}
