/* A counter has one writer, so it needs no atomic read-modify-write; any thread may read it. */
#ifndef VERVE_TRANSPORT_PACKET_COUNTERS_H
#define VERVE_TRANSPORT_PACKET_COUNTERS_H

#include "verve.h"

struct counters {
    uint64_t values[VERVE_COUNTER_COUNT];
};

static inline uint64_t counter_get(const struct counters *counters, enum verve_counter which)
{
    return __atomic_load_n(&counters->values[which], __ATOMIC_RELAXED);
}

static inline void counter_set(struct counters *counters, enum verve_counter which, uint64_t value)
{
    __atomic_store_n(&counters->values[which], value, __ATOMIC_RELAXED);
}

static inline void counter_add(struct counters *counters, enum verve_counter which, uint64_t amount)
{
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
    /* Compilers spend three instructions on the portable form. */
    __asm__("addq %1, %0" : "+m"(counters->values[which]) : "er"(amount));
#else
    counter_set(counters, which, counter_get(counters, which) + amount);
#endif
}

#endif
