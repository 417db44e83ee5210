#include "control/faults.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

atomic_long allocations_until_failure;
atomic_int next_recv_error;
atomic_bool resolver_stuck;
atomic_int lookups_begun;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
char *__real_strdup(const char *text);
void *__real_tsearch(const void *key, void **root, int (*compare)(const void *, const void *));
ssize_t __real_recv(int fd, void *data, size_t len, int flags);
int __real_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found);

static bool allocation_fails(void)
{
    return allocations_until_failure > 0 && --allocations_until_failure == 0;
}

void *__wrap_malloc(size_t size)
{
    return allocation_fails() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return allocation_fails() ? NULL : __real_calloc(count, size);
}

char *__wrap_strdup(const char *text)
{
    return allocation_fails() ? NULL : __real_strdup(text);
}

void *__wrap_tsearch(const void *key, void **root, int (*compare)(const void *, const void *))
{
    return allocation_fails() ? NULL : __real_tsearch(key, root, compare);
}

ssize_t __wrap_recv(int fd, void *data, size_t len, int flags)
{
    int error = gettid() != getpid() ? atomic_exchange(&next_recv_error, 0) : 0;
    if (!error)
        return __real_recv(fd, data, len, flags);
    errno = error;
    return -1;
}

int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found)
{
    struct addrinfo numeric = *hints;
    numeric.ai_flags |= AI_NUMERICHOST;
    if (hints->ai_flags & AI_NUMERICHOST || !strstr(host, ".test"))
        return __real_getaddrinfo(host, port, &numeric, found);

    lookups_begun++;
    while (!strcmp(host, "slow.test") && resolver_stuck)
        usleep(2000);
    if (!strcmp(host, "one.test") || !strcmp(host, "slow.test"))
        return __real_getaddrinfo("127.0.0.1", port, &numeric, found);
    if (strcmp(host, "two.test") != 0)
        return EAI_NONAME;
    int error = __real_getaddrinfo("127.0.0.2", port, &numeric, found);
    return error ? error : __real_getaddrinfo("127.0.0.1", port, &numeric, &(*found)->ai_next);
}
/* NOLINTEND(bugprone-reserved-identifier) */
