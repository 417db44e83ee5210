#include "transport/session.h"

#include "base/error.h"
#include "transport/bulk_qp.h"
#include "transport/call.h"
#include "transport/recovery.h"
#include "transport/request.h"
#include "transport/timers.h"

#include <errno.h>

int session_init(struct session *session, struct engine *engine, const char *name,
                 const struct session_limits *limits)
{
    *session = (struct session){
        .engine = engine,
        .last_sent = &session->items,
        .free_slot = NO_SLOT,
        .client = limits,
        .timer_at = NEVER,
        .default_timeout = VERVE_FOREVER,
        .shortest_timeout = NEVER,
        .alarm_at = NEVER,
        .holds = 1,
        .name = name,
    };
    if (limits) {
        session->default_timeout = limits->call_timeout;
        session->default_timeout_wire = timeout_to_wire(limits->call_timeout);
        session->shortest_timeout = time_after(0, limits->call_timeout);
        session->max_queued = limits->max_queued;
        session->max_message = session->own_max_message = limits->max_message;
    }
    list_init(&session->items);
    list_init(&session->waiting);
    list_init(&session->streams);
    list_init(&session->backlog);
    list_init(&session->broken);
    list_init(&session->detached);
    return engine_add_session(engine, session);
}

uint64_t session_new_route(struct session *session, uint64_t random)
{
    session->route = random << ROUTE_INDEX_BITS | session->index;
    return session->route;
}

static int make_slots(struct session *session, uint32_t count)
{
    session->slots = malloc(count * sizeof(struct slot));
    if (!session->slots)
        return fail(-ENOMEM, "out of memory for a session's slots");
    for (uint32_t i = 0; i < count; i++)
        session->slots[i] = (struct slot){NULL, FIRST_SEQUENCE, i + 1 < count ? i + 1 : NO_SLOT};
    session->slot_count = count;
    session->free_slot = session->client ? 0 : NO_SLOT;
    return 0;
}

static void forget_error(struct session *session)
{
    free(session->reason);
    session->reason = NULL;
    session->error = 0;
}

int session_start(struct session *session, struct link *link, struct path *path,
                  const struct session_terms *terms)
{
    int error = make_slots(session, terms->slots);
    if (error)
        return error;
    forget_error(session);
    path->owner = session;
    session->link = link;
    session->path = path;
    session->reliable = link->reliable;
    session->header_size = (uint8_t)packet_header_size(link->reliable);
    session->mtu = path->mtu & ~7u;
    session->max_message = terms->max_message;
    session->max_payload = session->mtu - session->header_size - (uint32_t)sizeof(struct frame);
    session->plain_below = MIN(session->max_payload, session->max_message) + 1;
    recovery_start(session, terms);
    link->windows += session->window;
    if (link->ops->grow)
        link->ops->grow(link);
    engine_route(session->engine, session, true);
    session_count(session, VERVE_CONNECTS, 1);
    counter_set(&session->counters, VERVE_SESSIONS, 1);
    calls_start(session);
    return 0;
}

void session_note_error(struct session *session, int error)
{
    forget_error(session);
    session->error = error;
    session->reason = strdup(verve_errmsg());
}

void session_explain(const struct session *session)
{
    if (session->reason)
        error_set("%s", session->reason);
    else
        error_set("the session with %s ended", session->name);
}

void session_break(struct session *session, int error)
{
    if (list_linked(&session->broken))
        return;
    session_note_error(session, error);
    session->plain_below = 0;
    engine_route(session->engine, session, false);
    list_append(&session->engine->broken, &session->broken);
    engine_want_chores(session->engine);
}

static void leave_dirty_stack(struct session *session)
{
    if (!session->dirty)
        return;
    struct session **at = &session->engine->dirty;
    while (*at != session)
        at = &(*at)->next_dirty;
    *at = session->next_dirty;
    session->dirty = false;
}

void session_stop(struct session *session)
{
    if (session->client)
        calls_fail_all(session);
    if (!session_is_up(session))
        return;
    if (!session->client)
        requests_detach_all(session);
    session->path->owner = NULL;
    session->link->windows -= session->window;
    bulk_qps_close_with_path(session);
    while (!list_empty(&session->items)) {
        struct item *notice = item_of(session->items.next);
        item_withdraw(session, notice);
        notice_free(session, notice);
    }
    leave_dirty_stack(session);
    list_remove(&session->backlog);
    engine_route(session->engine, session, false);
    free(session->slots);
    session->slots = NULL;
    session->slot_count = 0;
    session->free_slot = NO_SLOT;
    session->link = NULL;
    session->path = NULL;
    if (session->client)
        session->max_message = session->own_max_message;
    session_count(session, VERVE_DISCONNECTS, 1);
    counter_set(&session->counters, VERVE_SESSIONS, 0);
    counter_set(&session->counters, VERVE_RTT_NS, 0);
}

void session_release(struct session *session)
{
    if (--session->holds)
        return;
    list_remove(&session->broken);
    timer_cancel(session);
    engine_remove_session(session->engine, session);
    forget_error(session);
    session->engine->hooks->released(session);
}

void session_set_alarm(struct session *session, int64_t at)
{
    session->alarm_at = at;
    timer_no_later_than(session, at);
}

void session_probe(struct session *session)
{
    session->probe_owed |= PROBE_ASK;
    session->probe_unanswered = session->reliable;
    session_mark_urgent(session);
}

bool session_is_busy(const struct session *session)
{
    if (session->last_sent->next != &session->items)
        return true;
    for (uint32_t i = 0; !session->client && i < session->slot_count; i++) {
        const struct verve_request *request = session->slots[i].owner;
        if (request && request_is_busy(request))
            return true;
    }
    return false;
}

bool session_is_unconfirmed(const struct session *session)
{
    return session_is_up(session) && (!list_empty(&session->items) || session->probe_unanswered);
}

void session_count_drop(struct session *session, enum verve_counter cause)
{
    session_count(session, cause, 1);
}

/* A peer that obeys the protocol is owed a few for each slot, and a bulk QP's worth of grants. */
static uint32_t notice_limit(const struct session *session)
{
    return 8 * session->slot_count + 16 * BULK_QP_DEPTH;
}

void notice_send(struct session *session, struct frame frame, const void *payload)
{
    if (session->notice_count >= notice_limit(session)) {
        session_break(session, fail(-EPROTO, "%s keeps sending but accepts none of our answers",
                                    session->name));
        return;
    }
    struct notice *notice = pool_get(&session->engine->notices, sizeof(*notice));
    if (!notice) {
        session_break(session,
                      fail(-ENOMEM, "out of memory in the session with %s", session->name));
        return;
    }
    notice->item.frame = frame;
    notice->item.payload = &notice->payload;
    if (payload)
        memcpy(&notice->payload, payload, frame.len);
    session->notice_count++;
    session->routine_flags = NO_ROUTINE; /* a routine acknowledgement would free none of them */
    item_queue(session, &notice->item, ITEM_NOTICE);
}

void notice_free(struct session *session, struct item *item)
{
    session->notice_count--;
    pool_put(&session->engine->notices, item);
}
