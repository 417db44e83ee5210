#ifndef VERVE_BASE_COMPILER_H
#define VERVE_BASE_COMPILER_H

#include <stddef.h>

#define likely(condition)   __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define NOINLINE      __attribute__((noinline))
#define COLD          __attribute__((cold, noinline))

/* For the few functions that every small call runs, so that they lie together. */
#define HOT __attribute__((hot, aligned(CACHE_LINE)))

/* Keeps the compiler from merging this value's load with its neighbours', or from recomputing it.
 */
#define OPAQUE(variable) __asm__("" : "+r"(variable))

/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
#define prefetch_address(address) __builtin_prefetch((const void *)(address))

#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* These evaluate their arguments twice. */
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

#define ROUND_UP(value, step) (((value) + (step)-1) / (step) * (step))

#define CACHE_LINE 64

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define MICROSECOND 1000LL
#define MILLISECOND 1000000LL
#define SECOND      1000000000LL

/* Orders stores for a reader that ThreadSanitizer, which has no fences, is told to ignore. */
#ifdef __SANITIZE_THREAD__
#define release_fence() __atomic_signal_fence(__ATOMIC_RELEASE)
#else
#define release_fence() __atomic_thread_fence(__ATOMIC_RELEASE)
#endif

#endif
