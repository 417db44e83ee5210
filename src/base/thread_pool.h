/* Threads for work that may block. They start on demand and sleep when idle. */
#ifndef VERVE_BASE_THREAD_POOL_H
#define VERVE_BASE_THREAD_POOL_H

#include "base/list.h"

struct job {
    struct list link;
    void (*run)(struct job *job); /* on one of the pool's threads; may free `job` */
};

struct thread_pool;

/* `name` must outlive the pool. */
struct thread_pool *thread_pool_new(const char *name, unsigned max_threads);

/* Any thread. Jobs start in order. Fails only if the pool has no thread and cannot start one. */
int thread_pool_submit(struct thread_pool *pool, struct job *job);

/* Finishes every submitted job first. Harmless on NULL. */
void thread_pool_destroy(struct thread_pool *pool);

#endif
