/*
 * bench-service: what another thread, a pool, a trace and an observer each add to a lone call. One
 * endpoint calls itself through shared memory, so that little else is in the figures. It needs two
 * idle cores.
 */
#include "base/clock.h"
#include "verve.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define SAMPLES 50000

static void echo(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    verve_reply(request, data, len);
}

static void check(int error)
{
    if (!error)
        return;
    fprintf(stderr, "%s\n", verve_errmsg());
    exit(1);
}

static int compare(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

static void measure(const char *title, verve_session *session, bool traced)
{
    static int64_t times[SAMPLES];
    static const char request[32];
    struct verve_call call = {.method = 1, .request = request, .request_len = sizeof(request)};
    for (int i = 0; i < SAMPLES; i++) {
        int64_t began = clock_now();
        if (traced)
            check(
                verve_set_trace(&call, "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"));
        check(verve_invoke(session, &call));
        times[i] = clock_now() - began;
    }
    qsort(times, SAMPLES, sizeof(times[0]), compare);
    printf("%-24s %5lld ns\n", title, (long long)times[SAMPLES / 2]);
}

int main(void)
{
    verve_config *config = verve_config_new();
    verve_endpoint *endpoint;
    verve_session *session;
    verve_session *pool;
    struct verve_endpoint_info info;
    clock_init();
    check(!config || verve_config_set(config, "transports", "shm") ||
          verve_config_set(config, "spin", "10ms"));
    check(verve_open(&endpoint, config));
    check(verve_handle(endpoint, 1, echo, NULL, 0) || verve_listen(endpoint, "127.0.0.1:0"));
    check(verve_describe(endpoint, &info, sizeof(info)));
    check(verve_connect(endpoint, info.address, NULL, &session));
    check(verve_connect_pool(endpoint, info.address, NULL, &pool));

    measure("plain", session, false);
    measure("through a pool", pool, false);
    measure("with a trace", session, true);
    check(verve_start(endpoint));
    measure("from another thread", session, false);
    check(verve_attach(endpoint) || verve_observe(endpoint, NULL, NULL));
    measure("observed at both ends", session, false);
    verve_config_free(config);
    return verve_close(endpoint);
}
