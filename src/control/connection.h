/* One TCP connection: its state, its output and its end. Guarded by control_lock. */
#ifndef VERVE_CONTROL_CONNECTION_H
#define VERVE_CONTROL_CONNECTION_H

#include "control/codec.h"
#include "control/state.h"

enum connection_state {
    CONNECTION_CONNECTING, /* resolving the name, or connecting */
    CONNECTION_HANDSHAKING,
    CONNECTION_OPEN,
    CONNECTION_CLOSING, /* a client's, with no channel left: waits for the server to read it all */
    CONNECTION_BROKEN,  /* TCP gave up, which says nothing about the peer: its channels stay */
    CONNECTION_ENDED,
};

struct tcp_connection {
    struct io_watcher watcher;
    struct codec codec;
    enum connection_state state;
    bool silent;
    bool half_closed;
    bool refused; /* once ended: as for channel_events.ended */
    int error;    /* once ended */
    char *reason; /* once ended; NULL if there was no memory for it */

    void *channels; /* a tsearch tree, by id, of those that have not ended */
    size_t channel_count;
    size_t channel_peak; /* the most since the output was last empty */
    size_t references;   /* channels, ended or not, that point here */
    uint64_t last_id;    /* a client's: the last one given out */

    int64_t made_at;
    int64_t since; /* the last step of the handshake, or the end of the last channel */
    int64_t received_at, sent_at;
    struct sockaddr_in6 local, peer;
    char *identity; /* in the peer's certificate; or NULL */

    /* A client's: in control.connections. A server's: in listener.pending. */
    struct list link;
    struct listener *listener;   /* a server's */
    struct list accepted;        /* a server's: among all of the listener's */
    struct connector *connector; /* a client's, while it is connecting */
    const char *server_name;     /* a client's; kept after `address` */
    char address[];              /* of the peer, as the caller gave it */
};

/* A client gives the name that the server's certificate must have, and a server NULL. Returns NULL,
 * with the reason set, without memory. It frees itself once ended and held by no channel. */
struct tcp_connection *connection_new(const struct control *control, const char *address,
                                      const char *server_name, watcher_callback *run);

/* Begins the handshake on the watcher's connected socket. */
void connection_start_handshake(struct tcp_connection *connection);

/* Queues a frame if the connection is open. A failure ends the connection. */
void connection_send(struct tcp_connection *connection, const struct tcp_frame *frame);

/* Ends it with `error` and this thread's error message. Its channels hear of it in its next run. */
void connection_end(struct tcp_connection *connection, int error, bool refused);

/* The same, and a server tells the client why. */
void connection_refuse(struct tcp_connection *connection, int error);

/* Writes as much of the queued output as the socket takes. */
void connection_flush(struct tcp_connection *connection);

/* Takes it out of control.connections, or out of its listener's pending connections. */
void connection_unlist(struct tcp_connection *connection);

/* Without `reset`, output that the peer has not acknowledged is still delivered. */
void connection_close_socket(struct tcp_connection *connection, bool reset);

/* `error` is the socket's errno, or 0 at the end of its stream. */
void connection_socket_failed(struct tcp_connection *connection, int error);

void connection_channel_added(struct tcp_connection *connection);
void connection_channel_removed(struct tcp_connection *connection);

/* Sends a new client a refusal with `error` and this thread's error message, and closes `fd`. */
void socket_refuse(int fd, int error);

#endif
