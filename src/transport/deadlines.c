#include "transport/deadlines.h"

#include "transport/recovery.h"
#include "transport/timers.h"

#include <errno.h>

/* ns between scans for each waiting call, so that a long queue is not scanned for every expiry. */
#define SCAN_PAUSE 200

static struct call_state *state_of(struct list *node)
{
    return container_of(node, struct call_state, item.link);
}

static int64_t start_clock(struct session *session, struct call_state *state, int64_t from)
{
    if (!state->deadline) {
        state->deadline = time_after(from, call_timeout(session, call_of(state)));
        session->next_scan_at = MIN(session->next_scan_at, state->deadline);
    }
    return state->deadline;
}

void deadlines_note_timeout(struct session *session, int64_t timeout)
{
    if (timeout < 0 || timeout >= session->shortest_timeout)
        return;
    session->shortest_timeout = timeout;
    session->next_scan_at = MIN(session->next_scan_at, time_after(session->engine->now, timeout));
    recovery_set_timer_span(session);
}

void deadlines_start_soon(struct session *session)
{
    timer_no_later_than(session, 0);
}

void deadlines_start_unsent(struct session *session)
{
    for (struct list *node = session->last_sent->next; node != &session->items; node = node->next)
        if (item_of(node)->kind == ITEM_CALL)
            timer_no_later_than(session,
                                start_clock(session, state_of(node), session->engine->now));
}

uint32_t deadline_to_wire(const struct session *session, struct call_state *state)
{
    if (!state->deadline)
        return timeout_to_wire(call_timeout(session, call_of(state)));
    return timeout_to_wire(MAX(state->deadline - session->engine->now, 0));
}

void deadline_refresh(struct session *session, struct call_state *state)
{
    start_clock(session, state, state->item.sent_at);
    state->item.frame.value = deadline_to_wire(session, state);
}

/* Returns its deadline, or NEVER if that has passed. */
static int64_t check_call(struct session *session, struct call_state *state)
{
    int64_t now = session->engine->now;
    bool sent = state->phase == CALL_ACTIVE && state->item.sent_at;
    int64_t deadline = start_clock(session, state, sent ? state->item.sent_at : now);
    if (deadline > now)
        return deadline;
    call_abort(call_of(state), -ETIMEDOUT);
    return NEVER;
}

/* Returns whether it found a call with a deadline. */
static bool scan(struct session *session)
{
    int64_t now = session->engine->now;
    int64_t first = NEVER;
    /* Waiting calls first, so that an expired one does not get the slot of another. */
    list_for_each (node, &session->waiting) {
        int64_t deadline = check_call(session, state_of(node));
        first = MIN(first, deadline);
    }
    for (uint32_t i = 0; i < session->slot_count; i++) {
        void *owner = session->slots[i].owner;
        if (owner && owner != SLOT_ABANDONED) {
            int64_t deadline = check_call(session, call_state(owner));
            first = MIN(first, deadline);
        }
    }
    /* Every call's clock is running now, so only those still to come can be due sooner. */
    session->shortest_timeout = time_after(0, session->default_timeout);
    int64_t next = MAX(first, now + (int64_t)session->waiting_count * SCAN_PAUSE);
    session->next_scan_at = MIN(next, time_after(now, session->shortest_timeout));
    return first != NEVER;
}

int64_t deadlines_check(struct session *session)
{
    int64_t now = session->engine->now;
    for (struct list *node = session->waiting.prev;
         node != &session->waiting && !state_of(node)->deadline; node = node->prev)
        start_clock(session, state_of(node), now);
    if (now >= session->next_scan_at && !scan(session))
        return NEVER;
    return session->next_scan_at;
}
