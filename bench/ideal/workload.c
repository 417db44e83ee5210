/* Runs one shape. Prints ns a call, packets a call, the calls, and the packets sent when idle. */
#include "workload.h"

#include "nic.h"

#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#define MICROSECOND 1000L
#define MILLISECOND 1000000L
#define SECOND      1000000000L

#define BATCH        10000 /* calls between readings of the clock */
#define SPARSE_MAX   1000  /* calls */
#define SETTLE       (500 * MILLISECOND)
#define HANG_SECONDS 120

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define unlikely(x)   __builtin_expect(!!(x), 0)

struct shape shape = {.depth = 1, .sessions = 1, .size = 32, .links = 1, .threads = 1};

/* It measures for at least so many calls and so long. */
static size_t least_calls = 1, least_ms, idle_ms;

static __typeof__(ideal_packets) *packets_sent;
static __typeof__(ideal_step) *step_nic; /* NULL on the ideal NIC */

/* The client's own, on lines that the server's thread does not read. */
static struct {
    _Alignas(64) uint64_t random;
    size_t completed;
    bool chained;  /* a callback submits the next call */
    bool thorough; /* every byte of a reply is compared, not just the first 8 */
    size_t ready_count;
    struct caller *ready[DEPTH_MAX];
    struct caller callers[DEPTH_MAX];
} client = {.random = 1, .thorough = true};

static struct {
    _Alignas(64) bool lockstep; /* callgrind runs one thread at a time, and would count spinning */
    cpu_set_t cores;
    sem_t go, done;
} server;

void workload_fail(const char *why)
{
    fprintf(stderr, "echo: %s\n", why);
    _exit(1);
}

static int64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* ---- Calls ---- */

/* The random number also marks the request, so that a stale or misdirected reply is caught. */
static ALWAYS_INLINE void submit(struct caller *caller)
{
    uint64_t random = client.random = client.random * 6364136223846793005u + 1;
    memcpy(caller->request, &random, sizeof(random));
    echo_submit(caller, (size_t)((unsigned __int128)random * shape.sessions >> 64));
}

ALWAYS_INLINE void workload_on_reply(struct caller *caller, const void *reply, size_t len)
{
    if (unlikely(len != shape.size || (len >= 8 && memcmp(reply, caller->request, 8) != 0)))
        workload_fail("a reply differs from its request");
    client.completed++;
    if (client.chained) {
        submit(caller);
        return;
    }
    if (unlikely(client.thorough) && len && memcmp(reply, caller->request, len) != 0)
        workload_fail("a reply differs from its request");
    client.ready[client.ready_count++] = caller;
}

static ALWAYS_INLINE void submit_ready(void)
{
    while (client.ready_count)
        submit(client.ready[--client.ready_count]);
}

/* ---- Turns of the loop ---- */

static void pin(int nth)
{
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &server.cores) && nth-- == 0) {
            cpu_set_t one = {0};
            CPU_SET(core, &one);
            pthread_setaffinity_np(pthread_self(), sizeof(one), &one);
        }
    }
}

static void *serve(void *unused)
{
    echo_open_server();
    sem_post(&server.done);
    if (!server.lockstep)
        for (pin(1);;)
            echo_poll_server();
    while (sem_wait(&server.go) == 0) {
        CALLGRIND_TOGGLE_COLLECT;
        echo_poll_server();
        CALLGRIND_TOGGLE_COLLECT;
        sem_post(&server.done);
    }
    return unused;
}

/* Named so that it is left out of the count, as the NIC is. */
static __attribute__((noinline)) void ideal_hand_over(void)
{
    sem_post(&server.go);
    sem_wait(&server.done);
}

static ALWAYS_INLINE void poll_both(size_t threads, void (*after_each)(void))
{
    if (threads == 1)
        echo_poll_server();
    else if (server.lockstep)
        ideal_hand_over();
    if (after_each)
        after_each();
    echo_poll_client();
    if (after_each)
        after_each();
}

