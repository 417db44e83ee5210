/* What an endpoint's key or certificate files held at one time. */
#ifndef VERVE_CONTROL_CREDENTIALS_H
#define VERVE_CONTROL_CREDENTIALS_H

#include "config/settings.h"
#include "control/key.h"

#include <openssl/types.h>

#define CREDENTIAL_FILES 5

/* Differs whenever a file has been written, replaced or relinked. */
struct files_version {
    struct {
        uint64_t device, inode, size, changed_at;
    } of[CREDENTIAL_FILES];
};

/* Constant but for `references`, which control_lock guards once it is shared. */
struct credentials {
    struct credential_settings settings;
    unsigned references;
    SSL_CTX *context;
    unsigned key_count;        /* 0: certificates */
    struct shared_key keys[2]; /* a client offers the first */
};

/* That the keys of the configuration make sense together. */
int credential_settings_check(const struct credential_settings *settings);

/* The key on which the two differ, or NULL. */
const char *credential_settings_differ(const struct credential_settings *a,
                                       const struct credential_settings *b);

/* These two may block. Even a failed load sets the `version` that it read. */
struct files_version credentials_version(const struct credential_settings *settings);
int credentials_load(struct credentials **loaded, const struct credential_settings *settings,
                     struct files_version *version);

/* Harmless on NULL. The last one wipes the keys. */
void credentials_release(struct credentials *credentials);

/* Empties this thread's queue of OpenSSL errors, and returns the reason of the first. */
const char *openssl_reason(void);

#endif
