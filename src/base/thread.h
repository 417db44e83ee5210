#ifndef VERVE_BASE_THREAD_H
#define VERVE_BASE_THREAD_H

#include <pthread.h>

/* Starts a thread with every signal blocked, in the ordinary scheduling class and free to run on
 * any CPU that the process may use, so that a creator that polls cannot starve it. `name` is at
 * most 15 bytes. */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *arg);

/* For threads that may outlive the last endpoint: dlclose no longer unmaps the shared object that
 * holds this code. Takes the loader's lock, so hold no other. */
void thread_keep_code_loaded(void);

#endif