static void turn(void)
{
    poll_both(shape.threads, step_nic);
}

static void turn_for(int64_t span, useconds_t nap)
{
    for (int64_t end = now() + span; now() < end;) {
        turn();
        if (nap)
            usleep(nap);
    }
}

static ALWAYS_INLINE void run_calls_with(size_t calls, void (*after_each)(void))
{
    size_t end = client.completed + calls;
    if (client.chained && shape.threads == 1) {
        while (client.completed < end)
            poll_both(1, after_each);
        return;
    }
    while (client.completed < end) {
        submit_ready();
        poll_both(shape.threads, after_each);
    }
}

/* Two copies, so that neither NIC's count pays for the test. */
static __attribute__((noinline)) void run_calls(size_t calls)
{
    if (step_nic)
        run_calls_with(calls, step_nic);
    else
        run_calls_with(calls, NULL);
}

static void finish_calls(void)
{
    client.chained = false;
    client.thorough = true;
    while (client.ready_count < shape.depth)
        turn();
}

/* ---- Phases ---- */

static void open_endpoints(void)
{
    __typeof__(ideal_set_late) *set_late = dlsym(RTLD_DEFAULT, "ideal_set_late");
    packets_sent = dlsym(RTLD_DEFAULT, "ideal_packets");
    step_nic = dlsym(RTLD_DEFAULT, "ideal_step");
    if (!set_late || !packets_sent)
        workload_fail("libideal-nic.so is not in LD_PRELOAD");
    set_late((unsigned)shape.late);

    if (shape.threads == 1) {
        echo_open_server();
    } else {
        pthread_t thread;
        server.lockstep = RUNNING_ON_VALGRIND;
        if (sched_getaffinity(0, sizeof(server.cores), &server.cores) ||
            sem_init(&server.go, 0, 0) || sem_init(&server.done, 0, 0) ||
            pthread_create(&thread, NULL, serve, NULL) || sem_wait(&server.done))
            workload_fail("cannot start the server's thread");
    }
    echo_open_client(client.callers);
    while (!echo_connected()) {
        for (int i = 0; i < 16; i++)
            turn();
        usleep(100);
    }
    if (shape.threads > 1 && !server.lockstep)
        pin(0);
    for (size_t i = 0; i < shape.depth; i++) {
        for (size_t byte = 0; byte < shape.size; byte++)
            client.callers[i].request[byte] = (char)(byte % 251 + i);
        client.ready[client.ready_count++] = &client.callers[i];
    }
}

struct result {
    double ns;
    size_t calls;
    uint64_t packets;
};

static struct result measure_steady(void)
{
    run_calls(BATCH / 5 + 4 * shape.sessions);
    finish_calls();
    CALLGRIND_START_INSTRUMENTATION;

    /* One a turn, so that with late completions each poll finds one. */
    client.chained = !shape.outside;
    client.thorough = false;
    client.ready_count = 0;
    for (size_t i = 0; i < shape.depth; i++) {
        submit(&client.callers[i]);
        turn();
    }
    run_calls(RUNNING_ON_VALGRIND ? BATCH / 10 + shape.sessions : 5 * BATCH);

    size_t first = client.completed;
    uint64_t packets = packets_sent();
    int64_t start = now();
    int64_t span;
    CALLGRIND_ZERO_STATS;
    CALLGRIND_TOGGLE_COLLECT;
    run_calls(least_calls);
    while ((span = now() - start) < (int64_t)least_ms * MILLISECOND)
        run_calls(BATCH);
    CALLGRIND_TOGGLE_COLLECT;
    size_t calls = client.completed - first;
    struct result result = {(double)span / (double)calls, calls, packets_sent() - packets};
    CALLGRIND_DUMP_STATS;
    CALLGRIND_STOP_INSTRUMENTATION;
    return result;
}

