/* Prints figures for docs/performance.md. It uses UD, unless VERVE_TRANSPORTS says otherwise. */
#include "crowd.h"

#include <dirent.h>
#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define SESSIONS_EACH 20
#define SAMPLES       4001
#define BATCH         50 /* sessions opened or closed at once */

/* A client and a server that this thread polls in turn. */
struct pair {
    verve_endpoint *client, *server;
    verve_session *session;
    char address[64];
};

static uint64_t counter(verve_endpoint *endpoint, enum verve_counter which)
{
    uint64_t values[VERVE_COUNTER_COUNT];
    check(verve_counters(endpoint, values, VERVE_COUNTER_COUNT));
    return values[which];
}

static double heap_bytes(void)
{
    struct mallinfo2 heap = mallinfo2();
    return (double)(heap.uordblks + heap.hblkhd);
}

static int descriptors(void)
{
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (folder && readdir(folder))
        count++;
    check(!folder || closedir(folder));
    return count;
}

static void count_down(struct verve_call *call)
{
    check(call->status);
    --*(int *)call->arg;
}

static double time_call(const struct pair *pair)
{
    static const char request[32];
    int left = 1;
    struct verve_call call = {
        .method = ECHO, .request = request, .request_len = 32, .done = count_down, .arg = &left};
    double start = now_ns();
    check(verve_submit(pair->session, &call));
    while (left) {
        verve_poll(pair->client);
        verve_poll(pair->server);
    }
    return now_ns() - start;
}

static struct pair pair_open(void)
{
    struct pair pair = {.client = open_patient("auto"), .server = open_patient("auto")};
    serve(pair.server, pair.address);
    check(verve_connect(pair.client, pair.address, NULL, &pair.session));
    time_call(&pair);
    return pair;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double percentile(double *samples, int count, int percent)
{
    qsort(samples, (size_t)count, sizeof(*samples), compare);
    return samples[(count - 1) * percent / 100];
}

static double cpu_ns(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec * 1e9 + (double)used.tv_nsec;
}

static void print_idle_cpu(verve_endpoint *endpoint)
{
    struct pollfd wanted = {.fd = verve_fd(endpoint), .events = POLLIN};
    double start = now_ns();
    double used = cpu_ns();
    while (now_ns() < start + 5e9)
        if (verve_arm(endpoint) == 0)
            poll(&wanted, 1, 5000);
    printf("asleep on verve_fd, the process used %.3f%% of a core\n",
           100 * (cpu_ns() - used) / (now_ns() - start));
}

static void hold_sessions(int endpoints)
{
    static double samples[2][SAMPLES];
    struct pair alone = pair_open();
    struct pair crowded = pair_open();
    int report[2];
    check(pipe(report));
    double heap = heap_bytes();
    uint64_t pinned = counter(crowded.server, VERVE_PINNED_BYTES);
    pid_t crowd = crowd_start(crowded.address, endpoints, SESSIONS_EACH, report[1]);
    close(report[1]);

    int count = 0;
    for (double due = 0; poll(&(struct pollfd){report[0], POLLIN, 0}, 1, 0) == 0;) {
        verve_wait(crowded.server, 1000000);
        if (count < SAMPLES && now_ns() > due) {
            samples[0][count++] = time_call(&crowded);
            due = now_ns() + 1e6;
        }
    }
    uint64_t sessions = counter(crowded.server, VERVE_SESSIONS) - 1;
    check(sessions != (uint64_t)endpoints * SESSIONS_EACH);
    printf("%llu sessions from %d endpoints: %.0f bytes each; %lld more bytes in rings\n",
           (unsigned long long)sessions, endpoints, (heap_bytes() - heap) / (double)sessions,
           (long long)(counter(crowded.server, VERVE_PINNED_BYTES) - pinned));
    printf("a call while they connected: p50 %.1f us, p99 %.1f us\n",
           percentile(samples[0], count, 50) / 1e3, percentile(samples[0], count, 99) / 1e3);

    for (int i = 0; i < SAMPLES; i++) {
        samples[0][i] = time_call(&alone);
        samples[1][i] = time_call(&crowded);
    }
    double beside = percentile(samples[1], SAMPLES, 50);
    printf("a call beside them: p50 %.1f us, %.3f times a call alone\n", beside / 1e3,
           beside / percentile(samples[0], SAMPLES, 50));
    print_idle_cpu(crowded.server);
    child_end(crowd);
}

static void turn(const struct pair *pair)
{
    if (verve_poll(pair->client) + verve_poll(pair->server) == 0)
        usleep(20);
}

static void open_and_close(const struct pair *pair)
{
    verve_session *sessions[BATCH];
    struct verve_call calls[BATCH];
    int left = BATCH;
    for (int i = 0; i < BATCH; i++) {
        calls[i] = (struct verve_call){.method = ECHO, .done = count_down, .arg = &left};
        check(verve_connect(pair->client, pair->address, NULL, &sessions[i]) ||
              verve_submit(sessions[i], &calls[i]));
    }
    while (left)
        turn(pair);
    for (int i = 0; i < BATCH; i++)
        check(verve_disconnect(sessions[i]));
    while (counter(pair->server, VERVE_SESSIONS) > 1)
        turn(pair);
}

static void churn(int connects)
{
    struct pair pair = pair_open();
    for (int i = 0; i < 20; i++) /* until pools and tables have their size */
        open_and_close(&pair);
    double heap = heap_bytes();
    int open = descriptors();
    for (int done = 0; done < connects; done += BATCH)
        open_and_close(&pair);
    printf("%d connects and closes: %.0f more bytes of heap, %d more descriptors\n", connects,
           heap_bytes() - heap, descriptors() - open);
}

static void note_time(struct verve_call *call)
{
    *(double *)call->arg = now_ns();
}

static void kill_servers(int count)
{
    static double samples[SAMPLES];
    verve_endpoint *client = open_patient("auto");
    for (int i = 0; i < count; i++) {
        char address[64];
        verve_session *session = NULL;
        double failed_at = 0;
        struct verve_call held = {.method = HOLD, .done = note_time, .arg = &failed_at};
        pid_t server = server_start(address);
        check(verve_connect(client, address, NULL, &session) || verve_submit(session, &held) ||
              verve_invoke(session, &(struct verve_call){.method = ECHO}));
        double killed_at = now_ns();
        kill(server, SIGKILL);
        while (!failed_at)
            verve_wait(client, VERVE_FOREVER);
        samples[i] = failed_at - killed_at;
        child_end(server);
        check(verve_disconnect(session));
    }
    printf("from kill -9 to the failure of a call: p50 %.1f ms, longest %.1f ms\n",
           percentile(samples, count, 50) / 1e6, percentile(samples, count, 100) / 1e6);
}

int main(int argc, char **argv)
{
    long count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    const char *what = count > 0 && count <= 1000000 ? argv[1] : "";
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
    verve_set_logger(VERVE_LOG_WARNING, NULL, NULL);
    if (!strcmp(what, "endpoints")) {
        hold_sessions((int)count);
    } else if (!strcmp(what, "connects")) {
        churn((int)count);
    } else if (!strcmp(what, "kills") && count <= SAMPLES) {
        kill_servers((int)count);
    } else {
        fputs("Usage: bench-scale endpoints|connects|kills COUNT\n", stderr);
        return 2;
    }
    return 0;
}
