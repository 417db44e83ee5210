/*
 * Endpoints for the end-to-end suite, which uses only the public header. VERVE_TRANSPORTS picks
 * the link, and E2E_KEY_FILE seals it. One thread polls every endpoint, so a test can hold either
 * end still.
 */
#ifndef VERVE_TESTS_E2E_RIG_H
#define VERVE_TESTS_E2E_RIG_H

#include "base/compiler.h"
#include "verve.h"

#include <criterion/criterion.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

/* Only a broken library takes this long, even under emulation. */
#define PATIENCE (60 * SECOND)

#define HELD_MAX 256

/* Every server has these. */
enum method {
    ECHO = 1,
    HOLD, /* adds the request to rig.held, unanswered */
    OWN,  /* this and the rest are for a test's own handlers */
};

struct events {
    int ups, downs;
    int status; /* of the last DOWN */
    verve_session *last;
};

struct rig {
    verve_endpoint *server, *client;
    verve_session *session;
    char address[64];
    atomic_int handled;
    verve_request *held[HELD_MAX];
    int held_count;
    struct events accepted, connected;
    void (*each_turn)(void); /* or NULL */
};

/* A call that records how it ended. */
struct tracked {
    struct verve_call call;
    int completions;
    char reply[64]; /* its first bytes */
    char reason[1024];
};

extern struct rig rig;

void rig_init(void);
void rig_fini(void);

#define SUITE(name) TestSuite(name, .init = rig_init, .fini = rig_fini, .timeout = 240)

/* `settings` is like "slots=4 mtu=1024", and may be empty. */
verve_config *config_of(const char *settings);
int try_open(verve_endpoint **endpoint, const char *settings);
verve_endpoint *open_endpoint(const char *settings);
void close_endpoint(verve_endpoint *endpoint);
void serve(verve_endpoint *endpoint, const char *address);
verve_session *dial(verve_endpoint *endpoint, const char *address, const char *overrides);

/* Opens rig.server, at the address that it had before if it had one. */
void start_server(const char *settings);
void start_client(const char *settings);

/* Both, and waits for the session. */
void start_pair(const char *server_settings, const char *client_settings);

/* A paused endpoint's loop does not turn, but its control thread still runs. */
void set_paused(verve_endpoint *endpoint, bool paused);

int64_t now_ns(void);
void turn(void);
void run_for(int64_t ns);

#define run_until(condition)                                                                       \
    for (int64_t give_up_at = now_ns() + PATIENCE; !(condition); turn())                           \
    cr_assert_lt(now_ns(), give_up_at, "gave up waiting for " #condition)

#define assert_ok(result) cr_assert_eq(result, 0, #result ": %s", verve_errmsg())
#define assert_mentions(text, words)                                                               \
    cr_assert_not_null(strstr(text, words), "\"%s\" lacks \"%s\"", text, words)

/* Fills in `done` and `arg`, and submits. */
void submit(verve_session *session, struct tracked *tracked);
void start_call(verve_session *session, struct tracked *tracked, uint16_t method);
void await_status(struct tracked *tracked, int status);

/* One small call that must succeed. */
void check_echo(verve_session *session);

/* The same from and to ordinary memory, with every byte checked. */
void check_echo_of(verve_session *session, size_t len);

void fill(void *memory, size_t len, unsigned seed);
bool is_filled(const void *memory, size_t len, unsigned seed);

uint64_t counter(verve_endpoint *endpoint, enum verve_counter which);
struct verve_session_info describe(verve_session *session);

/* The link that this run is about. */
enum verve_transport link_under_test(void);

static inline bool is_on_verbs(void)
{
    return link_under_test() != VERVE_TRANSPORT_UDP && link_under_test() != VERVE_TRANSPORT_SHM;
}

/* The entries in a folder, such as /proc/self/fd. */
int count_entries(const char *folder);

#endif
