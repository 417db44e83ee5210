/*
 * soak SECONDS: two servers and several clients, each a process. One server is restarted gracefully
 * again and again, and the other is killed. Clients pause, flood and give up. Every byte and every
 * completion is checked, and a polite client of the first server must never fail.
 */
#include "base/compiler.h"
#include "verve.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define IDS     (1u << 26)
#define LARGEST (2 * MIB)
#define DEPTH   24

enum method {
    ECHO,
    SLOW_ECHO,
    STORE,
    KEEP,
    METHODS
};
enum server {
    GRACEFUL,
    KILLED,
    SERVERS
};
enum manner {
    POLITE,
    PAUSING,
    GREEDY,
    HASTY,
    MANNERS
};

/* What is known of each call: how often it ran, plus this if its client was told that it did not.
 */
#define NEVER_RAN 0x80

static struct {
    atomic_uint next_id;
    atomic_bool stopping;
    atomic_ulong succeeded[SERVERS][MANNERS], failed[SERVERS][MANNERS];
    _Atomic uint8_t calls[IDS];
} * shared;

static char addresses[SERVERS][32];
static volatile sig_atomic_t terminated;

static void require(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "soak: not true: %s (%s)\n", what, verve_errmsg());
    _exit(1);
}

static unsigned below(unsigned bound)
{
    return (unsigned)random() % bound;
}

/* A message is its ID, and then words that follow from it. */
static void write_message(uint32_t *words, size_t len, uint32_t id)
{
    for (uint32_t i = 0; i < len / 4; i++)
        words[i] = id + i * 2654435761u;
}

static void check_message(const uint32_t *words, size_t len, uint32_t id)
{
    for (uint32_t i = 0; i < len / 4; i++)
        require(words[i] == id + i * 2654435761u, "every byte is right");
}

/* ---- A server ---- */

struct body {
    struct iovec place;
    uint32_t id;
};

static void on_body(verve_request *request, int status, void *arg)
{
    struct body *body = arg;
    if (!status)
        check_message(body->place.iov_base, body->place.iov_len, body->id);
    verve_reply(request, &body->id, sizeof(body->id));
    free(body->place.iov_base);
    free(body);
}

static void give_up(verve_request *request, void *arg)
{
    (void)arg;
    verve_fail(request, 0);
}

static void handle(verve_request *request, const void *data, size_t len, void *method)
{
    uint32_t id = *(const uint32_t *)data;
    check_message(data, len, id);
    require(shared->calls[id]++ == 0, "a call runs at most once, and not if it was said not to");
    if (*(int *)method == STORE) {
        struct body *body = malloc(sizeof(*body));
        size_t body_len = verve_request_body_len(request);
        *body = (struct body){{malloc(body_len), body_len}, id};
        require(!verve_receive(request, &body->place, 1, on_body, body), "a body can be received");
    } else if (*(int *)method == KEEP) {
        if (verve_on_cancel(request, give_up, NULL))
            give_up(request, NULL);
    } else {
        if (*(int *)method == SLOW_ECHO)
            usleep(2000);
        verve_reply(request, data, len);
    }
}

static void on_term(int number)
{
    terminated = number;
}

static void serve(enum server which, enum manner unused)
{
    static int methods[METHODS] = {ECHO, SLOW_ECHO, STORE, KEEP};
    verve_endpoint *endpoint;
    (void)unused;
    require(!verve_open(&endpoint, NULL), "a server opens");
    for (int i = 0; i < METHODS; i++)
        require(!verve_handle(endpoint, (uint16_t)i, handle, &methods[i], i == SLOW_ECHO),
                "it handles");
    while (verve_listen(endpoint, addresses[which]) && !terminated) /* until the last one lets go */
        usleep(1000);
    while (!terminated)
        verve_wait(endpoint, 10 * MILLISECOND);
    require(!verve_drain(endpoint, 60 * SECOND) && !verve_close(endpoint), "it drains and closes");
}

/* ---- A client ---- */

struct caller {
    struct verve_call call;
    struct iovec body;
    uint32_t *message;
    bool in_flight;
};

static enum server server;
static enum manner manner;

static bool is_allowed(int status)
{
    bool lost = status == -ECONNRESET || status == -EHOSTDOWN || status == -EHOSTUNREACH;
    bool shed = status == -ETIMEDOUT || status == -EBUSY || status == -ECANCELED;
    /* A drain gives up on a client that pauses for long, as any may on a loaded machine. */
    return (lost && (server == KILLED || manner == PAUSING)) || (shed && manner == HASTY);
}

static void on_done(struct verve_call *call)
{
    struct caller *caller = container_of(call, struct caller, call);
    uint32_t id = caller->message[0];
    require(caller->in_flight, "a call completes once");
    caller->in_flight = false;
    if (call->status) {
        require(is_allowed(call->status), "the call may fail so");
        require(call->may_have_run || !atomic_fetch_or(&shared->calls[id], NEVER_RAN),
                "may_have_run is right");
        shared->failed[server][manner]++;
        return;
    }
    require(call->reply_len == call->request_len && shared->calls[id] == 1, "the reply is whole");
    check_message(call->reply, call->reply_len, id);
    shared->succeeded[server][manner]++;
}

