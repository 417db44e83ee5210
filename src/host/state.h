/* The values that apply replaced, and the lock that keeps runs apart. docs/roce.md has the format.
 */
#ifndef VERVE_HOST_STATE_H
#define VERVE_HOST_STATE_H

#include "host/plan.h"

#include <jansson.h>

#define STATE_DIRECTORY "/var/lib/verve-roce"
#define STATE_FILE      STATE_DIRECTORY "/saved.json"

/* Waits until no other run is at work, and keeps the others out until this process has ended.
 * A run that is not `writing` creates nothing, and goes ahead if it has no right to the lock. */
int state_lock(bool writing);

struct state {
    json_t *saved;
};

/* Without a file the state is empty. */
int state_load(struct state *state);
void state_destroy(struct state *state);

/* Durably adds what `plan` is about to replace. A value that was saved before stays. */
int state_remember(struct state *state, const struct plan *plan);

/* Plans the saved values of the devices that `chosen` accepts, except where `plan` has a step
 * already. What all devices share goes back only with the last of them. */
void state_plan_restore(const struct state *state, struct plan *plan,
                        bool (*chosen)(const char *device, const void *arg), const void *arg);

/* Drops the values that `plan` has brought back. */
int state_forget(struct state *state, const struct plan *plan);

#endif
