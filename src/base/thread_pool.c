#include "base/thread_pool.h"

#include "base/error.h"
#include "base/thread.h"

#include <stdlib.h>

struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list jobs;
    const char *name;
    unsigned unfinished; /* jobs queued or running */
    unsigned thread_count, max_threads;
    bool stopping;
    pthread_t threads[];
};

struct thread_pool *thread_pool_new(const char *name, unsigned max_threads)
{
    struct thread_pool *pool = calloc(1, sizeof(*pool) + max_threads * sizeof(pthread_t));
    if (!pool)
        return fail(NULL, "out of memory for the %s threads", name);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    list_init(&pool->jobs);
    pool->name = name;
    pool->max_threads = max_threads;
    return pool;
}

static void *work(void *arg)
{
    struct thread_pool *pool = arg;
    pthread_mutex_lock(&pool->lock);
    for (;;) {
        while (list_empty(&pool->jobs) && !pool->stopping)
            pthread_cond_wait(&pool->wake, &pool->lock);
        if (list_empty(&pool->jobs))
            break;
        struct job *job = container_of(pool->jobs.next, struct job, link);
        list_remove(&job->link);
        pthread_mutex_unlock(&pool->lock);
        job->run(job);
        pthread_mutex_lock(&pool->lock);
        pool->unfinished--;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

int thread_pool_submit(struct thread_pool *pool, struct job *job)
{
    int error = 0;
    pthread_mutex_lock(&pool->lock);
    if (pool->unfinished >= pool->thread_count && pool->thread_count < pool->max_threads) {
        error = thread_start(&pool->threads[pool->thread_count], pool->name, work, pool);
        pool->thread_count += !error;
    }
    if (pool->thread_count) {
        error = 0;
        pool->unfinished++;
        list_append(&pool->jobs, &job->link);
        pthread_cond_signal(&pool->wake);
    }
    pthread_mutex_unlock(&pool->lock);
    return error;
}

void thread_pool_destroy(struct thread_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
