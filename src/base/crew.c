#include "base/crew.h"

#include "base/error.h"
#include "base/thread.h"

#include <stdlib.h>

struct crew {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct list jobs;
    const char *name;
    unsigned unfinished; /* jobs queued or running */
    unsigned thread_count, max_threads;
    bool stopping;
    pthread_t threads[];
};

struct crew *crew_new(const char *name, unsigned max_threads)
{
    struct crew *crew = calloc(1, sizeof(*crew) + max_threads * sizeof(pthread_t));
    if (!crew)
        return fail(NULL, "out of memory for the %s threads", name);
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->wake, NULL);
    list_init(&crew->jobs);
    crew->name = name;
    crew->max_threads = max_threads;
    return crew;
}

static void *work(void *arg)
{
    struct crew *crew = arg;
    pthread_mutex_lock(&crew->lock);
    for (;;) {
        while (list_empty(&crew->jobs) && !crew->stopping)
            pthread_cond_wait(&crew->wake, &crew->lock);
        if (list_empty(&crew->jobs))
            break;
        struct job *job = container_of(crew->jobs.next, struct job, link);
        list_remove(&job->link);
        pthread_mutex_unlock(&crew->lock);
        job->run(job);
        pthread_mutex_lock(&crew->lock);
        crew->unfinished--;
    }
    pthread_mutex_unlock(&crew->lock);
    return NULL;
}

int crew_submit(struct crew *crew, struct job *job)
{
    int error = 0;
    pthread_mutex_lock(&crew->lock);
    if (crew->unfinished >= crew->thread_count && crew->thread_count < crew->max_threads) {
        error = thread_start(&crew->threads[crew->thread_count], crew->name, work, crew);
        crew->thread_count += !error;
    }
    if (crew->thread_count) {
        error = 0;
        crew->unfinished++;
        list_append(&crew->jobs, &job->link);
        pthread_cond_signal(&crew->wake);
    }
    pthread_mutex_unlock(&crew->lock);
    return error;
}

void crew_destroy(struct crew *crew)
{
    if (!crew)
        return;
    pthread_mutex_lock(&crew->lock);
    crew->stopping = true;
    pthread_cond_broadcast(&crew->wake);
    pthread_mutex_unlock(&crew->lock);
    for (unsigned i = 0; i < crew->thread_count; i++)
        pthread_join(crew->threads[i], NULL);
    pthread_cond_destroy(&crew->wake);
    pthread_mutex_destroy(&crew->lock);
    free(crew);
}
