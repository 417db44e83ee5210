#include "memory/fork.h"

#include "base/error.h"
#include "base/list.h"

#include <errno.h>
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

#define UNRESERVED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct mapping {
    struct list node;
    void *base;
    size_t len;
    void *copy; /* during a fork; MAP_FAILED leaves the child without */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list mappings = {&mappings, &mappings};
static int atfork_error;

/* Skipping zeros spares the pages that were never used. Like fork itself, this reads free blocks,
 * and whatever other threads are writing. */
__attribute__((no_sanitize("address", "thread"))) static void
copy_words(uint64_t *to, const uint64_t *from, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (from[i])
            to[i] = from[i];
}

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
    list_for_each (node, &mappings) {
        struct mapping *mapping = container_of(node, struct mapping, node);
        mapping->copy = mmap(NULL, mapping->len, PROT_READ | PROT_WRITE, UNRESERVED, -1, 0);
        if (mapping->copy != MAP_FAILED)
            copy_words(mapping->copy, mapping->base, mapping->len / sizeof(uint64_t));
    }
}

static void after_fork_in_parent(void)
{
    list_for_each (node, &mappings) {
        struct mapping *mapping = container_of(node, struct mapping, node);
        if (mapping->copy != MAP_FAILED)
            munmap(mapping->copy, mapping->len);
    }
    pthread_mutex_unlock(&lock);
}

/* Another library's fork handler may have mapped something in the hole, so it is claimed first. */
static void move_into_place(const struct mapping *mapping)
{
    void *hole = mmap(mapping->base, mapping->len, PROT_NONE, UNRESERVED, -1, 0);
    if (hole == mapping->base)
        mremap(mapping->copy, mapping->len, mapping->len, MREMAP_MAYMOVE | MREMAP_FIXED, hole);
}

static void after_fork_in_child(void)
{
    list_for_each (node, &mappings) {
        struct mapping *mapping = container_of(node, struct mapping, node);
        if (mapping->copy != MAP_FAILED)
            move_into_place(mapping);
        free(mapping);
    }
    list_init(&mappings);
    pthread_mutex_unlock(&lock);
}

static void install_handlers(void)
{
    atfork_error = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int fork_copy_add(void *base, size_t len)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    struct mapping *mapping = atfork_error ? NULL : malloc(sizeof(*mapping));
    if (!mapping)
        return fail(-ENOMEM, "out of memory for the list of mappings");
    *mapping = (struct mapping){.base = base, .len = len};
    pthread_mutex_lock(&lock);
    madvise(base, len, MADV_DONTFORK);
    list_append(&mappings, &mapping->node);
    pthread_mutex_unlock(&lock);
    return 0; /* NOLINT(clang-analyzer-unix.Malloc): the list has it */
}

void fork_copy_remove(const void *base)
{
    struct mapping *found = NULL;
    pthread_mutex_lock(&lock);
    list_for_each (node, &mappings)
        if (container_of(node, struct mapping, node)->base == base)
            found = container_of(node, struct mapping, node);
    if (found)
        list_remove(&found->node);
    pthread_mutex_unlock(&lock);
    free(found);
}
