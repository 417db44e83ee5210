#include "server.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/app.h"
#include "console.h"
#include "cores.h"
#include "meeting.h"
#include "station.h"
#include "stop.h"
#include "ticks.h"

/* How long a server spins after its last work. It spans the gaps between a client's steps. */
#define LINGER_SECONDS  0.2
#define POLLS_PER_CHECK 256
#define JOIN_NS         3600000000000

static atomic_bool loop_failed;

static int spin_until_quiet(verve_endpoint *endpoint)
{
    uint64_t linger = ticks_from_seconds(LINGER_SECONDS);
    uint64_t last_work = ticks_now();

    while (!stop_requested()) {
        bool worked = false;
        for (int i = 0; i < POLLS_PER_CHECK; i++) {
            int work = verve_poll(endpoint);
            if (work < 0)
                return work;
            worked |= work > 0;
        }
        if (worked)
            last_work = ticks_now();
        else if (ticks_now() - last_work > linger)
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
static char *compose_hello(const struct station *stations, int count)
{
    json_t *cores = json_array();

    for (int i = 0; i < count; i++)
        if (stations[i].core != NO_CORE)
            json_array_append_new(cores, json_integer(stations[i].core));
    json_t *hello = json_pack("{s:s,s:o}", "machine", machine_id(), "cores", cores);
    char *text = json_dumps(hello, JSON_COMPACT);
    json_decref(hello);
    return text;
}

/* Later threads join the address that the first ones got, which matters for port 0. */
static int listen_everywhere(struct station *stations, const struct options *options,
                             const char *hello)
{
    int count = options->addresses.count, status = APP_OK;

    for (int i = 0; status == APP_OK && i < options->threads; i++) {
        stations[i].service.hello = hello;
        status = station_listen(&stations[i], i < count ? options->addresses.items[i]
                                                        : stations[i % count].info.address);
    }
    return status;
}

static int announce(const struct station *stations, const struct options *options)
{
    json_t *addresses = json_array();

    for (int i = 0; i < options->addresses.count; i++) {
        const struct verve_endpoint_info *info = &stations[i].info;
        json_array_append_new(addresses, json_string(info->address));
        if (options->format == FORMAT_JSON)
            continue;
        if (info->device[0])
            printf("Serving at %s on %s:%d, GID %s\n", info->address, info->device, info->port,
                   info->gid);
        else
            printf("Serving at %s on UDP\n", info->address);
    }
    json_t *line = json_pack("{s:o}", "addresses", addresses);
    if (options->format == FORMAT_JSON && json_dumpf(line, stdout, JSON_COMPACT) == 0)
        putchar('\n');
    json_decref(line);
    return app_finish(APP_OK);
}

static int run_threads(struct station *stations, const struct options *options)
{
    int started = 0, status = APP_OK;

    while (status == APP_OK && started < options->threads) {
        struct station *station = &stations[started];
        status = station_start(station, options->events ? serve_sleeping : serve_spinning,
                               station->endpoint);
        started += status == APP_OK;
    }
    if (status == APP_OK)
        status = announce(stations, options);
    if (status != APP_OK)
        atomic_store(&stop_flag, true);
    for (int i = 0; i < started; i += station_join(&stations[i], JOIN_NS))
        continue;
    meeting_end();
    return atomic_load(&loop_failed) ? APP_FAILED : status;
}

int serve(struct options *options)
{
    const cpu_set_t none = {0};
    struct station *stations;
    char *hello = NULL;
    int status = stations_open(&stations, options);

    if (status == APP_OK) {
        stations_pin(stations, options, &none);
        hello = compose_hello(stations, options->threads);
        status = hello ? listen_everywhere(stations, options, hello)
                       : app_error(APP_FAILED, "out of memory");
    }
    if (status == APP_OK)
        status = run_threads(stations, options);
    stations_close(stations, options->threads);
    free(hello);
    return status;
}
