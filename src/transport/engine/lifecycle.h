/* Bringing a connection up and down. */
#ifndef VERVE_TRANSPORT_ENGINE_LIFECYCLE_H
#define VERVE_TRANSPORT_ENGINE_LIFECYCLE_H

#include "transport/engine/engine_state.h"

struct client_limits {
    int64_t call_timeout;
    uint32_t max_queued, max_message;
};

/* Starts down, with one hold. `limits` is NULL on the server's side. */
int connection_init(struct connection *connection, struct engine *engine, const char *name,
                    const struct client_limits *limits);

/* Takes over the connected `link_path` and a hold on `link`. */
void connection_start(struct connection *connection, struct link *link, struct path *link_path,
                      const struct transport_parameters *parameters);

/* Closes the path, and fails the calls that cannot wait for the next with the path's error. */
void connection_stop(struct connection *connection);

/* What its requests are waiting for. */
enum connection_work {
    WORK_NONE,
    WORK_OF_PEER, /* only for bytes to be sent or received */
    WORK_OF_OURS, /* for a handler */
};

enum connection_work connection_work(const struct connection *connection);

/* Asks the peer to confirm all that was sent; and whether it has yet to. */
void connection_confirm(struct connection *connection);
bool connection_is_unconfirmed(const struct connection *connection);

#endif
