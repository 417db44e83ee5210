/* bench-echo DEPTH SESSIONS CALLS: a client and a server in one thread. Prints ns per call. */
#include <verve.h>

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define DEPTH_MAX 64
#define SIZE      32

struct caller {
    struct verve_call call;
    verve_session *session;
    char request[SIZE];
};

static verve_endpoint *server, *client;
static long completed;

void measured_loop(long calls);

static void check(int error)
{
    if (!error)
        return;
    fprintf(stderr, "bench-echo: %s\n", verve_errmsg());
    exit(1);
}

static void echo(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    check(verve_reply(request, data, len));
}

static void call_again(struct verve_call *call)
{
    completed++;
    check(call->status || call->reply_len != SIZE);
    check(verve_submit(((struct caller *)call)->session, call));
}

/* Instructions are counted from here down. */
__attribute__((noinline)) void measured_loop(long calls)
{
    for (completed = 0; completed < calls;) {
        verve_poll(server);
        verve_poll(client);
    }
}

static void warm_up(struct caller *callers, long depth, long sessions)
{
    struct verve_endpoint_info info;
    check(verve_open(&server, NULL) || verve_open(&client, NULL) ||
          verve_handle(server, 0, echo, NULL, 0) || verve_listen(server, "127.0.0.1:0") ||
          verve_describe(server, &info, sizeof(info)));
    for (long i = 0; i < sessions; i++)
        check(verve_connect(client, info.address, NULL, &callers[i].session));
    for (uint64_t counters[VERVE_COUNTER_COUNT] = {0}; counters[VERVE_SESSIONS] < (size_t)sessions;
         verve_counters(client, counters, VERVE_COUNTER_COUNT)) {
        verve_poll(server);
        verve_poll(client);
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    }
    for (long i = 0; i < depth; i++) {
        callers[i].session = callers[i % sessions].session;
        callers[i].call = (struct verve_call){
            .request = callers[i].request, .request_len = SIZE, .done = call_again};
        check(verve_submit(callers[i].session, &callers[i].call));
    }
    while (completed < 10000) {
        verve_poll(server);
        verve_poll(client);
    }
}

int main(int argc, char **argv)
{
    static struct caller callers[DEPTH_MAX];
    long depth = argc == 4 ? strtol(argv[1], NULL, 10) : 0;
    long sessions = argc == 4 ? strtol(argv[2], NULL, 10) : 0;
    long calls = argc == 4 ? strtol(argv[3], NULL, 10) : 0;
    if (sessions < 1 || sessions > depth || depth > DEPTH_MAX || calls < 1) {
        fputs("Usage: bench-echo DEPTH SESSIONS CALLS\n", stderr);
        return 2;
    }
    struct timespec start;
    struct timespec end;
    verve_set_logger(VERVE_LOG_ERROR, NULL, NULL);
    warm_up(callers, depth, sessions);
    clock_gettime(CLOCK_MONOTONIC, &start);
    measured_loop(calls);
    clock_gettime(CLOCK_MONOTONIC, &end);
    double ns = (double)(end.tv_sec - start.tv_sec) * 1e9 + (double)(end.tv_nsec - start.tv_nsec);
    printf("%.1f\n", ns / (double)completed);
    return 0;
}
