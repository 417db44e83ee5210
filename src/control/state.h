/* A control and its channels. Guarded by the plane's lock. */
#ifndef VERVE_CONTROL_STATE_H
#define VERVE_CONTROL_STATE_H

#include "control/control.h"
#include "control/frame.h"
#include "control/key.h"
#include "control/plane.h"

struct connection;

struct control {
    struct plane *plane;
    const struct settings *settings;
    struct task_queue *task_queue;
    const struct channel_events *events;
    void *arg;
    struct key key;
    struct listener *listener; /* NULL: not listening */
    struct list listening;     /* among the listener's controls */
    struct list connections;   /* dialled, and still taking new channels */
    struct list channels;      /* not yet closed */
    size_t accepted;           /* accepted channels that have not ended */
    size_t accepted_unclosed;  /* the same, and those that have ended but are not yet closed */
    size_t waiting_bytes;      /* in messages that are not yet delivered */
    _Atomic uint64_t refusals;
};

/* The peer opened channel `id`, and `control` is to have it. On failure the caller refuses it. */
int channel_accept(struct control *control, struct connection *connection, uint64_t id);

/* A MESSAGE or a CLOSE. */
void channel_receive(struct connection *connection, const struct frame *frame);

/* Tell every channel of a connection that it is open, that `silent` changed, or that it ended. */
void channels_open(struct connection *connection);
void channels_note_silence(struct connection *connection);
void channels_end(struct connection *connection);

void channels_close(struct control *control);

#endif
