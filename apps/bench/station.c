#include "station.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/sysfs.h"
#include "common/app.h"
#include "console.h"
#include "cores.h"

static int refused(int error)
{
    bool misconfigured = error == -EINVAL || error == -ENODEV || error == -ENOENT;

    say("%s", verve_errmsg());
    return misconfigured ? APP_BAD_USAGE : APP_FAILED;
}

int stations_open(struct station **stations, const struct options *options)
{
    size_t bytes = (size_t)options->threads * sizeof(**stations);

    *stations = aligned_alloc(_Alignof(struct station), bytes);
    if (!*stations)
        return app_error(APP_FAILED, "out of memory");
    memset(*stations, 0, bytes);
    for (int i = 0; i < options->threads; i++) {
        struct station *station = &(*stations)[i];
        int error = verve_open(&station->endpoint, options->nics[i % options->nic_count]);
        if (!error)
            error = verve_describe(station->endpoint, &station->info, sizeof(station->info));
        if (error)
            return refused(error);
        station->core = NO_CORE;
        station->service.endpoint = station->endpoint;
    }
    return APP_OK;
}

void stations_close(struct station *stations, int count)
{
    for (int i = 0; stations && i < count && stations[i].endpoint; i++) {
        terms_clear(&stations[i].service.terms);
        verve_close(stations[i].endpoint);
    }
    free(stations);
}

int station_listen(struct station *station, const char *address)
{
    int error = service_start(&station->service);

    if (!error)
        error = verve_listen(station->endpoint, address);
    if (!error)
        error = verve_describe(station->endpoint, &station->info, sizeof(station->info));
    return error ? refused(error) : APP_OK;
}

void stations_pin(struct station *stations, struct options *options, const cpu_set_t *taken)
{
    cpu_set_t vacant;

    CPU_AND(&vacant, &options->cores, taken);
    CPU_XOR(&vacant, &vacant, &options->cores);
    if (CPU_COUNT(&vacant) < options->threads) {
        if (!options->events)
            say("there is no free core for every thread, so they will sleep as with --events");
        options->events = true;
        return;
    }
    for (int i = 0; options->pinned && i < options->threads; i++) {
        struct topology topology;
        topology_read(&topology, stations[i].info.numa_node);
        stations[i].core = take_core(&vacant, &topology);
    }
}

static void *run_job(void *arg)
{
    struct station *station = arg;

    verve_attach(station->endpoint);
    station->job(station->arg);
    verve_detach(station->endpoint);
    return NULL;
}

static int start_thread(struct station *station)
{
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);

    if (error)
        return error;
    if (station->core != NO_CORE) {
        cpu_set_t core;
        CPU_ZERO(&core);
        CPU_SET(station->core, &core);
        error = pthread_attr_setaffinity_np(&attributes, sizeof(core), &core);
    }
    if (!error)
        error = pthread_create(&station->thread, &attributes, run_job, station);
    pthread_attr_destroy(&attributes);
    return error;
}

int station_start(struct station *station, void (*job)(void *arg), void *arg)
{
    int error = verve_detach(station->endpoint);

    if (error)
        return refused(error);
    station->job = job;
    station->arg = arg;
    error = start_thread(station);
    if (!error)
        return APP_OK;
    verve_attach(station->endpoint);
    say("cannot start a thread: %s", strerror(error));
    return APP_FAILED;
}

bool station_join(struct station *station, int64_t timeout_ns)
{
    struct timespec until;

    clock_gettime(CLOCK_REALTIME, &until);
    timeout_ns += until.tv_nsec;
    until.tv_sec += timeout_ns / 1000000000;
    until.tv_nsec = timeout_ns % 1000000000;
    if (pthread_timedjoin_np(station->thread, NULL, &until) != 0)
        return false;
    verve_attach(station->endpoint);
    return true;
}

const char *machine_id(void)
{
    static char id[40];

    sysfs_read("/proc/sys/kernel/random/boot_id", id, sizeof(id));
    return id;
}
