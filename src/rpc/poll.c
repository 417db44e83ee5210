/*
 * One poll of the loop. Each kind of fast link has a copy into which its own functions and the
 * protocol are inlined together: calls between the layers would cost a small RPC a fifth of its
 * instructions.
 */
#include "rpc/endpoint.h"

#include "shm/shm.h"
#include "transport/engine/receive.h"
#include "transport/engine/transmit.h"
#include "verbs/dc/dc.h"
#include "verbs/ud/direct.h"

/* Few enough that a storm of handshakes adds little to the latency of calls. */
#define TASKS_PER_POLL 16

#define UD           TRANSPORT_BIT(VERVE_TRANSPORT_UD)
#define RC           TRANSPORT_BIT(VERVE_TRANSPORT_RC)
#define DC           TRANSPORT_BIT(VERVE_TRANSPORT_DC)
#define DIRECT(bits) TRANSPORTS_ONLY_DIRECT(bits)

static ALWAYS_INLINE void enter(struct verve_endpoint *endpoint)
{
    atomic_store_explicit(&endpoint->poller, 0, memory_order_relaxed);
}

static ALWAYS_INLINE int leave(struct verve_endpoint *endpoint, int work)
{
    atomic_store_explicit(&endpoint->poller, this_thread(), memory_order_relaxed);
    return work;
}

static NOINLINE int finish_with_deferred_work(struct verve_endpoint *endpoint, int work)
{
    struct engine *engine = &endpoint->engine;
    struct scheduler *scheduler = &engine->scheduler;
    endpoint->polled = work;
    if (task_queue_has_tasks(&endpoint->task_queue))
        work += task_queue_run(&endpoint->task_queue, TASKS_PER_POLL);

    /* Handlers and callbacks may have taken any time, and the peer is told how long. */
    if (work)
        engine_set_time(engine, clock_now());
    int before = scheduler->work;
    engine_run_deferred(engine, endpoint->polled_at, endpoint->polled);
    if (scheduler->work != before)
        engine_set_time(engine, clock_now());
    engine_flush(engine, TRANSMIT_BUDGET);
    work += scheduler->work;
    scheduler->work = 0;
    return leave(endpoint, work);
}

/* Sends first, since receiving on a socket takes a system call. */
static NOINLINE int poll_any(struct verve_endpoint *endpoint)
{
    struct engine *engine = &endpoint->engine;
    int work = 0;
    enter(endpoint);
    engine_set_time(engine, endpoint->polled_at = clock_now());
    if (engine->scheduler.dirty)
        engine_transmit(engine, TRANSMIT_BUDGET);
    for (struct link **link = engine->scheduler.links; *link; link++)
        work += (*link)->ops->poll(*link);
    if (engine->scheduler.dirty)
        engine_transmit(engine, TRANSMIT_BUDGET);
    if (engine->scheduler.now >= engine->scheduler.wake_at ||
        task_queue_has_tasks(&endpoint->task_queue))
        return finish_with_deferred_work(endpoint, work);
    return leave(endpoint, work);
}

/* Reading the CPU's counter would be a fifth of a lone call's time. So these loops read it when
 * they are idle, when they leave the fast path, after a pause, and else only now and then. */
static ALWAYS_INLINE void begin(struct verve_endpoint *endpoint)
{
    enter(endpoint);
    endpoint->engine.scheduler.until_clock--;
}

static NOINLINE int finish_after_pause(struct verve_endpoint *endpoint, int work, int64_t now)
{
    endpoint->polled_at = endpoint->engine.scheduler.now;
    engine_set_time(&endpoint->engine, now);
    if (now < endpoint->engine.scheduler.wake_at)
        return leave(endpoint, work);
    /* Only a poll that begins after the pause shows that nothing has waited in the ring. */
    return work ? finish_with_deferred_work(endpoint, work) : poll_any(endpoint);
}

static ALWAYS_INLINE int finish(struct verve_endpoint *endpoint, int work)
{
    struct scheduler *scheduler = &endpoint->engine.scheduler;
    int64_t before = scheduler->now;
    if (likely(work && (scheduler->until_clock -= work) >= 0 && before < scheduler->wake_at))
        return leave(endpoint, work);
    int64_t now = clock_from_counter();
    if (unlikely(now - before > LOOP_PAUSE))
        return finish_after_pause(endpoint, work, now);
    scheduler->now = now;
    scheduler->until_clock = UNCLOCKED_MAX;
    if (likely(now < scheduler->wake_at))
        return leave(endpoint, work);
    endpoint->polled_at = before;
    return finish_with_deferred_work(endpoint, work);
}

