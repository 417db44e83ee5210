#include "pattern.h"

#include <endian.h>
#include <string.h>

#define WORD   sizeof(uint64_t)
#define GOLDEN UINT64_C(0x9e3779b97f4a7c15)

static size_t seed_bytes(size_t len)
{
    return len >= 2 * WORD ? WORD : (len + 1) / 2;
}

static uint64_t seed_mask(size_t len)
{
    return seed_bytes(len) == WORD ? UINT64_MAX : (UINT64_C(1) << 8 * seed_bytes(len)) - 1;
}

static uint64_t scramble(uint64_t value)
{
    value = (value ^ value >> 31) * GOLDEN;
    return value ^ value >> 29;
}

static uint64_t key_of(size_t len, uint64_t seed)
{
    return scramble(scramble(len + 1) + (seed & seed_mask(len)));
}

/* In memory order, so that hosts of either byte order agree. */
static inline uint64_t word_at(size_t offset, size_t len, uint64_t seed, uint64_t key)
{
    uint64_t word = scramble(key + offset);

    if (offset == 0)
        word = (word & ~seed_mask(len)) | (seed & seed_mask(len));
    return htole64(word);
}

void pattern_fill(void *message, size_t len, uint64_t seed)
{
    unsigned char *bytes = message;
    uint64_t key = key_of(len, seed);
    size_t at = 0;

    for (; at + WORD <= len; at += WORD) {
        uint64_t word = word_at(at, len, seed, key);
        memcpy(bytes + at, &word, WORD);
    }
    if (at < len) {
        uint64_t word = word_at(at, len, seed, key);
        memcpy(bytes + at, &word, len - at);
    }
}

uint64_t pattern_seed(const void *message, size_t len)
{
    uint64_t seed = 0;

    if (len)
        memcpy(&seed, message, seed_bytes(len));
    return le64toh(seed);
}

uint64_t pattern_seed_kept(uint64_t seed, size_t len)
{
    return seed & seed_mask(len);
}

size_t pattern_check(const void *message, size_t len, uint64_t seed)
{
    const unsigned char *bytes = message;
    uint64_t key = key_of(len, seed);
    size_t at = 0;

    for (; at + WORD <= len; at += WORD) {
        uint64_t word = word_at(at, len, seed, key);
        if (memcmp(bytes + at, &word, WORD) != 0)
            break;
    }
    uint64_t last = le64toh(word_at(at, len, seed, key));
    for (; at < len && bytes[at] == (last & 0xff); at++)
        last >>= 8;
    return at;
}
