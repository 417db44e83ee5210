/* Keeps libFuzzer and the sanitizers from taking most of the time. Compiled without either. */
#include <stdint.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker and the sanitizers look these names up. */

/* Freed memory stays poisoned for a while, and is then reused while it is in the cache.
 * For the stacks of allocations, replay an input with ASAN_OPTIONS=malloc_context_size=30. */
const char *__asan_default_options(void)
{
    return "quarantine_size_mb=2:thread_local_quarantine_size_kb=128:malloc_context_size=0";
}

/* libFuzzer records every comparison, to learn values worth writing into inputs. Most are UBSan's
 * own, of a pointer or a bool with 0, 1 or 2, which mutation tries anyway. */
#define SKIP_TINY_CONSTANTS(hook, type)                                                            \
    void __real_##hook(type constant, type value);                                                 \
    void __wrap_##hook(type constant, type value)                                                  \
    {                                                                                              \
        if (constant > 2)                                                                          \
            __real_##hook(constant, value);                                                        \
    }

SKIP_TINY_CONSTANTS(__sanitizer_cov_trace_const_cmp1, uint8_t)
SKIP_TINY_CONSTANTS(__sanitizer_cov_trace_const_cmp8, uint64_t)

/* NOLINTEND(bugprone-reserved-identifier) */
