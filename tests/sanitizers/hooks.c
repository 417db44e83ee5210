/* Linked into every test program, to make Criterion start quickly and work with the sanitizers. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

/* Each case is a process, in which Criterion starts libgit2 for its diffs, and that would parse
 * every root certificate of the system. Verve does not use Mbed TLS. */
int mbedtls_x509_crt_parse_file(void *chain, const char *path)
{
    (void)chain, (void)path;
    return 0;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers look these names up. */

/* Criterion ignores the exit status of a case that has passed, which is how a leak or a race is
 * reported by default. It does notice a signal. */
const char *__asan_default_options(void)
{
    return "abort_on_error=1:allocator_may_return_null=1";
}

const char *__ubsan_default_options(void)
{
    return "abort_on_error=1:print_stacktrace=1";
}

const char *__tsan_default_options(void)
{
    return "abort_on_error=1:halt_on_error=1:allocator_may_return_null=1:die_after_fork=0";
}

/* NOLINTEND(bugprone-reserved-identifier) */

#ifdef VERVE_TSAN
/* Criterion 2.4 maps an arena at 0x200000000000 + (rand_r() << 24), nearly always in memory that
 * ThreadSanitizer reserves. This steers it to 0x550000000000, which is left to the program. */
enum {
    FIRST_FREE_ARENA = 0x350000,
    FREE_ARENAS = 0x1000,
};

int rand_r(unsigned *seed)
{
    int (*libc_rand_r)(unsigned *) = (int (*)(unsigned *))dlsym(RTLD_NEXT, "rand_r");
    int value = libc_rand_r(seed);
    Dl_info caller;

    if (dladdr(__builtin_return_address(0), &caller) && strstr(caller.dli_fname, "libcriterion"))
        return FIRST_FREE_ARENA + value % FREE_ARENAS;
    return value;
}
#endif
