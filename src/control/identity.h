/* The names in a peer's certificate. */
#ifndef VERVE_CONTROL_IDENTITY_H
#define VERVE_CONTROL_IDENTITY_H

#include "config/settings.h"

#include <openssl/types.h>

/* Its first URI, else its first DNS name, else "". False if that is too long or not plain text. */
bool identity_of(const X509 *certificate, char identity[IDENTITY_SIZE]);

/* `name` is a URI, an IP address or a DNS name. */
bool certificate_is_for(X509 *certificate, const char *name);

/* `patterns` are those of a shell, between commas or spaces. With none, all are allowed. */
bool identity_is_allowed(const char *identity, const char *patterns);

#endif
