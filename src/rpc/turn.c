/*
 * One turn of the loop. An endpoint that has used only UD, or only RC, gets a turn into which the
 * link and the protocol are inlined together: calls between the layers would cost a small RPC a
 * fifth of its instructions.
 */
#include "rpc/endpoint.h"

#include "transport/receive.h"
#include "transport/transmit.h"
#include "verbs/rc/rc.h"
#include "verbs/ud/ud.h"

/* Few enough that a storm of handshakes adds little to the latency of calls. */
#define TASKS_PER_POLL 16

static ALWAYS_INLINE void begin(struct verve_endpoint *endpoint, int64_t now)
{
    atomic_store_explicit(&endpoint->poller, NULL, memory_order_relaxed);
    engine_begin_poll(&endpoint->engine, now);
    if (unlikely(endpoint->engine.dirty))
        engine_flush(&endpoint->engine, now);
}

static ALWAYS_INLINE int end(struct verve_endpoint *endpoint, int work)
{
    atomic_store_explicit(&endpoint->poller, this_thread(), memory_order_relaxed);
    return work;
}

/* All that follows the polling of the links. */
static NOINLINE int finish(struct verve_endpoint *endpoint, int work)
{
    struct engine *engine = &endpoint->engine;
    endpoint->polled = work;
    if (unlikely(task_queue_has_tasks(&endpoint->task_queue)))
        work += task_queue_run(&endpoint->task_queue, TASKS_PER_POLL);

    /* Handlers may have taken any time, and the peer is told how long. */
    int64_t now = work ? clock_now() : engine->now;
    if (unlikely(now >= engine->wake_at)) {
        engine_chores(engine, now);
        engine_flush(engine, clock_now());
        work += engine->work;
        engine->work = 0;
    } else if (engine->dirty) {
        engine_flush(engine, now);
    }
    return end(endpoint, work);
}

static NOINLINE int turn_on_any(struct verve_endpoint *endpoint)
{
    int work = 0;
    begin(endpoint, clock_now());
    for (struct link **link = endpoint->engine.links; *link; link++)
        work += (*link)->ops->poll(*link);
    return finish(endpoint, work);
}

static ALWAYS_INLINE int turn_on_verbs(struct verve_endpoint *endpoint, bool reliable)
{
    struct engine *engine = &endpoint->engine;
    struct link *link = engine->links[0];
    if (unlikely(async_events_pending(&verbs_link_of(link)->events)))
        return turn_on_any(endpoint);
    begin(endpoint, clock_from_counter());
    int work = reliable ? rc_poll_cq(rc_link_of(link), receive_reliably, engine)
                        : ud_poll_cq(ud_link_of(link), receive_datagram, engine);
    if (!work)
        return finish(endpoint, 0);
    int64_t now = clock_from_counter();
    if (unlikely(task_queue_has_tasks(&endpoint->task_queue) || now >= engine->wake_at))
        return finish(endpoint, work);
    if (reliable)
        transmit_all_on(engine, link, true, rc_send, rc_flush, now);
    else
        transmit_all_on(engine, link, false, ud_send, ud_flush, now);
    return end(endpoint, work);
}

static __attribute__((flatten)) int turn_on_ud(struct verve_endpoint *endpoint)
{
    return turn_on_verbs(endpoint, false);
}

static __attribute__((flatten)) int turn_on_rc(struct verve_endpoint *endpoint)
{
    return turn_on_verbs(endpoint, true);
}

void turn_choose(struct verve_endpoint *endpoint)
{
    struct link *const *links = endpoint->engine.links;
    if (!links[0] || links[1] || links[0]->transport == VERVE_TRANSPORT_UDP || !clock_scale)
        endpoint->turn = turn_on_any;
    else
        endpoint->turn = links[0]->reliable ? turn_on_rc : turn_on_ud;
}

int verve_poll(verve_endpoint *endpoint)
{
    return may_poll(endpoint) ? endpoint->turn(endpoint) : refuse_thread(endpoint);
}
