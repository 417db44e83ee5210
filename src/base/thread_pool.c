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
    struct thread_pool *thread_pool =
        calloc(1, sizeof(*thread_pool) + max_threads * sizeof(pthread_t));
    if (!thread_pool)
        return fail(NULL, "out of memory for the %s threads", name);
    pthread_mutex_init(&thread_pool->lock, NULL);
    pthread_cond_init(&thread_pool->wake, NULL);
    list_init(&thread_pool->jobs);
    thread_pool->name = name;
    thread_pool->max_threads = max_threads;
    return thread_pool;
}

static void *work(void *arg)
{
    struct thread_pool *thread_pool = arg;
    pthread_mutex_lock(&thread_pool->lock);
    for (;;) {
        while (list_empty(&thread_pool->jobs) && !thread_pool->stopping)
            pthread_cond_wait(&thread_pool->wake, &thread_pool->lock);
        if (list_empty(&thread_pool->jobs))
            break;
        struct job *job = container_of(thread_pool->jobs.next, struct job, link);
        list_remove(&job->link);
        pthread_mutex_unlock(&thread_pool->lock);
        job->run(job);
        pthread_mutex_lock(&thread_pool->lock);
        thread_pool->unfinished--;
    }
    pthread_mutex_unlock(&thread_pool->lock);
    return NULL;
}

int thread_pool_submit(struct thread_pool *thread_pool, struct job *job)
{
    int error = 0;
    pthread_mutex_lock(&thread_pool->lock);
    if (thread_pool->unfinished >= thread_pool->thread_count &&
        thread_pool->thread_count < thread_pool->max_threads) {
        error = thread_start(&thread_pool->threads[thread_pool->thread_count], thread_pool->name,
                             work, thread_pool);
        thread_pool->thread_count += !error;
    }
    if (thread_pool->thread_count) {
        error = 0;
        thread_pool->unfinished++;
        list_append(&thread_pool->jobs, &job->link);
        pthread_cond_signal(&thread_pool->wake);
    }
    pthread_mutex_unlock(&thread_pool->lock);
    return error;
}

void thread_pool_destroy(struct thread_pool *thread_pool)
{
    if (!thread_pool)
        return;
    pthread_mutex_lock(&thread_pool->lock);
    thread_pool->stopping = true;
    pthread_cond_broadcast(&thread_pool->wake);
    pthread_mutex_unlock(&thread_pool->lock);
    for (unsigned i = 0; i < thread_pool->thread_count; i++)
        pthread_join(thread_pool->threads[i], NULL);
    pthread_cond_destroy(&thread_pool->wake);
    pthread_mutex_destroy(&thread_pool->lock);
    free(thread_pool);
}
