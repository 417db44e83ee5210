#include "crypto/aead.h"

#ifdef VERVE_IPSEC_MB

#include "base/error.h"

#include <intel-ipsec-mb.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

struct aead {
    _Alignas(64) struct gcm_key_data key; /* its header aligns it only if LINUX is defined */
};

/* The code for this CPU. It has no state but its arguments. */
static aes_gcm_pre_t expand_key;
static aes_gcm_enc_dec_t encrypt_with, decrypt_with;

static void choose_code(void)
{
    IMB_MGR *manager = alloc_mb_mgr(0);
    IMB_ARCH architecture = IMB_ARCH_NONE;
    if (!manager)
        return;
    init_mb_mgr_auto(manager, &architecture);
    if (architecture != IMB_ARCH_NONE && !imb_get_errno(manager)) {
        expand_key = manager->gcm128_pre;
        encrypt_with = manager->gcm128_enc;
        decrypt_with = manager->gcm128_dec;
    }
    free_mb_mgr(manager);
}

struct aead *aead_new(const uint8_t key[AEAD_KEY_SIZE])
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_code);
    if (!expand_key)
        return fail(NULL, "intel-ipsec-mb cannot run on this CPU; build without VERVE_IPSEC_MB");
    struct aead *aead = aligned_alloc(_Alignof(struct aead), sizeof(*aead));
    if (!aead)
        return fail(NULL, "out of memory for a key");
    expand_key(key, &aead->key);
    return aead;
}

void aead_free(struct aead *aead)
{
    if (aead)
        explicit_bzero(aead, sizeof(*aead));
    free(aead);
}

bool aead_seal(struct aead *aead, const uint8_t nonce[AEAD_NONCE_SIZE],
               const struct aead_message *message, uint8_t tag[AEAD_TAG_SIZE])
{
    struct gcm_context_data context;
    encrypt_with(&aead->key, &context, message->to, message->from, message->len, nonce,
                 message->associated, message->associated_len, tag, AEAD_TAG_SIZE);
    return true;
}

/* The library only computes the tag. The comparison takes the same time wherever they differ. */
bool aead_open(struct aead *aead, const uint8_t nonce[AEAD_NONCE_SIZE],
               const struct aead_message *message, const uint8_t tag[AEAD_TAG_SIZE])
{
    struct gcm_context_data context;
    uint64_t given[2];
    memcpy(given, tag, sizeof(given));
    uint64_t computed[2] = {~given[0], ~given[1]}; /* if it refuses its arguments, it writes none */
    decrypt_with(&aead->key, &context, message->to, message->from, message->len, nonce,
                 message->associated, message->associated_len, (uint8_t *)computed, AEAD_TAG_SIZE);
    uint64_t difference = (given[0] ^ computed[0]) | (given[1] ^ computed[1]);
    OPAQUE(difference);
    return !difference;
}

#endif