static int by_value(const void *a, const void *b)
{
    double difference = *(const double *)a - *(const double *)b;
    return (difference > 0) - (difference < 0);
}

static double sparse_call(void)
{
    int64_t start = now();
    CALLGRIND_TOGGLE_COLLECT;
    run_calls(1);
    CALLGRIND_TOGGLE_COLLECT;
    int64_t span = now() - start;
    turn_for((int64_t)shape.gap_us * MICROSECOND, 0);
    return (double)span;
}

/* The time is the median call's, and the instructions leave out the gaps. The packets do not. */
static struct result measure_sparse(void)
{
    static double spans[SPARSE_MAX];
    CALLGRIND_START_INSTRUMENTATION;
    run_calls(BATCH / 5);
    client.thorough = false;
    sparse_call();

    size_t calls = least_ms * 1000 / shape.gap_us;
    calls = calls < least_calls ? least_calls : calls;
    calls = calls > SPARSE_MAX ? SPARSE_MAX : calls;
    uint64_t packets = packets_sent();
    CALLGRIND_ZERO_STATS;
    for (size_t i = 0; i < calls; i++)
        spans[i] = sparse_call();
    packets = packets_sent() - packets;
    CALLGRIND_DUMP_STATS;
    CALLGRIND_STOP_INSTRUMENTATION;
    qsort(spans, calls, sizeof(spans[0]), by_value);
    return (struct result){spans[calls / 2], calls, packets};
}

static uint64_t packets_when_idle(void)
{
    turn_for(SETTLE, 200);
    uint64_t packets = packets_sent();
    turn_for((int64_t)idle_ms * MILLISECOND, 200);
    return packets_sent() - packets;
}

static void read_setting(const char *setting)
{
    static const struct {
        const char *key;
        size_t *value;
        size_t least, most;
    } keys[] = {
        {"depth=", &shape.depth, 1, DEPTH_MAX}, {"sessions=", &shape.sessions, 1, SESSIONS_MAX},
        {"size=", &shape.size, 0, REQUEST_MAX}, {"late=", &shape.late, 0, IDEAL_LATE_MAX},
        {"timeout=", &shape.timeout, 0, 1},     {"copied=", &shape.copied, 0, 1},
        {"outside=", &shape.outside, 0, 1},     {"links=", &shape.links, 1, 2},
        {"gap_us=", &shape.gap_us, 0, 1000000}, {"threads=", &shape.threads, 1, 2},
        {"calls=", &least_calls, 1, 100000000}, {"ms=", &least_ms, 0, 60000},
        {"idle_ms=", &idle_ms, 0, 60000},
    };
    for (size_t i = 0; i < sizeof(keys) / sizeof(keys[0]); i++) {
        size_t len = strlen(keys[i].key);
        if (strncmp(setting, keys[i].key, len) != 0)
            continue;
        char *end;
        size_t value = *keys[i].value = strtoul(setting + len, &end, 10);
        if (end != setting + len && !*end && value >= keys[i].least && value <= keys[i].most)
            return;
        fprintf(stderr, "echo: %s is not a number from %zu to %zu\n", setting, keys[i].least,
                keys[i].most);
        exit(2);
    }
    fprintf(stderr, "echo: '%s' is not a setting; bench/ideal/shapes lists them\n", setting);
    exit(2);
}

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        read_setting(argv[i]);
    if (shape.gap_us && shape.depth > 1)
        workload_fail("gap_us needs depth=1");
    alarm(HANG_SECONDS + (unsigned)((least_ms + idle_ms) / 1000));
    open_endpoints();
    struct result result = shape.gap_us ? measure_sparse() : measure_steady();
    finish_calls();
    printf("%.1f %.3f %zu %lu\n", result.ns, (double)result.packets / (double)result.calls,
           result.calls, idle_ms ? (unsigned long)packets_when_idle() : 0);
    fflush(stdout);
    _exit(0); /* other threads still run */
}
