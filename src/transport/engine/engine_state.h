/* What the engine's files share. */
#ifndef VERVE_TRANSPORT_ENGINE_ENGINE_STATE_H
#define VERVE_TRANSPORT_ENGINE_ENGINE_STATE_H

#include "transport/call/connection.h"

struct engine_hooks {
    /* After path_fail. The owner calls connection_stop. */
    void (*failed)(struct connection *connection);
    /* Another probe is going out; see recovery_stalled_since, and failover_on_stall for
     * `wants_ping`. Must run no application code. */
    void (*stalled)(struct connection *connection, bool wants_ping);
    /* As in struct server and struct call_context. */
    int64_t (*read_clock)(struct server *server);
    void (*start_worker)(verve_request *request);
    void (*released)(struct connection *connection);
    int (*check_destination)(const struct connection *connection, const struct verve_call *call);
    const struct link_hooks *links;
};

struct engine {
    struct scheduler scheduler;
    struct call_context calls;
    struct bulk_context bulk;
    const struct engine_hooks *hooks;
};

static inline struct engine *engine_of(const struct connection *connection)
{
    return container_of(connection->table.context, struct engine, calls);
}

#endif
