/* AES-128-GCM. The build takes aead_openssl.c or aead_ipsec_mb.c, which give the same bytes. */
#ifndef VERVE_CRYPTO_AEAD_H
#define VERVE_CRYPTO_AEAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define AEAD_KEY_SIZE   16
#define AEAD_NONCE_SIZE 12
#define AEAD_TAG_SIZE   16

/* An expanded key, for one thread at a time. */
struct aead;

/* `to` is `from`, or does not overlap it. */
struct aead_message {
    const void *associated; /* authenticated, but not encrypted */
    size_t associated_len;
    const void *from;
    void *to;
    size_t len;
};

/* NULL, with the error's message set, on failure. */
struct aead *aead_new(const uint8_t key[AEAD_KEY_SIZE]);

/* Wipes the key. Harmless on NULL. */
void aead_free(struct aead *aead);

/* False only if the library that does it fails. */
bool aead_seal(struct aead *aead, const uint8_t nonce[AEAD_NONCE_SIZE],
               const struct aead_message *message, uint8_t tag[AEAD_TAG_SIZE]);

/* Whether the tag is right. If not, `to` holds bytes that nothing may use. */
bool aead_open(struct aead *aead, const uint8_t nonce[AEAD_NONCE_SIZE],
               const struct aead_message *message, const uint8_t tag[AEAD_TAG_SIZE]);

#endif
