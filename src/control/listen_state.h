/* A listener's state, which the connections it accepted update. Guarded by control_lock. */
#ifndef VERVE_CONTROL_LISTEN_STATE_H
#define VERVE_CONTROL_LISTEN_STATE_H

#include "control/connection.h"

struct listener {
    struct io_watcher watcher;
    struct list link; /* in `listeners`, while it has controls */
    struct sockaddr_in6 address;
    bool is_inherited; /* a successor has the same socket */
    struct list controls;
    struct list connections;
    struct list pending; /* the next to be evicted first */
    size_t pending_count;
    int64_t backlog_wait; /* ns that the latest client waited to be accepted */
};

/* It stands for all of them, since their settings agree. */
static inline struct control *first_control(const struct listener *listener)
{
    return container_of(listener->controls.next, struct control, listening);
}

/* Counts it, and logs it with this thread's error message. */
void listener_note_refusal(struct listener *listener, const char *client);

/* A pending connection is an accepted one that has no channel. max_handshakes limits them. */
void pending_add(struct tcp_connection *connection);
void pending_remove(struct tcp_connection *connection);

/* The connection is about to be freed. */
void listener_forget(struct tcp_connection *connection);

#endif
