#include "transport/engine/lifecycle.h"

#include "base/error.h"
#include "transport/bulk/bulk_qp.h"
#include "transport/call/cancel.h"
#include "transport/call/reply.h"
#include "transport/call/slots.h"
#include "transport/call/submit.h"
#include "transport/packet/acks.h"
#include "transport/packet/recovery.h"
#include "transport/rail/failover.h"

#include <errno.h>

static int64_t check_pacing(struct path_state *path)
{
    if (!path->paced)
        return NEVER;
    if (path->scheduler->now < congestion_next_send(&path->congestion))
        return congestion_next_send(&path->congestion);
    path->paced = false;
    path_schedule(path);
    return NEVER;
}

static void on_path_timer(struct timer *timer)
{
    struct path_state *path = container_of(timer, struct path_state, timer);
    timer->at = NEVER;
    if (!path_is_up(path) || path_has_failed(path))
        return;
    path_wake_by(path, failover_check(path));
    path_wake_by(path, recovery_check(path));
    path_wake_by(path, acks_check(path));
    path_wake_by(path, check_pacing(path));
    path_wake_by(path, bulk_qps_check(&connection_of(path)->bulk));
}

int connection_init(struct connection *connection, struct engine *engine, const char *name,
                    const struct client_limits *limits)
{
    *connection = (struct connection){
        .table = {.context = &engine->calls, .free_slot = NO_SLOT, .is_client = limits},
        .bulk = {.context = &engine->bulk, .path = &connection->path, .sends_replies = !limits},
        .holds = 1,
    };
    if (limits) {
        connection->table.default_timeout = limits->call_timeout;
        connection->max_queued = limits->max_queued;
        connection->max_message = connection->own_max_message = limits->max_message;
    }
    list_init(&connection->bulk.streams);
    list_init(&connection->waiting);
    list_init(&connection->detached);
    return path_init(&connection->path, &engine->scheduler, name, on_path_timer);
}

void connection_start(struct connection *connection, struct link *link, struct path *link_path,
                      const struct transport_parameters *parameters)
{
    struct path_state *path = &connection->path;
    struct call_table *table = &connection->table;
    slots_start(table, parameters->slots);
    struct bulk *bulk = &connection->bulk;
    bulk->kind = !parameters->bulk_qps                   ? BULK_QPS_NONE
                 : link->transport == VERVE_TRANSPORT_RC ? BULK_QPS_OWN
                                                         : BULK_QPS_BORROWED;
    bulk->reaches_devices = parameters->bulk_qps && !parameters->keys;
    connection->max_message = parameters->max_message;
    path_start(path, link, link_path, parameters);
    if (!table->is_client) { /* a request in each slot, or the first fragments of a large one */
        uint32_t fragments = link->reliable ? 0 : congestion_window(&path->congestion);
        path_expect(path, MIN(MAX(parameters->slots, fragments), path->window));
    }
    failover_start(path, connection->table.is_client, parameters);
    path_count(path, VERVE_CONNECTS, 1);
    counter_set(&path->counters, VERVE_SESSIONS, 1);
    if (connection->table.is_client)
        rtt_request_timestamp(path);
    calls_start(connection);
}

void connection_stop(struct connection *connection)
{
    struct path_state *path = &connection->path;
    calls_fail_all(connection);
    if (!path_is_up(path))
        return;
    requests_detach_all(connection);
    bulk_qps_close(&connection->bulk);
    rails_destroy(path);
    path_stop(path);
    slots_stop(&connection->table);
    connection->draining = false;
    if (connection->table.is_client)
        connection->max_message = connection->own_max_message;
    path_count(path, VERVE_DISCONNECTS, 1);
    counter_set(&path->counters, VERVE_SESSIONS, 0);
}

enum connection_work connection_work(const struct connection *connection)
{
    if (!path_is_up(&connection->path))
        return WORK_NONE;
    enum connection_work work = path_has_queued(&connection->path) ? WORK_OF_PEER : WORK_NONE;
    for (uint32_t i = 0; i < connection->table.request_slots; i++) {
        const struct verve_request *request = connection->table.slots[i].owner;
        if (!request || (request_has_reply(request) && request->frame.header.type == FRAME_REPLY))
            continue;
        if (request_is_the_applications(request) && !request->receiving)
            return WORK_OF_OURS;
        if (request->flow && !connection->share->bytes[FOR_REPLIES])
            return WORK_OF_OURS;
        work = WORK_OF_PEER;
    }
    return connection->detached_count ? WORK_OF_OURS : work;
}

void connection_confirm(struct connection *connection)
{
    struct path_state *path = &connection->path;
    if (!path_is_up(path))
        return;
    replies_confirm(connection);
    if (!path->unanswered_probes && (path->local || connection_is_unconfirmed(connection)))
        recovery_ping(path);
}

bool connection_is_unconfirmed(const struct connection *connection)
{
    const struct path_state *path = &connection->path;
    return path_is_up(path) && (path_has_queued(path) || !list_empty(&path->sent) ||
                                (path->local && path->unanswered_probes));
}
