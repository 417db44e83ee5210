/* A test may fork beside a thread that is inside the allocator. */
#include <criterion/criterion.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static atomic_bool started, finished;
static pthread_mutex_t hold = PTHREAD_MUTEX_INITIALIZER;

static void allocate_many(void)
{
    for (int i = 0; i < 20000; i++) {
        void *volatile block = malloc(8192);
        free(block);
    }
}

static void *allocate_then_sleep(void *arg)
{
    started = true;
    allocate_many();
    finished = true;
    pthread_mutex_lock(&hold);
    pthread_mutex_unlock(&hold);
    return arg;
}

Test(fork, waits_for_a_busy_thread)
{
    pthread_t thread;
    pthread_mutex_lock(&hold);
    cr_assert_eq(pthread_create(&thread, NULL, allocate_then_sleep, NULL), 0);
    while (!started)
        usleep(100);
    pid_t child = fork();
    if (child == 0) {
        if (finished)
            allocate_many();
        _exit(!finished);
    }
    pthread_mutex_unlock(&hold);
    pthread_join(thread, NULL);
    int status = -1;
    cr_assert_eq(waitpid(child, &status, 0), child);
    cr_assert_eq(status, 0);
}