static unsigned peek(const atomic_uint *word)
{
    return atomic_load_explicit(word, memory_order_relaxed);
}

static ALWAYS_INLINE int receive_ud(struct link *link, bool direct)
{
    return direct ? ud_direct_poll_cq(ud_link_of(link), receive_datagram)
                  : ud_poll_cq(ud_link_of(link), receive_datagram, receive_prefetch);
}

static ALWAYS_INLINE int receive_rc(struct link *link, bool direct)
{
    return direct ? rc_direct_poll_cq(rc_link_of(link), receive_reliably, rc_direct_sent)
                  : rc_poll_cq(rc_link_of(link), receive_reliably);
}

static ALWAYS_INLINE void flush_inlined(struct link *ud, struct link *rc, unsigned inlined,
                                        bool direct)
{
    if (inlined & UD)
        (direct ? ud_direct_post_queued : ud_post_queued)(ud);
    if (inlined & RC)
        (direct ? rc_direct_flush : rc_flush)(rc);
}

static ALWAYS_INLINE void warm_inlined(struct link *ud, struct link *rc, unsigned inlined)
{
    if (inlined & UD)
        ud_warm(ud_link_of(ud));
    if (inlined & RC)
        rc_warm(rc_link_of(rc));
}

/* The constants are the TRANSPORT_BITs of the links in use, and whether they all are direct. */
static ALWAYS_INLINE int poll_inlined(struct verve_endpoint *endpoint, unsigned inlined,
                                      bool direct)
{
    struct link *ud = endpoint->in_use[VERVE_TRANSPORT_UD];
    struct link *rc = endpoint->in_use[VERVE_TRANSPORT_RC];
    uintptr_t news = task_queue_news(&endpoint->task_queue);
    news |= inlined & UD ? peek(&verbs_link_of(ud)->events.pending) : 0;
    news |= inlined & RC ? peek(&verbs_link_of(rc)->events.pending) : 0;
    if (unlikely(news))
        return poll_any(endpoint);
    begin(endpoint);
    int work = inlined & UD ? receive_ud(ud, direct) : 0;
    work += inlined & RC ? receive_rc(rc, direct) : 0;
    /* The same again, so that it takes no register while handlers run. */
    endpoint =
        container_of(verbs_link_of(inlined & UD ? ud : rc)->arg, struct verve_endpoint, engine);
    struct scheduler *scheduler = &endpoint->engine.scheduler;
    struct path_state *path = scheduler->dirty;
    if (!path && !work && !direct)
        warm_inlined(ud, rc, inlined);
    if (!path)
        return finish(endpoint, work);
    if (!direct && inlined & UD && likely(!path->next_dirty) &&
        (inlined == UD || !path->reliable)) {
        if (unlikely(!transmit_top(scheduler, path, ud, false, false, ud_send_last)))
            ud->ops->flush(ud); /* an acknowledgement may be queued */
        if (likely(!(path = scheduler->dirty))) {
            flush_inlined(ud, rc, inlined & RC, direct);
            return finish(endpoint, work);
        }
    }
    do {
        bool on_ud = inlined == UD || (inlined & UD && !path->reliable);
        if (direct && on_ud)
            transmit_in_place(scheduler, path, ud, false, ud_direct_reserve, NULL, ud_direct_send);
        else if (direct)
            transmit_in_place(scheduler, path, rc, true, rc_direct_reserve, rc_direct_commit,
                              rc_direct_send);
        else if (on_ud)
            transmit_top(scheduler, path, ud, false, false, ud_send);
        else
            transmit_top(scheduler, path, rc, true, false, rc_send);
        path = scheduler->dirty;
    } while (inlined == UD && !direct ? path != NULL : unlikely(path));
    flush_inlined(ud, rc, inlined, direct);
    return finish(endpoint, work);
}

static HOT __attribute__((flatten)) int poll_ud(struct verve_endpoint *endpoint)
{
    return poll_inlined(endpoint, UD, false);
}

