#include "server.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "barrier.h"
#include "common/app.h"
#include "console.h"
#include "cores.h"
#include "gpu.h"
#include "protocol.h"
#include "stop.h"
#include "timing.h"
#include "worker.h"

/* How long a server spins after its last work. It spans the gaps between a client's steps. */
#define LINGER_SECONDS  0.2
#define POLLS_PER_CHECK 256
#define JOIN_NS         3600000000000

#define DRAIN_NS 10000000000

static atomic_bool loop_failed;
static bool drains;
static uint64_t work_ns;

static void work_and_echo(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    if (work_ns)
        nanosleep(&(struct timespec){(time_t)(work_ns / SECOND), (long)(work_ns % SECOND)}, NULL);
    verve_reply(request, data, len);
}

static int spin_until_quiet(verve_endpoint *endpoint)
{
    uint64_t linger = ns_from_seconds(LINGER_SECONDS);
    uint64_t last_work = now_ns();

    while (!stop_requested()) {
        bool worked = false;
        for (int i = 0; i < POLLS_PER_CHECK; i++) {
            int work = verve_poll(endpoint);
            if (work < 0)
                return work;
            worked |= work > 0;
        }
        if (worked)
            last_work = now_ns();
        else if (now_ns() - last_work > linger)
            break;
    }
    return 0;
}

static void run_loop(verve_endpoint *endpoint, bool spins)
{
    while (!stop_requested()) {
        int work = verve_wait(endpoint, STOP_CHECK_NS);
        if (work > 0 && spins)
            work = spin_until_quiet(endpoint);
        if (work < 0 && work != -EINTR) {
            say("%s", verve_errmsg());
            atomic_store(&loop_failed, true);
            atomic_store(&stop_flag, true);
        }
    }
    if (drains && verve_drain(endpoint, DRAIN_NS))
        say("%s", verve_errmsg());
}

static void serve_spinning(void *endpoint)
{
    run_loop(endpoint, true);
}

static void serve_sleeping(void *endpoint)
{
    run_loop(endpoint, false);
}

/* Tells a client on this machine which cores to keep off. The caller frees it. */
static char *compose_hello(const struct worker *workers, int count)
{
    json_t *cores = json_array();

    for (int i = 0; i < count; i++)
        if (workers[i].core != NO_CORE)
            json_array_append_new(cores, json_integer(workers[i].core));
    json_t *hello =
        json_pack("{s:s,s:o,s:b}", "machine", machine_id(), "cores", cores, "gpu", gpu_is_open());
    char *text = json_dumps(hello, JSON_COMPACT);
    json_decref(hello);
    return text;
}

/* Later threads join the address that the first ones got, which matters for port 0. */
static int listen_everywhere(struct worker *workers, const struct options *options,
                             const char *hello)
{
    int count = options->addresses.count, status = APP_OK;

    for (int i = 0; status == APP_OK && i < options->threads; i++) {
        workers[i].service.hello = hello;
        if (verve_handle(workers[i].endpoint, METHOD_WORK, work_and_echo, NULL,
                         work_ns ? VERVE_HANDLER_SLOW : 0))
            return app_error(APP_FAILED, "%s", verve_errmsg());
        status = worker_listen(&workers[i], i < count ? options->addresses.items[i]
                                                      : workers[i % count].info.address);
    }
    return status;
}

static int announce(const struct worker *workers, const struct options *options)
{
    json_t *addresses = json_array();

    for (int i = 0; i < options->addresses.count; i++) {
        const struct verve_endpoint_info *info = &workers[i].info;
        json_array_append_new(addresses, json_string(info->address));
        if (options->format == FORMAT_JSON)
            continue;
        if (info->device[0])
            printf("Serving at %s on %s:%d, GID %s\n", info->address, info->device, info->port,
                   info->gid);
        else
            printf("Serving at %s on %s\n", info->address,
                   info->preferred == VERVE_TRANSPORT_SHM ? "shared memory" : "UDP");
    }
    json_t *line = json_pack("{s:o}", "addresses", addresses);
    if (options->format == FORMAT_JSON && json_dumpf(line, stdout, JSON_COMPACT) == 0)
        putchar('\n');
    json_decref(line);
    return app_finish(APP_OK);
}

static int run_threads(struct worker *workers, const struct options *options)
{
    int started = 0, status = APP_OK;

    while (status == APP_OK && started < options->threads) {
        struct worker *worker = &workers[started];
        status = worker_start(worker, options->events ? serve_sleeping : serve_spinning,
                              worker->endpoint);
        started += status == APP_OK;
    }
    if (status == APP_OK)
        status = announce(workers, options);
    if (status != APP_OK)
        atomic_store(&stop_flag, true);
    for (int i = 0; i < started; i += worker_join(&workers[i], JOIN_NS))
        continue;
    barrier_abort();
    return atomic_load(&loop_failed) ? APP_FAILED : status;
}

int serve(struct options *options)
{
    const cpu_set_t none = {0};
    struct worker *workers;
    char *hello = NULL;
    int status = workers_open(&workers, options);

    drains = options->drains;
    work_ns = ns_from_seconds(options->work);
    if (status == APP_OK) {
        workers_pin(workers, options, &none);
        hello = compose_hello(workers, options->threads);
        status = hello ? listen_everywhere(workers, options, hello)
                       : app_error(APP_FAILED, "out of memory");
    }
    if (status == APP_OK)
        status = run_threads(workers, options);
    workers_close(workers, options->threads);
    free(hello);
    return status;
}
