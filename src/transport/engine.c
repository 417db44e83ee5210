#include "transport/engine.h"

#include "base/error.h"
#include "transport/bulk_qp.h"
#include "transport/call.h"
#include "transport/reassembly.h"
#include "transport/receive.h"
#include "transport/request.h"
#include "transport/timers.h"

#include <errno.h>

static void path_failed(void *owner, int error)
{
    session_break(owner, error);
}

const struct link_upcalls engine_upcalls = {
    .packet = receive_packet,
    .path_failed = path_failed,
    .chunk_done = bulk_qp_chunk_done,
    .bulk_qp_failed = bulk_qp_failed,
};

static uint64_t unreachable_route(uint32_t index)
{
    return ~(uint64_t)index;
}

static int grow_tables(struct engine *engine, uint32_t size, uint32_t new_size)
{
    if (new_size > 1u << ROUTE_INDEX_BITS)
        return fail(-EUSERS, "an endpoint cannot hold more than %u sessions", size);
    struct timer *timers = realloc(engine->timers, new_size * sizeof(*timers));
    if (!timers)
        return fail(-ENOMEM, "out of memory for the session table");
    engine->timers = timers;
    struct route_entry *routes = realloc(engine->routes, new_size * sizeof(*routes));
    if (!routes)
        return fail(-ENOMEM, "out of memory for the session table");
    for (uint32_t i = size; i < new_size; i++)
        routes[i] = (struct route_entry){.route = unreachable_route(i), .next_free = i + 1};
    engine->routes = routes;
    engine->route_mask = new_size - 1;
    return 0;
}

int engine_init(struct engine *engine, const struct engine_hooks *hooks, int64_t peer_timeout,
                uint64_t max_reassembly)
{
    *engine = (struct engine){
        .wake_at = NEVER,
        .evict_at = NEVER,
        .max_reassembly = max_reassembly,
        .peer_timeout = peer_timeout,
        .hooks = hooks,
    };
    list_init(&engine->backlog);
    list_init(&engine->broken);
    list_init(&engine->finished);
    list_init(&engine->settling);
    list_init(&engine->assembling);
    list_init(&engine->waiting_for_room);
    list_init(&engine->starved_bulk_qps);
    return grow_tables(engine, 0, 16);
}

void engine_destroy(struct engine *engine)
{
    pool_empty(&engine->requests);
    pool_empty(&engine->notices);
    buffer_store_empty(&engine->buffers);
    free(engine->methods);
    free(engine->routes);
    free(engine->timers);
}

int engine_add_session(struct engine *engine, struct session *session)
{
    uint32_t size = engine->route_mask + 1;
    int error = engine->free_route == size ? grow_tables(engine, size, 2 * size) : 0;
    if (error)
        return error;
    session->index = engine->free_route;
    engine->free_route = engine->routes[session->index].next_free;
    engine->routes[session->index].session = session;
    return 0;
}

void engine_remove_session(struct engine *engine, struct session *session)
{
    engine->routes[session->index].next_free = engine->free_route;
    engine->free_route = session->index;
}

void engine_route(struct engine *engine, struct session *session, bool reachable)
{
    engine->routes[session->index].route =
        reachable ? session->route : unreachable_route(session->index);
    if (!reachable)
        return;
    struct link **link = engine->links;
    while (*link && *link != session->link)
        link++;
    *link = session->link;
}

int engine_set_method(struct engine *engine, uint16_t method, verve_handler *handler, void *arg)
{
    if (method >= engine->method_count) {
        struct method *methods = realloc(engine->methods, (method + 1u) * sizeof(*methods));
        if (!methods)
            return fail(-ENOMEM, "out of memory for the handler table");
        while (engine->method_count <= method)
            methods[engine->method_count++] = (struct method){request_unhandled, NULL};
        engine->methods = methods;
        engine->served_methods = engine->draining ? 0 : engine->method_count;
    }
    engine->methods[method] = (struct method){handler ? handler : request_unhandled, arg};
    return 0;
}

void engine_drain(struct engine *engine)
{
    engine->draining = true;
    engine->served_methods = 0;
}

static void tear_down_broken(struct engine *engine)
{
    while (!list_empty(&engine->broken)) {
        struct session *session = container_of(engine->broken.next, struct session, broken);
        list_remove(&session->broken);
        engine->work++;
        engine->hooks->broken(session);
    }
}

static int64_t first_timer(const struct engine *engine)
{
    int64_t first = engine->timer_count ? engine->timers[0].at : NEVER;
    return MIN(first, engine->evict_at);
}

int64_t engine_next_deadline(const struct engine *engine)
{
    if (engine->dirty || engine->room_changed || !list_empty(&engine->broken) ||
        !list_empty(&engine->finished))
        return 0;
    return first_timer(engine);
}

NOINLINE void engine_chores(struct engine *engine, int64_t now)
{
    engine->now = now;
    engine->wake_at = NEVER;
    timers_run(engine);
    if (engine->room_changed || now >= engine->evict_at)
        reassembly_admit(engine);
    bulk_qps_feed_starved(engine);

    /* The rest runs application code, after which `now` is stale. */
    tear_down_broken(engine);
    transfers_settle(engine);
    calls_complete_finished(engine);

    int64_t deadline = first_timer(engine);
    engine->wake_at = MIN(engine->wake_at, deadline);
}
