#ifndef VERVE_CRYPTO_HKDF_H
#define VERVE_CRYPTO_HKDF_H

#include <stddef.h>

/* HKDF-SHA256 (RFC 5869), with no salt. */
int hkdf(const void *secret, size_t secret_len, const char *info, void *derived, size_t size);

#endif
