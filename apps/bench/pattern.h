/*
 * The payload of --verify. A message starts with its seed, in up to eight bytes and at most half
 * of its length, rounded up. Every other byte follows from the seed, the length and the offset, so
 * a receiver checks it with no other knowledge.
 */
#ifndef VERVE_BENCH_PATTERN_H
#define VERVE_BENCH_PATTERN_H

#include <stddef.h>
#include <stdint.h>

void pattern_fill(void *message, size_t len, uint64_t seed);

/* As much of the seed as the message holds. */
uint64_t pattern_seed(const void *message, size_t len);

/* The same, from the seed that it was filled with. */
uint64_t pattern_seed_kept(uint64_t seed, size_t len);

/* The offset of the first byte that pattern_fill would not have written; `len` if there is none. */
size_t pattern_check(const void *message, size_t len, uint64_t seed);

#endif
