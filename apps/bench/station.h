/* An endpoint and the thread that drives it. Between threads the endpoint has no owner. */
#ifndef VERVE_BENCH_STATION_H
#define VERVE_BENCH_STATION_H

#include <pthread.h>

#include "options.h"
#include "service.h"

struct station {
    _Alignas(64) verve_endpoint *endpoint;
    struct service service;
    struct verve_endpoint_info info;
    int core; /* or NO_CORE */
    pthread_t thread;
    void (*job)(void *arg);
    void *arg;
};

/* Those that return int give an exit status, and have printed the cause of a failure. */

/* One for each of options->threads, owned by the caller. stations_close follows in any case. */
int stations_open(struct station **stations, const struct options *options);
void stations_close(struct station *stations, int count);

/* Also fills info.address. */
int station_listen(struct station *station, const char *address);

/* Gives each station a core of options->cores that is not `taken`. Where there are too few, it
 * pins none and turns options->events on, since spinning threads would starve each other. */
void stations_pin(struct station *stations, struct options *options, const cpu_set_t *taken);

/* Hands the endpoint to a new thread on the station's core, which runs `job`. */
int station_start(struct station *station, void (*job)(void *arg), void *arg);

/* Waits up to `timeout_ns` for the job, and then takes the endpoint back. */
bool station_join(struct station *station, int64_t timeout_ns);

/* The same for processes of one running kernel, which share its cores. */
const char *machine_id(void);

#endif