static void submit(verve_session *session, struct caller *caller)
{
    static const unsigned sizes[] = {32, 32, 32, 1000, 9000, 100000, LARGEST};
    size_t len =
        4 + below(sizes[manner == GREEDY ? COUNT_OF(sizes) - 1 : below(COUNT_OF(sizes))]) / 4 * 4;
    uint16_t method = (uint16_t)below(manner == HASTY ? METHODS : KEEP);
    uint32_t id = shared->next_id++;
    require(id < IDS, "IDs are left");
    write_message(caller->message, len, id);
    caller->body = (struct iovec){caller->message, len};
    caller->call = (struct verve_call){
        .method = method,
        .request = caller->message,
        .request_len = method == STORE ? 4 : len,
        .body = &caller->body,
        .body_count = method == STORE,
        .timeout_ns = manner == HASTY ? (1 + below(50)) * MILLISECOND : 120 * SECOND,
        .done = on_done,
    };
    caller->in_flight = true;
    require(!verve_submit(session, &caller->call), "a call is accepted");
}

static void call(enum server which, enum manner how)
{
    static struct caller callers[DEPTH];
    verve_endpoint *endpoint;
    verve_session *sessions[3];
    server = which;
    manner = how;
    require(!verve_open(&endpoint, NULL), "a client opens");
    for (size_t i = 0; i < COUNT_OF(sessions); i++)
        require(!verve_connect(endpoint, addresses[server], NULL, &sessions[i]), "it connects");
    int depth = manner == HASTY ? DEPTH : 4;
    for (int i = 0; i < depth; i++)
        callers[i].message = malloc(LARGEST + 4);
    for (bool busy = true; busy; verve_wait(endpoint, 10 * MILLISECOND)) {
        busy = !shared->stopping;
        for (int i = 0; i < depth; i++) {
            if (!callers[i].in_flight && !shared->stopping)
                submit(sessions[below(COUNT_OF(sessions))], &callers[i]);
            busy |= callers[i].in_flight;
        }
        if (manner == HASTY && !below(20))
            verve_cancel(&callers[below(DEPTH)].call);
        if (manner == PAUSING && !below(50) && !verve_flush(endpoint))
            usleep(below(300000));
    }
    require(!verve_close(endpoint), "it closes");
}

/* ---- The supervisor ---- */

static pid_t spawn(void (*role)(enum server, enum manner), enum server which, enum manner how)
{
    pid_t child = fork();
    require(child >= 0, "a process starts");
    if (child)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    srandom((unsigned)getpid());
    role(which, how);
    exit(0);
}

static void await(pid_t child, int expected)
{
    int status;
    require(waitpid(child, &status, 0) == child && status == expected,
            "a process ends as it should");
}

/* The successor starts while the old one drains. */
static void restart(pid_t *running, enum server which)
{
    pid_t old = *running;
    kill(old, which == KILLED ? SIGKILL : SIGTERM);
    *running = spawn(serve, which, POLITE);
    await(old, which == KILLED ? SIGKILL : 0);
}

static void report(int restarts)
{
    static const char *const manners[] = {"polite", "pausing", "greedy", "hasty"};
    printf("%d restarts of each server\n", restarts);
    for (int i = 0; i < SERVERS * MANNERS; i++)
        printf("%-8s %-8s %9lu succeeded %7lu failed\n", i / MANNERS ? "killed" : "graceful",
               manners[i % MANNERS], (unsigned long)shared->succeeded[i / MANNERS][i % MANNERS],
               (unsigned long)shared->failed[i / MANNERS][i % MANNERS]);
    require(shared->succeeded[GRACEFUL][POLITE], "calls were made");
}

int main(int argc, char **argv)
{
    long seconds = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    require(seconds > 0 && seconds <= 3600, "the one argument is 1 to 3600 seconds");
    shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(shared != MAP_FAILED, "there is memory");
    verve_set_logger(VERVE_LOG_ERROR, NULL, NULL);
    signal(SIGTERM, on_term);
    pid_t servers[SERVERS];
    pid_t clients[SERVERS * MANNERS];
    for (int i = 0; i < SERVERS; i++) {
        snprintf(addresses[i], sizeof(addresses[i]), "127.2.%d.%d:%d", getpid() / 250 % 250,
                 getpid() % 250 + 1, 7700 + i);
        servers[i] = spawn(serve, i, POLITE);
    }
    for (int i = 0; i < SERVERS * MANNERS; i++)
        clients[i] = spawn(call, i / MANNERS, i % MANNERS);
    int restarts = 0;
    for (time_t end = time(NULL) + seconds; time(NULL) < end; restarts++) {
        for (int i = 0; i < SERVERS; i++) {
            usleep(below(400000));
            restart(&servers[i], i);
        }
    }
    shared->stopping = true;
    for (int i = 0; i < SERVERS * MANNERS; i++)
        await(clients[i], 0);
    for (int i = 0; i < SERVERS; i++) {
        kill(servers[i], SIGTERM);
        await(servers[i], 0);
    }
    report(restarts);
    return 0;
}