static HOT __attribute__((flatten)) int poll_rc(struct verve_endpoint *endpoint)
{
    return poll_inlined(endpoint, RC, false);
}

static HOT __attribute__((flatten)) int poll_ud_and_rc(struct verve_endpoint *endpoint)
{
    return poll_inlined(endpoint, UD | RC, false);
}

static DIRECT_CPU HOT __attribute__((flatten)) int poll_direct_ud(struct verve_endpoint *endpoint)
{
    return poll_inlined(endpoint, UD, true);
}

static DIRECT_CPU HOT __attribute__((flatten)) int poll_direct_rc(struct verve_endpoint *endpoint)
{
    return poll_inlined(endpoint, RC, true);
}

static DIRECT_CPU HOT __attribute__((flatten)) int
poll_direct_ud_and_rc(struct verve_endpoint *endpoint)
{
    return poll_inlined(endpoint, UD | RC, true);
}

static DIRECT_CPU HOT __attribute__((flatten)) int poll_dc(struct verve_endpoint *endpoint)
{
    struct scheduler *scheduler = &endpoint->engine.scheduler;
    struct link *dc = endpoint->in_use[VERVE_TRANSPORT_DC];
    if (unlikely(task_queue_news(&endpoint->task_queue) | peek(&verbs_link_of(dc)->events.pending)))
        return poll_any(endpoint);
    begin(endpoint);
    int work = rc_direct_poll_cq(rc_link_of(dc), receive_reliably, dc_sent);
    for (struct path_state *path; (path = scheduler->dirty);)
        transmit_in_place(scheduler, path, dc, true, dc_reserve, dc_commit, dc_send);
    if (unlikely(rc_link_of(dc)->queued))
        dc_flush(dc);
    return finish(endpoint, work);
}

static HOT __attribute__((flatten)) int poll_shm(struct verve_endpoint *endpoint)
{
    struct scheduler *scheduler = &endpoint->engine.scheduler;
    struct link *shm = endpoint->in_use[VERVE_TRANSPORT_SHM];
    if (unlikely(task_queue_news(&endpoint->task_queue)))
        return poll_any(endpoint);
    begin(endpoint);
    int work = shm_poll_rings(shm_link_of(shm), scheduler->now, receive_reliably);
    for (struct path_state *path; (path = scheduler->dirty);) {
        if (likely(path->send_credit)) /* or it may have no ring to build the packet in */
            shm->packet = shm_next_packet(path->link_path);
        transmit_top(scheduler, path, shm, true, false, shm_publish);
        shm->packet = shm_link_of(shm)->building;
    }
    shm_flush(shm);
    return finish(endpoint, work);
}

void poll_choose(struct verve_endpoint *endpoint)
{
    unsigned used = 0;
    bool has_rails = false;
    bool sealed = seals_calls(&endpoint->settings.credential); /* an inlined loop would not seal */
    for (struct link **link = endpoint->engine.scheduler.links; *link; link++) {
        endpoint->in_use[(*link)->transport] = *link;
        unsigned bit = TRANSPORT_BIT((*link)->transport);
        has_rails |= used & (bit | DIRECT(bit));
        used |= (*link)->direct ? DIRECT(bit) : bit;
    }
    switch (clock_scale && !sealed && !has_rails ? used : 0) {
    case UD:
        endpoint->poll = poll_ud;
        break;
    case RC:
        endpoint->poll = poll_rc;
        break;
    case UD | RC:
        endpoint->poll = poll_ud_and_rc;
        break;
    case DIRECT(UD):
        endpoint->poll = poll_direct_ud;
        break;
    case DIRECT(RC):
        endpoint->poll = poll_direct_rc;
        break;
    case DIRECT(UD | RC):
        endpoint->poll = poll_direct_ud_and_rc;
        break;
    case DIRECT(DC):
        endpoint->poll = poll_dc;
        break;
    case TRANSPORTS_SHM:
        endpoint->poll = poll_shm;
        break;
    default:
        endpoint->poll = poll_any;
    }
}

static NOINLINE int poll_if_armed(struct verve_endpoint *endpoint)
{
    return disarm(endpoint) ? endpoint->poll(endpoint) : refuse_thread(endpoint);
}

HOT int verve_poll(verve_endpoint *endpoint)
{
    return is_awake_poller(endpoint) ? endpoint->poll(endpoint) : poll_if_armed(endpoint);
}
