/* What the engine's files share. */
#ifndef VERVE_TRANSPORT_ENGINE_ENGINE_STATE_H
#define VERVE_TRANSPORT_ENGINE_ENGINE_STATE_H

#include "transport/call/connection.h"

struct engine_hooks {
    /* After path_fail. The owner calls connection_stop. */
    void (*failed)(struct connection *connection);
    /* Another probe is going out; see recovery_stalled_since. Must run no application code. */
    void (*stalled)(struct connection *connection);
    /* As in struct server, struct call_context and struct bulk_context. */
    int64_t (*read_clock)(struct server *server);
    void (*start_worker)(verve_request *request);
    void (*released)(struct connection *connection);
    int (*check_destination)(const struct connection *connection, const struct verve_call *call);
    int (*start_blocking)(struct bulk_context *context, struct blocking_work *work);
};

#define ENGINE_LINKS 5

struct engine {
    struct scheduler scheduler;
    struct link *links[ENGINE_LINKS + 1]; /* those that have had a path; ends with NULL */
    struct call_context calls;
    struct bulk_context bulk;
    const struct engine_hooks *hooks;
};

static inline struct engine *engine_of(const struct connection *connection)
{
    return container_of(connection->table.context, struct engine, calls);
}

#endif
