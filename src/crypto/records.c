#include "crypto/records.h"

#include "base/error.h"
#include "crypto/hkdf.h"

#include <endian.h>
#include <errno.h>
#include <string.h>

/* log2 of the most bytes under one key: half of what RFC 9001, B.1, allows 2^23 packets of 4 KiB.
 */
#define KEY_BYTES_BITS 34

#define SEEN_WORDS (REPLAY_WINDOW / 64 + 1)

void record_stream_init(struct record_stream *stream, const uint8_t secret[RECORD_SECRET_SIZE],
                        size_t largest)
{
    *stream = (struct record_stream){.generation_bits =
                                         KEY_BYTES_BITS - (unsigned)__builtin_ctzl(largest)};
    memcpy(stream->secret, secret, RECORD_SECRET_SIZE);
}

void record_stream_destroy(struct record_stream *stream)
{
    aead_free(stream->keys[0].aead);
    aead_free(stream->keys[1].aead);
    explicit_bzero(stream, sizeof(*stream));
}

static COLD int derive_next_key(struct record_stream *stream)
{
    struct {
        uint8_t key[AEAD_KEY_SIZE], iv[AEAD_NONCE_SIZE], secret[RECORD_SECRET_SIZE];
    } derived;
    int error = hkdf(stream->secret, RECORD_SECRET_SIZE, "verve record", &derived, sizeof(derived));
    struct aead *aead = error ? NULL : aead_new(derived.key);
    if (aead) {
        struct record_key *key = &stream->keys[stream->generations++ % 2];
        aead_free(key->aead);
        key->aead = aead;
        memcpy(key->iv, derived.iv, sizeof(key->iv));
        memcpy(stream->secret, derived.secret, RECORD_SECRET_SIZE);
    }
    explicit_bzero(&derived, sizeof(derived));
    return aead ? 0 : -ENOMEM;
}

/* `count` is in one of the last two generations, or the next. NULL if that cannot be derived. */
static ALWAYS_INLINE struct aead *key_for(struct record_stream *stream, uint64_t count,
                                          uint8_t nonce[AEAD_NONCE_SIZE])
{
    uint64_t generation = count >> stream->generation_bits;
    while (unlikely(generation >= stream->generations))
        if (derive_next_key(stream))
            return NULL;
    const struct record_key *key = &stream->keys[generation % 2];
    uint64_t start;
    memcpy(&start, key->iv, sizeof(start));
    start ^= htole64(count);
    memcpy(nonce, &start, sizeof(start));
    memcpy(nonce + sizeof(start), key->iv + sizeof(start), AEAD_NONCE_SIZE - sizeof(start));
    return key->aead;
}

int record_seal(struct record_stream *stream, const struct aead_message *message)
{
    uint8_t nonce[AEAD_NONCE_SIZE];
    struct aead *aead = key_for(stream, stream->next, nonce);
    if (unlikely(!aead))
        return -ENOMEM;
    uint64_t count = htole64(stream->next++);
    uint8_t *tag = mempcpy((uint8_t *)message->to + message->len, &count, sizeof(count));
    return likely(aead_seal(aead, nonce, message, tag)) ? 0 : fail(-EIO, "AES-GCM failed");
}

static uint64_t *seen_word(struct record_stream *stream, uint64_t count)
{
    return &stream->seen[count / 64 % SEEN_WORDS];
}

static void remember(struct record_stream *stream, uint64_t count)
{
    uint64_t first_new_word = ROUND_UP(stream->next, 64);
    for (uint64_t i = 0; i < SEEN_WORDS && first_new_word + 64 * i <= count; i++)
        *seen_word(stream, first_new_word + 64 * i) = 0;
    *seen_word(stream, count) |= 1ull << count % 64;
    stream->next = MAX(stream->next, count + 1);
}

enum record_verdict record_open(struct record_stream *stream, const struct aead_message *message)
{
    const uint8_t *trailer = (const uint8_t *)message->from + message->len;
    uint64_t count;
    memcpy(&count, trailer, sizeof(count));
    count = le64toh(count);
    if (unlikely(count < stream->next) &&
        (stream->next - count > REPLAY_WINDOW || *seen_word(stream, count) >> count % 64 & 1))
        return RECORD_REPLAYED;
    /* Looking no further than half a generation, a forgery can have the next key derived early, but
     * only once the key that it displaces is of no more use. */
    if (unlikely(count > stream->next) && (count - stream->next) >> (stream->generation_bits - 1))
        return RECORD_FORGED;

    uint8_t nonce[AEAD_NONCE_SIZE];
    struct aead *aead = key_for(stream, count, nonce);
    if (unlikely(!aead))
        return RECORD_NO_KEY;
    if (unlikely(!aead_open(aead, nonce, message, trailer + sizeof(count)))) {
        explicit_bzero(message->to, message->len);
        return RECORD_FORGED;
    }
    remember(stream, count);
    return RECORD_OPENED;
}
