/* The workload on Verve. VERVE_TRANSPORTS names one link. */
#include "workload.h"

#include <verve.h>

#include <stdlib.h>

#define TIMEOUT_NS 10000000000

static verve_endpoint *server, *client;
static struct verve_endpoint_info server_info;
static verve_session *sessions[SESSIONS_MAX];

static void check(int error)
{
    if (error)
        workload_fail(verve_errmsg());
}

static void *allocate(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        workload_fail("out of memory");
    return memory;
}

static void echo(verve_request *request, const void *data, size_t len, void *arg)
{
    (void)arg;
    check(verve_reply(request, data, len));
}

static void on_done(struct verve_call *call)
{
    check(call->status);
    workload_on_reply(call->arg, call->reply, call->reply_len);
}

static verve_endpoint *open_endpoint(void)
{
    verve_endpoint *endpoint = NULL;
    verve_config *config = verve_config_new();
    check(!config || verve_config_set(config, "rc_max_sessions", "8192") ||
          verve_config_load(config, "/dev/null", NULL) ||
          (shape.links > 1 && verve_config_set(config, "transports", "all")) ||
          verve_open(&endpoint, config));
    verve_config_free(config);
    return endpoint;
}

void echo_open_server(void)
{
    verve_set_logger(VERVE_LOG_ERROR, NULL, NULL);
    server = open_endpoint();
    check(verve_handle(server, 0, echo, NULL, 0) || verve_listen(server, "127.0.0.1:0") ||
          verve_describe(server, &server_info, sizeof(server_info)));
}

void echo_open_client(struct caller *callers)
{
    client = open_endpoint();
    verve_config *overrides = verve_config_new();
    check(!overrides);
    for (size_t i = 0; i < shape.sessions; i++)
        check((shape.links > 1 && verve_config_set(overrides, "transports", i % 2 ? "rc" : "ud")) ||
              verve_connect(client, server_info.address, overrides, &sessions[i]));
    verve_config_free(overrides);

    for (struct caller *caller = callers; caller < callers + shape.depth; caller++) {
        struct verve_call *call = caller->call = allocate(sizeof(*call));
        caller->request = allocate(shape.size + 8);
        *call = (struct verve_call){
            .request = caller->request, .request_len = shape.size, .done = on_done, .arg = caller};
        if (shape.timeout) {
            call->timeout_ns = TIMEOUT_NS;
            call->flags = VERVE_CALL_FAIL_FAST;
        }
        if (shape.copied) {
            call->response = allocate(shape.size + 8);
            call->response_size = shape.size;
        }
    }
}

bool echo_connected(void)
{
    uint64_t counters[VERVE_COUNTER_COUNT];
    check(verve_counters(client, counters, VERVE_COUNTER_COUNT));
    return counters[VERVE_SESSIONS] == shape.sessions;
}

void echo_poll_server(void)
{
    verve_poll(server);
}

void echo_poll_client(void)
{
    verve_poll(client);
}

void echo_submit(struct caller *caller, size_t session)
{
    check(verve_submit(sessions[session], caller->call));
}
