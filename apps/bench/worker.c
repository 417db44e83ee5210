#include "worker.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/sysfs.h"
#include "common/app.h"
#include "console.h"
#include "cores.h"
#include "gpu.h"

static int refused(int error)
{
    bool misconfigured = error == -EINVAL || error == -ENODEV || error == -ENOENT;

    say("%s", verve_errmsg());
    return misconfigured ? APP_BAD_USAGE : APP_FAILED;
}

/* A benchmark measures the network, also to a server on this host. It uses shm only if that is in
 * a list, and is all of the list or there is no device. */
static int keep_to_network(struct worker *worker, const verve_config *config)
{
    char transports[64] = "";
    bool has_device = worker->info.device[0];
    verve_config_get(config, "transports", transports, sizeof(transports));
    char *shm = strstr(transports, ", shm"); /* it comes last */
    if (strcmp(transports, "auto") == 0)
        snprintf(transports, sizeof(transports), has_device ? "ib" : "udp");
    else if (shm && has_device)
        *shm = '\0';
    else
        return 0;
    worker->session_keys = verve_config_new();
    return worker->session_keys ? verve_config_set(worker->session_keys, "transports", transports)
                                : -ENOMEM;
}

int workers_open(struct worker **workers, const struct options *options)
{
    size_t bytes = (size_t)options->threads * sizeof(**workers);

    *workers = aligned_alloc(_Alignof(struct worker), bytes);
    if (!*workers)
        return app_error(APP_FAILED, "out of memory");
    memset(*workers, 0, bytes);
    int status = options->gpu == NO_GPU ? APP_OK : gpu_open(options->gpu);
    if (status != APP_OK)
        return status;
    for (int i = 0; i < options->threads; i++) {
        struct worker *worker = &(*workers)[i];
        const verve_config *config = options->nics[i % options->nic_count];
        int error = verve_open(&worker->endpoint, config);
        if (!error)
            error = verve_describe(worker->endpoint, &worker->info, sizeof(worker->info));
        if (!error && gpu_is_open())
            error = verve_set_copier(worker->endpoint, gpu_copy, NULL);
        if (!error)
            error = keep_to_network(worker, config);
        if (error)
            return refused(error);
        worker->core = NO_CORE;
        worker->service.endpoint = worker->endpoint;
    }
    return APP_OK;
}

void workers_close(struct worker *workers, int count)
{
    for (int i = 0; workers && i < count && workers[i].endpoint; i++) {
        verve_config_free(workers[i].session_keys);
        service_stop(&workers[i].service);
        verve_close(workers[i].endpoint);
    }
    free(workers);
}

int worker_listen(struct worker *worker, const char *address)
{
    int error = service_start(&worker->service);

    if (!error)
        error = verve_listen(worker->endpoint, address);
    if (!error)
        error = verve_describe(worker->endpoint, &worker->info, sizeof(worker->info));
    return error ? refused(error) : APP_OK;
}

void workers_pin(struct worker *workers, struct options *options, const cpu_set_t *taken)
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
        topology_read(&topology, workers[i].info.numa_node);
        workers[i].core = take_core(&vacant, &topology);
    }
}

static void *run_job(void *arg)
{
    struct worker *worker = arg;

    verve_attach(worker->endpoint);
    worker->job(worker->arg);
    verve_detach(worker->endpoint);
    return NULL;
}

static int start_thread(struct worker *worker)
{
    pthread_attr_t attributes;
    int error = pthread_attr_init(&attributes);

    if (error)
        return error;
    if (worker->core != NO_CORE) {
        cpu_set_t core;
        CPU_ZERO(&core);
        CPU_SET(worker->core, &core);
        error = pthread_attr_setaffinity_np(&attributes, sizeof(core), &core);
    }
    if (!error)
        error = pthread_create(&worker->thread, &attributes, run_job, worker);
    pthread_attr_destroy(&attributes);
    return error;
}

int worker_start(struct worker *worker, void (*job)(void *arg), void *arg)
{
    int error = verve_detach(worker->endpoint);

    if (error)
        return refused(error);
    worker->job = job;
    worker->arg = arg;
    error = start_thread(worker);
    if (!error)
        return APP_OK;
    verve_attach(worker->endpoint);
    say("cannot start a thread: %s", strerror(error));
    return APP_FAILED;
}

bool worker_join(struct worker *worker, int64_t timeout_ns)
{
    struct timespec until;

    clock_gettime(CLOCK_REALTIME, &until);
    timeout_ns += until.tv_nsec;
    until.tv_sec += timeout_ns / 1000000000;
    until.tv_nsec = timeout_ns % 1000000000;
    if (pthread_timedjoin_np(worker->thread, NULL, &until) != 0)
        return false;
    verve_attach(worker->endpoint);
    return true;
}

const char *machine_id(void)
{
    static char id[40];

    sysfs_read("/proc/sys/kernel/random/boot_id", id, sizeof(id));
    return id;
}
