#ifndef VERVE_BASE_THREAD_H
#define VERVE_BASE_THREAD_H

#include <pthread.h>

/* Starts a thread with every signal blocked, free to run on any CPU that the process may use, so
 * that it does not share the core that its creator is pinned to. `name` is at most 15 bytes. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

#endif
