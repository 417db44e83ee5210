#include "crypto/aead.h"

#ifndef VERVE_IPSEC_MB

#include "base/error.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>

static EVP_CIPHER_CTX *context_of(struct aead *aead)
{
    return (EVP_CIPHER_CTX *)aead;
}

struct aead *aead_new(const uint8_t key[AEAD_KEY_SIZE])
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    if (context && EVP_EncryptInit_ex2(context, EVP_aes_128_gcm(), key, NULL, NULL))
        return (struct aead *)context;
    EVP_CIPHER_CTX_free(context);
    return fail(NULL, "OpenSSL cannot set up AES-GCM, or is out of memory");
}

void aead_free(struct aead *aead)
{
    EVP_CIPHER_CTX_free(context_of(aead));
}

static bool transform(EVP_CIPHER_CTX *context, const uint8_t *nonce,
                      const struct aead_message *message, bool sealing)
{
    int len;
    return EVP_CipherInit_ex2(context, NULL, NULL, nonce, sealing, NULL) &&
           EVP_CipherUpdate(context, NULL, &len, message->associated,
                            (int)message->associated_len) &&
           EVP_CipherUpdate(context, message->to, &len, message->from, (int)message->len);
}

static bool finish(EVP_CIPHER_CTX *context)
{
    uint8_t nothing;
    int len;
    return EVP_CipherFinal_ex(context, &nothing, &len) > 0;
}

bool aead_seal(struct aead *aead, const uint8_t nonce[AEAD_NONCE_SIZE],
               const struct aead_message *message, uint8_t tag[AEAD_TAG_SIZE])
{
    EVP_CIPHER_CTX *context = context_of(aead);
    OSSL_PARAM wanted[] = {OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, tag, AEAD_TAG_SIZE),
                           OSSL_PARAM_END};
    return transform(context, nonce, message, true) && finish(context) &&
           EVP_CIPHER_CTX_get_params(context, wanted);
}

bool aead_open(struct aead *aead, const uint8_t nonce[AEAD_NONCE_SIZE],
               const struct aead_message *message, const uint8_t tag[AEAD_TAG_SIZE])
{
    EVP_CIPHER_CTX *context = context_of(aead);
    OSSL_PARAM given[] = {
        OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, (void *)tag, AEAD_TAG_SIZE),
        OSSL_PARAM_END};
    return transform(context, nonce, message, false) && EVP_CIPHER_CTX_set_params(context, given) &&
           finish(context);
}

#endif
