/* One TCP connection: its socket, deadlines and heartbeats. Guarded by the plane's lock. */
#ifndef VERVE_CONTROL_CONNECTION_H
#define VERVE_CONTROL_CONNECTION_H

#include "control/dialogue.h"
#include "control/state.h"

enum connection_state {
    CONNECTION_DIALLING, /* resolving the name, or connecting */
    CONNECTION_GREETING,
    CONNECTION_OPEN,
    CONNECTION_CLOSING, /* a client's, with no channel left: waits for the server to read it all */
    CONNECTION_SEVERED, /* TCP gave up, which says nothing about the peer: its channels stay */
    CONNECTION_ENDED,
};

struct connection {
    struct watch watch;
    struct dialogue dialogue;
    enum connection_state state;
    bool silent;
    bool half_closed;
    bool refused; /* once ended: as for channel_events.ended */
    int error;    /* once ended */
    char *reason; /* once ended; NULL if there was no memory for it */

    void *channels; /* a tsearch tree, by id, of those that have not ended */
    size_t channel_count;
    size_t channel_peak; /* the most since the output was last empty */
    size_t holders;      /* channels, ended or not, that point here */
    uint64_t last_id;    /* a client's: the last one given out */

    int64_t since; /* the last step of the handshake, or the end of the last channel */
    int64_t heard_at, spoke_at;
    struct sockaddr_in6 local, peer;

    /* A client's: in control.connections. A server's: in the listener's lobby. */
    struct list link;
    struct listener *listener; /* a server's */
    struct list accepted;      /* a server's: among all of the listener's */
    struct dial *dial;         /* a client's, while it is dialling */
    char address[];            /* of the peer, as it was dialled */
};

/* NULL, with the reason set, without memory. It frees itself once ended and held by no channel. */
struct connection *connection_new(struct plane *plane, bool server, const char *address,
                                  const struct key *key, int64_t peer_timeout);

/* Begins the handshake on the watch's connected socket. */
void connection_greet(struct connection *connection);

/* From the thread: reads and answers what has arrived, without waiting for epoll to say so. */
void connection_receive(struct connection *connection);

/* Queues a frame if the connection is open. A failure ends the connection. */
void connection_send(struct connection *connection, const struct frame *frame);

/* Ends it with `error` and this thread's sentence. Its channels hear of it in its next run. */
void connection_end(struct connection *connection, int error, bool refused);

/* The same, and a server tells the client why. */
void connection_refuse(struct connection *connection, int error);

void connection_channel_added(struct connection *connection);
void connection_channel_removed(struct connection *connection);

/* Sends a new client a refusal with `error` and this thread's sentence, and closes `fd`. */
void socket_refuse(int fd, int error);

/* ---- dial.c ---- */

/* The control's live connection to `address`, or a new one. */
int dial_connection(struct control *control, const char *address, struct connection **connection);

/* Makes what progress it can while CONNECTION_DIALLING. */
void dial_advance(struct connection *connection);
void dial_release(struct connection *connection);

#endif
