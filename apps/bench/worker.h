/* An endpoint and the thread that drives it. Between threads the endpoint has no owner. */
#ifndef VERVE_BENCH_WORKER_H
#define VERVE_BENCH_WORKER_H

#include <pthread.h>

#include "options.h"
#include "service.h"

struct worker {
    _Alignas(64) verve_endpoint *endpoint;
    struct service service;
    struct verve_endpoint_info info;
    verve_config *session_keys; /* for verve_connect; may be NULL */
    int core;                   /* or NO_CORE */
    pthread_t thread;
    void (*job)(void *arg);
    void *arg;
};

/* Those that return int give an exit status, and have printed the cause of a failure. */

/* One for each of options->threads, owned by the caller. workers_close follows in any case. */
int workers_open(struct worker **workers, const struct options *options);
void workers_close(struct worker *workers, int count);

/* Also fills info.address. */
int worker_listen(struct worker *worker, const char *address);

/* Gives each worker a core of options->cores that is not `taken`. Where there are too few, it
 * pins none and turns options->events on, since spinning threads would starve each other. */
void workers_pin(struct worker *workers, struct options *options, const cpu_set_t *taken);

/* Hands the endpoint to a new thread on the worker's core, which runs `job`. */
int worker_start(struct worker *worker, void (*job)(void *arg), void *arg);

/* Waits up to `timeout_ns` for the job, and then takes the endpoint back. */
bool worker_join(struct worker *worker, int64_t timeout_ns);

/* The same for processes of one running kernel, which share its cores. */
const char *machine_id(void);

#endif
