#include "shm/closer.h"

#include "base/compiler.h"
#include "base/error.h"
#include "base/thread.h"
#include "base/thread_pool.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct closer {
    struct thread_pool *pool;
    atomic_size_t backlog;
    pthread_mutex_t lock;
    pthread_cond_t progress;
    bool has_thread;
    struct job first_job;
};

struct close_batch {
    struct job job;
    struct closer *closer;
    size_t count;
    int fds[];
};

struct closer *closer_new(void)
{
    struct closer *closer = calloc(1, sizeof(*closer));
    if (!closer || !(closer->pool = thread_pool_new("verve-closer", CLOSER_THREADS))) {
        free(closer);
        return fail(NULL, "out of memory for the shared-memory link");
    }
    pthread_mutex_init(&closer->lock, NULL);
    pthread_cond_init(&closer->progress, NULL);
    return closer;
}

static void *finish(void *arg)
{
    struct closer *closer = arg;
    pthread_mutex_lock(&closer->lock); /* closer_destroy may still hold it */
    pthread_mutex_unlock(&closer->lock);
    thread_pool_destroy(closer->pool);
    pthread_cond_destroy(&closer->progress);
    pthread_mutex_destroy(&closer->lock);
    free(closer);
    return NULL;
}

void closer_destroy(struct closer *closer)
{
    struct timespec limit;
    clock_gettime(CLOCK_MONOTONIC, &limit);
    limit.tv_sec++;
    pthread_mutex_lock(&closer->lock);
    while (closer->backlog &&
           !pthread_cond_clockwait(&closer->progress, &closer->lock, CLOCK_MONOTONIC, &limit))
        continue;
    bool is_stuck = closer->backlog;
    pthread_t thread;
    if (is_stuck && !thread_start(&thread, "verve-closer", finish, closer))
        pthread_detach(thread);
    pthread_mutex_unlock(&closer->lock);
    if (is_stuck)
        thread_keep_code_loaded();
    else
        finish(closer);
}

size_t closer_backlog(const struct closer *closer)
{
    return closer->backlog;
}

static void do_nothing(struct job *job)
{
    (void)job;
}

/* A pool that has a thread takes every job. */
static bool start_thread(struct closer *closer)
{
    pthread_mutex_lock(&closer->lock);
    if (!closer->has_thread) {
        closer->first_job.run = do_nothing;
        closer->has_thread = !thread_pool_submit(closer->pool, &closer->first_job);
    }
    bool has_thread = closer->has_thread;
    pthread_mutex_unlock(&closer->lock);
    return has_thread;
}

static void close_all(struct job *job)
{
    struct close_batch *batch = container_of(job, struct close_batch, job);
    struct closer *closer = batch->closer;
    for (size_t i = 0; i < batch->count; i++)
        close(batch->fds[i]);
    pthread_mutex_lock(&closer->lock);
    closer->backlog -= batch->count;
    pthread_cond_signal(&closer->progress);
    pthread_mutex_unlock(&closer->lock);
    free(batch);
}

struct close_batch *close_batch_new(struct closer *closer, size_t room)
{
    if (!start_thread(closer))
        return NULL;
    struct close_batch *batch = malloc(sizeof(*batch) + room * sizeof(batch->fds[0]));
    if (!batch)
        return fail(NULL, "out of memory for a path");
    *batch = (struct close_batch){.job.run = close_all, .closer = closer};
    return batch;
}

void close_batch_add(struct close_batch *batch, int fd)
{
    if (fd >= 0)
        batch->fds[batch->count++] = fd;
}

void close_batch_submit(struct close_batch *batch)
{
    if (!batch || !batch->count) {
        free(batch);
        return;
    }
    batch->closer->backlog += batch->count;
    thread_pool_submit(batch->closer->pool, &batch->job);
}
