/* An endpoint's credentials, loaded again whenever their files change. */
#ifndef VERVE_CONTROL_KEYRING_H
#define VERVE_CONTROL_KEYRING_H

#include "control/control_thread.h"
#include "control/credentials.h"

struct keyring;

/* Reads the files now, and takes control_lock itself. *keyring is NULL if there are none. */
int keyring_open(struct keyring **keyring, struct control_thread *thread,
                 const struct credential_settings *settings);

/* These need the lock, and take NULL. */
struct credentials *keyring_current(const struct keyring *keyring);
bool keyring_changed_since(const struct keyring *keyring, int64_t time);
void keyring_close(struct keyring *keyring);

#endif
