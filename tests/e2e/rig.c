#include "e2e/rig.h"

#include "base/clock.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#ifdef SIMULATED_NIC
#include "simnic/simnic.h"
#endif

#define ENDPOINTS_MAX 16

/* Idle turns after which the library's other threads get the core. */
#define SPINS 20

/* Idle turns after which a case is waiting for a timer, and need not look so often. */
#define LONG_WAIT 500

struct rig rig;

static struct {
    verve_endpoint *endpoint;
    bool paused;
} opened[ENDPOINTS_MAX];

void rig_init(void)
{
    /* A loopback address of its own, so that no other test takes a port that this one comes back
     * to. */
    unsigned id = (unsigned)getpid();
    snprintf(rig.address, sizeof(rig.address), "127.%u.%u.%u:0", 1 + (id >> 15), id >> 7 & 255,
             1 + (id & 127));
    setenv("VERVE_CONFIG", "/dev/null", 1);
    setenv("VERVE_TRANSPORTS", "udp", 0);
    verve_set_logger(getenv("E2E_DEBUG") ? VERVE_LOG_DEBUG : VERVE_LOG_ERROR, NULL, NULL);
#ifdef SIMULATED_NIC
    simnic_mark_polling_thread(true);
#endif
}

void rig_fini(void)
{
    for (int i = 0; i < ENDPOINTS_MAX; i++)
        if (opened[i].endpoint)
            close_endpoint(opened[i].endpoint);
#ifdef SIMULATED_NIC
    simnic_check_leaks();
#endif
}

verve_config *config_of(const char *settings)
{
    verve_config *config = verve_config_new();
    assert_ok(verve_config_load(config, NULL, NULL));
    char key[64];
    char value[256];
    for (int used; sscanf(settings, " %63[^=]=%255s%n", key, value, &used) == 2; settings += used)
        assert_ok(verve_config_set(config, key, value));
    return config;
}

static int place_of(const verve_endpoint *endpoint)
{
    int place = 0;
    while (opened[place].endpoint != endpoint)
        cr_assert_lt(++place, ENDPOINTS_MAX);
    return place;
}

static void note_event(verve_session *session, enum verve_event event, int status, void *arg)
{
    (void)arg;
    struct events *events = describe(session).accepted ? &rig.accepted : &rig.connected;
    events->last = session;
    events->ups += event == VERVE_SESSION_UP;
    events->downs += event == VERVE_SESSION_DOWN;
    if (event == VERVE_SESSION_DOWN)
        events->status = status;
}

int try_open(verve_endpoint **endpoint, const char *settings)
{
    verve_config *config = config_of(settings);
    if (getenv("E2E_KEY_FILE"))
        assert_ok(verve_config_set(config, "key_file", getenv("E2E_KEY_FILE")));
    int error = verve_open(endpoint, config);
    verve_config_free(config);
    if (error)
        return error;
    int place = place_of(NULL);
    opened[place].endpoint = *endpoint;
    opened[place].paused = false;
    return verve_watch(*endpoint, note_event, NULL);
}

verve_endpoint *open_endpoint(const char *settings)
{
    verve_endpoint *endpoint;
    assert_ok(try_open(&endpoint, settings));
    return endpoint;
}

void close_endpoint(verve_endpoint *endpoint)
{
    opened[place_of(endpoint)].endpoint = NULL;
    assert_ok(verve_close(endpoint));
}

static void echo(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    rig.handled++;
    cr_assert_eq((uintptr_t)data % 8, 0);
    assert_ok(verve_reply(request, data, len));
}

static void hold(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)data, (void)len, (void)arg;
    rig.handled++;
    cr_assert_lt(rig.held_count, HELD_MAX);
    rig.held[rig.held_count++] = request;
}

void serve(verve_endpoint *endpoint, const char *address)
{
    struct verve_endpoint_info info;
    assert_ok(verve_handle(endpoint, ECHO, echo, NULL, 0));
    assert_ok(verve_handle(endpoint, HOLD, hold, NULL, 0));
    assert_ok(verve_listen(endpoint, address));
    assert_ok(verve_describe(endpoint, &info, sizeof(info)));
    memcpy(rig.address, info.address, sizeof(rig.address));
}

verve_session *dial(verve_endpoint *endpoint, const char *address, const char *overrides)
{
    verve_session *session;
    verve_config *config = overrides[0] ? config_of(overrides) : NULL;
    assert_ok(verve_connect(endpoint, address, config, &session));
    verve_config_free(config);
    return session;
}

void start_server(const char *settings)
{
    rig.server = open_endpoint(settings);
    serve(rig.server, rig.address);
}

void start_client(const char *settings)
{
    rig.client = open_endpoint(settings);
    rig.session = dial(rig.client, rig.address, "");
}

void start_pair(const char *server_settings, const char *client_settings)
{
    start_server(server_settings);
    start_client(client_settings);
    run_until(describe(rig.session).transport);
}

