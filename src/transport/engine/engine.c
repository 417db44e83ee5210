#include "transport/engine/engine.h"

#include "transport/bulk/bulk_qp.h"
#include "transport/call/admission.h"
#include "transport/call/call_recovery.h"
#include "transport/call/call_timers.h"
#include "transport/call/cancel.h"
#include "transport/call/pauses.h"
#include "transport/call/reassembly.h"
#include "transport/call/stalls.h"
#include "transport/call/submit.h"
#include "transport/engine/receive.h"
#include "transport/engine/sealed_link.h"
#include "transport/engine/transmit.h"
#include "transport/packet/recovery.h"
#include "transport/rail/failover.h"

static void on_path_failed(void *owner, int error)
{
    failover_on_failure(owner, connection_of(owner)->table.is_client, error);
}

const struct link_upcalls engine_upcalls = {
    .packet = receive_packet,
    .path_failed = on_path_failed,
    .chunk_done = bulk_qp_chunk_done,
    .bulk_qp_failed = bulk_qp_failed,
    .bulk_qp_closed = bulk_qp_closed,
};

const struct link_upcalls engine_sealed_upcalls = {
    .packet = receive_sealed,
    .path_failed = on_path_failed,
    .chunk_done = bulk_qp_chunk_done,
    .bulk_qp_failed = bulk_qp_failed,
    .bulk_qp_closed = bulk_qp_closed,
};

static void on_rails_changed(struct path_state *path, bool moved)
{
    path_wake_by(path, 0); /* for its bulk QPs */
    if (!moved)
        return;
    recovery_on_move(path);
    calls_on_move(connection_of(path));
}

static void read_clock(struct scheduler *scheduler)
{
    struct engine *engine = container_of(scheduler, struct engine, scheduler);
    engine_set_time(engine, engine->hooks->read_clock(&engine->calls.server));
}

static void init_server(struct server *server, const struct engine_hooks *hooks,
                        const struct engine_limits *limits)
{
    *server = (struct server){
        .inline_queue.capacity = 1,
        .worker_queue.capacity = limits->workers,
        .max_queue_delay = limits->max_queue_delay,
        .max_bytes = limits->max_reassembly,
        .overtake_below = UINT64_MAX,
        .stall_timer.expire = stalls_tick,
        .expire_request = request_expire,
        .read_clock = hooks->read_clock,
        .start_worker = hooks->start_worker,
    };
    list_init(&server->inline_queue.flows);
    list_init(&server->worker_queue.flows);
    list_init(&server->cancelled);
    list_init(&server->assembling);
    list_init(&server->waiting_for_room);
    list_init(&server->replying);
    list_init(&server->stall_timer.link);
}

int engine_init(struct engine *engine, const struct engine_hooks *hooks,
                const struct engine_limits *limits)
{
    struct call_context *calls = &engine->calls;
    engine->hooks = hooks;
    bulk_context_init(&engine->bulk, &engine->scheduler);
    engine->bulk.find_part = receive_find_part;
    *calls = (struct call_context){
        .scheduler = &engine->scheduler,
        .buffers = &engine->bulk.buffers,
        .retry = call_retry,
        .released = hooks->released,
        .check_destination = hooks->check_destination,
    };
    list_init(&calls->recent);
    list_init(&calls->finished);
    init_server(&calls->server, hooks, limits);
    int error = scheduler_init(&engine->scheduler, hooks->links, limits->peer_timeout);
    engine->scheduler.read_clock = read_clock;
    engine->scheduler.rails_changed = on_rails_changed;
    return error;
}

void engine_destroy(struct engine *engine)
{
    pool_empty(&engine->calls.server.request_slabs);
    pool_empty(&engine->calls.server.flows);
    free(engine->calls.server.methods);
    pool_empty(&engine->bulk.transfers);
    buffer_store_empty(&engine->bulk.buffers);
    scheduler_destroy(&engine->scheduler);
}

NOINLINE void engine_note_pause(struct engine *engine, int64_t now)
{
    engine->scheduler.resumed_at = now;
    calls_restamp(&engine->calls, engine->scheduler.now, now);
    pause_note(&engine->calls, engine->scheduler.now, now);
}

/* First come, first served, and no faster than recovery_probe allows. */
static void send_probes(struct engine *engine)
{
    struct scheduler *scheduler = &engine->scheduler;
    while (!list_empty(&scheduler->probing) && scheduler->now >= scheduler->next_probe_at) {
        struct path_state *path = container_of(scheduler->probing.next, struct path_state, probing);
        list_remove(&path->probing);
        if (!path->link) /* all is sent again once it has one */
            continue;
        bool is_overdue = recovery_take_overdue(path);
        bool has_frames = calls_probe(connection_of(path));
        if (!is_overdue && !has_frames)
            continue;
        recovery_probe(path, is_overdue);
        engine->hooks->stalled(connection_of(path), failover_on_stall(path));
    }
}

static void tear_down_failed(struct engine *engine)
{
    struct scheduler *scheduler = &engine->scheduler;
    while (!list_empty(&scheduler->failed)) {
        struct path_state *path = container_of(scheduler->failed.next, struct path_state, failed);
        list_remove(&path->failed);
        scheduler->work++;
        engine->hooks->failed(connection_of(path));
    }
}

static int64_t first_timer(struct scheduler *scheduler)
{
    int64_t first = timer_wheel_next(&scheduler->timers);
    return list_empty(&scheduler->probing) ? first : MIN(first, scheduler->next_probe_at);
}

int64_t engine_next_deadline(struct engine *engine)
{
    const struct server *server = &engine->calls.server;
    if (engine->scheduler.dirty || server->room_changed || admission_has_work(server) ||
        !list_empty(&server->cancelled) || !list_empty(&engine->scheduler.failed) ||
        !list_empty(&engine->calls.finished))
        return 0;
    /* Now, since a sleep with a near timeout costs the kernel two settings of its timer. */
    if (!list_empty(&engine->calls.recent))
        calls_tick(&engine->calls, true);
    /* The wheel's next turn may come before any timer's time, and the next poll must make it. */
    int64_t first = first_timer(&engine->scheduler);
    engine->scheduler.wake_at = MIN(engine->scheduler.wake_at, first);
    return first;
}

void engine_run_deferred(struct engine *engine, int64_t polled_at, int polled)
{
    struct scheduler *scheduler = &engine->scheduler;
    if (scheduler->now >= engine->calls.tick_at)
        calls_tick(&engine->calls, false);
    for (struct timer *timer; (timer = timer_wheel_take(&scheduler->timers, scheduler->now));)
        timer->expire(timer);
    send_probes(engine);
    if (engine->calls.server.room_changed)
        reassembly_admit(&engine->calls);

    /* The rest runs application code, after which the time is stale. */
    int64_t first = engine->calls.server.room_changed ? 0 : first_timer(scheduler);
    scheduler->wake_at = MIN(first, engine->calls.tick_at);
    tear_down_failed(engine);
    if (!list_empty(&engine->bulk.settling))
        transfers_settle(&engine->bulk, scheduler);
    if (!list_empty(&engine->calls.finished))
        calls_complete_finished(&engine->calls);
    requests_run_callbacks(&engine->calls);
    if (pause_is_over(&engine->calls, polled_at, polled < LINK_BATCH) &&
        admission_has_work(&engine->calls.server)) {
        engine_flush(engine, TRANSMIT_BUDGET); /* a handler may take long */
        admission_serve(&engine->calls);
    }
}
