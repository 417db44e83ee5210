/*
 * The control plane: reliable message channels, one for each session, multiplexed over one TCP
 * connection for each client endpoint and address. One sleeping thread for the whole process
 * does the I/O, TLS and the heartbeats. It knows nothing of sessions.
 *
 * Every function here is for the endpoint's thread, and only control_listen may block.
 */
#ifndef VERVE_CONTROL_CONTROL_H
#define VERVE_CONTROL_CONTROL_H

#include "base/task_queue.h"
#include "config/settings.h"

#define CHANNEL_MESSAGE_MAX 1024 /* bytes */
#define ADDRESS_TEXT_SIZE   64

struct control;
struct channel;

/* These run in order from the endpoint's task queue. They may call all but control_close. */
struct channel_events {
    /* A peer opened a channel. Returns its owner; or NULL, with the error's message set, to refuse
     * it with *error. */
    void *(*accepted)(void *arg, struct channel *channel, int *error);
    /* A client channel's connection is up and authenticated. */
    void (*connected)(void *owner);
    void (*message)(void *owner, const void *data, size_t len);
    /* The connection has been silent for `silent_ns`, about half of peer_timeout; or, with 0, it
     * speaks again. Silence alone, even when TCP gives up, never ends a connected channel. */
    void (*silence)(void *owner, int64_t silent_ns);
    /* The last event; verve_errmsg() has the reason, and the owner must call channel_close.
     * `refused`: the peer answered and turned us away, with -EACCES (credentials, allow), -EPROTO
     * (not Verve), -ENXIO (no such endpoint), -EUSERS (a limit) or its own error.
     * Otherwise it was not reached, or -ECONNRESET: it closed the channel or died. */
    void (*ended)(void *owner, int error, bool refused);
};

/* Reads the credentials now. `settings`, `task_queue` and `events` outlive the control. */
int control_open(struct control **control, const struct settings *settings,
                 struct task_queue *task_queue, const struct channel_events *events, void *arg);

/* Every channel that has an owner is closed by now. Nothing is posted after this returns; the
 * caller then empties the task queue, and what is delivered from it makes no event. */
void control_close(struct control *control);

/* Writes the numeric address that was bound. Controls that listen at one address share it. */
int control_listen(struct control *control, const char *address, char bound[ADDRESS_TEXT_SIZE]);
void control_stop_listening(struct control *control);

/* Connections and channels turned away without an `accepted`. Those at a shared address count for
 * the control that has listened there longest. Any thread. */
uint64_t control_refusals(const struct control *control);

/* Checks only the form of "host:port". */
int address_check(const char *address);

/* That the control's credentials can give what the session asks for. */
int control_check_session(const struct control *control, const struct session_settings *session);

/* Resolves the name afresh unless a live connection to `address` exists. Of `session` it reads
 * `peer_identity`, and `peer_endpoint`, which picks one of the endpoints that listen there; empty:
 * the one with the fewest channels. */
int channel_dial(struct control *control, const char *address,
                 const struct session_settings *session, void *owner, struct channel **channel);

/* After `accepted` or `connected`. A failure comes back as `ended`. */
void channel_send(struct channel *channel, const void *data, size_t len);

/* No event follows. Messages already sent still arrive, and then the peer's `ended`: a refusal
 * with `error` and `reason`, or -ECONNRESET if `error` is 0. */
void channel_close(struct channel *channel, int error, const char *reason);

/* After `accepted` or `connected`. IPv4 is mapped. */
void channel_addresses(const struct channel *channel, struct sockaddr_in6 *local,
                       struct sockaddr_in6 *peer);

/* Likewise. The name in the peer's certificate, or NULL. It lasts as long as the channel. */
const char *channel_identity(const struct channel *channel);

/* Likewise. Secret bytes that only the two ends of this channel get, for the same `context`. It
 * needs a credential, and fails once the connection has gone. */
int channel_export(struct channel *channel, const uint64_t context[2], void *secret, size_t size);

/* "10.0.0.1:7000" or "[fd00::1]:7000". Returns `text`. */
const char *address_format(const struct sockaddr_in6 *address, char text[ADDRESS_TEXT_SIZE]);

#endif