void set_paused(verve_endpoint *endpoint, bool paused)
{
    opened[place_of(endpoint)].paused = paused;
}

int64_t now_ns(void)
{
    return clock_from_kernel();
}

void turn(void)
{
    if (rig.each_turn)
        rig.each_turn();
    static int idle_turns;
    int work = 0;
    for (int i = 0; i < ENDPOINTS_MAX; i++) {
        int done = opened[i].endpoint && !opened[i].paused ? verve_poll(opened[i].endpoint) : 0;
        cr_assert_geq(done, 0, "%s", verve_errmsg());
        work += done;
    }
    idle_turns = work ? 0 : idle_turns + 1;
    if (idle_turns > SPINS)
        usleep(idle_turns > LONG_WAIT ? 500 : 20);
}

void run_for(int64_t ns)
{
    for (int64_t end = now_ns() + ns; now_ns() < end;)
        turn();
}

static void record(struct verve_call *call)
{
    struct tracked *tracked = call->arg;
    cr_assert_eq(++tracked->completions, 1);
    if (call->status)
        snprintf(tracked->reason, sizeof(tracked->reason), "%s", verve_errmsg());
    else if (call->reply_len)
        memcpy(tracked->reply, call->reply, MIN(call->reply_len, sizeof(tracked->reply)));
}

void submit(verve_session *session, struct tracked *tracked)
{
    tracked->completions = 0;
    tracked->call.done = record;
    tracked->call.arg = tracked;
    assert_ok(verve_submit(session, &tracked->call));
}

void start_call(verve_session *session, struct tracked *tracked, uint16_t method)
{
    *tracked = (struct tracked){.call = {.method = method, .request = "ping", .request_len = 5}};
    submit(session, tracked);
}

void await_status(struct tracked *tracked, int status)
{
    run_until(tracked->completions);
    cr_assert_eq(tracked->call.status, status, "wanted %d, got %d: %s", status,
                 tracked->call.status, tracked->reason);
}

void check_echo(verve_session *session)
{
    struct tracked echoed;
    start_call(session, &echoed, ECHO);
    await_status(&echoed, 0);
    cr_assert_str_eq(echoed.reply, "ping");
}

void check_echo_of(verve_session *session, size_t len)
{
    char *request = malloc(len + 1);
    char *response = calloc(1, len + 1);
    fill(request, len, (unsigned)len);
    struct tracked echoed = {.call = {.method = ECHO,
                                      .request = request,
                                      .request_len = len,
                                      .response = response,
                                      .response_size = len,
                                      .timeout_ns = VERVE_FOREVER}};
    submit(session, &echoed);
    await_status(&echoed, 0);
    cr_assert_eq(echoed.call.reply_len, len);
    cr_assert(is_filled(response, len, (unsigned)len), "%zu bytes came back changed", len);
    cr_assert_eq(response[len], 0);
    free(request);
    free(response);
}

/* No two words are equal, so a fragment in the wrong place shows. */
static uint64_t word_at(size_t offset, unsigned seed)
{
    return (offset + ((uint64_t)seed << 32) + 1) * 0x9e3779b97f4a7c15;
}

void fill(void *memory, size_t len, unsigned seed)
{
    for (size_t offset = 0; offset < len; offset += 8) {
        uint64_t word = word_at(offset, seed);
        if (len - offset >= 8)
            memcpy((char *)memory + offset, &word, 8);
        else
            memcpy((char *)memory + offset, &word, len - offset);
    }
}

bool is_filled(const void *memory, size_t len, unsigned seed)
{
    size_t offset = 0;
    for (uint64_t word; len - offset >= 8; offset += 8) {
        memcpy(&word, (const char *)memory + offset, 8);
        if (word != word_at(offset, seed))
            return false;
    }
    uint64_t last = word_at(offset, seed);
    return offset == len || !memcmp((const char *)memory + offset, &last, len - offset);
}

uint64_t counter(verve_endpoint *endpoint, enum verve_counter which)
{
    uint64_t values[VERVE_COUNTER_COUNT];
    assert_ok(verve_counters(endpoint, values, VERVE_COUNTER_COUNT));
    return values[which];
}

struct verve_session_info describe(verve_session *session)
{
    struct verve_session_info info;
    assert_ok(verve_session_describe(session, &info, sizeof(info)));
    return info;
}

enum verve_transport link_under_test(void)
{
    const char *wanted = getenv("VERVE_TRANSPORTS");
    enum verve_transport transport = VERVE_TRANSPORT_RC;
    char name[8] = "";
    sscanf(wanted ? wanted : "", "%7[^_]", name);
    while (strcmp(name, verve_transport_name(transport)) != 0)
        cr_assert_leq(++transport, VERVE_TRANSPORT_DC, "VERVE_TRANSPORTS must name one link");
    return transport;
}

int count_entries(const char *folder)
{
    int count = 0;
    DIR *entries = opendir(folder);
    while (entries && readdir(entries))
        count++;
    cr_assert(entries && !closedir(entries), "cannot list %s", folder);
    return count;
}
