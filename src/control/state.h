/* One endpoint's share of the control plane. Guarded by control_lock. */
#ifndef VERVE_CONTROL_STATE_H
#define VERVE_CONTROL_STATE_H

#include "control/control.h"
#include "control/control_thread.h"
#include "control/keyring.h"

struct control {
    struct control_thread *thread;
    const struct settings *settings;
    struct task_queue *task_queue;
    const struct channel_events *events;
    void *arg;
    struct keyring *keyring;   /* NULL without a credential */
    struct listener *listener; /* NULL: not listening */
    struct list listening;     /* among the listener's controls */
    struct list connections;   /* outgoing, and still taking new channels */
    struct list channels;      /* not yet closed */
    size_t accepted;           /* accepted channels that have not ended */
    size_t accepted_unclosed;  /* the same, and those that have ended but are not yet closed */
    size_t waiting_bytes;      /* in messages that are not yet delivered */
    _Atomic uint64_t refusals;
};

#endif
