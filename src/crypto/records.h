/*
 * Sealed records in one direction, which may be lost, repeated or reordered. A record is its
 * ciphertext, its count and its tag. The count makes the nonce, and its high bits pick the key:
 * each generation's is derived from the last, so keys change with nothing more on the wire.
 */
#ifndef VERVE_CRYPTO_RECORDS_H
#define VERVE_CRYPTO_RECORDS_H

#include "crypto/aead.h"

#define RECORD_SECRET_SIZE 32
#define RECORD_OVERHEAD    (sizeof(uint64_t) + AEAD_TAG_SIZE)

/* A record is still taken if fewer than this many later ones have overtaken it. */
#define REPLAY_WINDOW 960

struct record_key {
    struct aead *aead;
    uint8_t iv[AEAD_NONCE_SIZE];
};

/* One end: it either seals or opens. */
struct record_stream {
    uint64_t next;                         /* the count to seal; or one past the highest opened */
    uint64_t generations;                  /* derived so far */
    unsigned generation_bits;              /* log2 of the records under one key */
    struct record_key keys[2];             /* the last two, by the parity of their generation */
    uint8_t secret[RECORD_SECRET_SIZE];    /* of the next generation */
    uint64_t seen[REPLAY_WINDOW / 64 + 1]; /* a ring with a bit for each count (RFC 6479) */
};

enum record_verdict {
    RECORD_OPENED,
    RECORD_REPLAYED, /* or too late to tell */
    RECORD_FORGED,
    RECORD_NO_KEY, /* our own failure; the error's message is set */
};

/* `largest`, the most bytes in a record, is a power of two up to 1 MiB. Keys are made when needed.
 */
void record_stream_init(struct record_stream *stream, const uint8_t secret[RECORD_SECRET_SIZE],
                        size_t largest);
void record_stream_destroy(struct record_stream *stream);

/* Writes message->len + RECORD_OVERHEAD bytes. */
int record_seal(struct record_stream *stream, const struct aead_message *message);

/* Reads that many. Unless it is opened, `to` is untouched or zeroed, and nothing is remembered. */
enum record_verdict record_open(struct record_stream *stream, const struct aead_message *message);

#endif
