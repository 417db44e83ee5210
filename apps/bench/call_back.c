#include "call_back.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "answer.h"
#include "flow.h"
#include "protocol.h"

struct call_back {
    struct flow flow;
    struct histogram latency;
    verve_request *request; /* owed a reply while the flow runs; otherwise NULL */
    bool released;
    verve_session *sessions[];
};

struct order {
    int port, sessions;
    struct workload workload;
    struct quota quota;
};

static void destroy(struct call_back *state)
{
    for (uint32_t i = 0; i < state->flow.session_count; i++)
        verve_disconnect(state->sessions[i]);
    free(state);
}

static void report(struct flow *flow)
{
    struct call_back *state = flow->owner;

    if (flow->errors)
        answer_refusal(state->request, "%s", flow->problem);
    else
        answer_text(state->request, "{}");
    state->request = NULL;
    flow_destroy(flow);
    if (state->released)
        destroy(state);
}

static bool within(json_int_t value, json_int_t lowest, json_int_t highest)
{
    return value >= lowest && value <= highest;
}

/* Refuses the request if it returns false. */
static bool read_order(struct order *order, verve_request *request, const void *data, size_t len)
{
    json_int_t port, sessions, size, reply_size, depth, calls;
    double seconds;
    int verify, bodies = false, at_random = false;
    json_t *document = answer_parse(
        request, data, len, "{s:I,s:I,s:I,s:I,s:b,s?b,s:I,s:I,s:F,s?b}", "port", &port, "sessions",
        &sessions, "size", &size, "reply_size", &reply_size, "verify", &verify, "bodies", &bodies,
        "depth", &depth, "calls", &calls, "seconds", &seconds, "random", &at_random);

    if (!document)
        return false;
    json_decref(document);
    if (!within(port, 1, UINT16_MAX) || !within(sessions, 1, MAX_SESSIONS) ||
        !within(size, 0, MAX_SIZE) || !within(reply_size, 0, MAX_SIZE) ||
        !within(depth, 1, MAX_DEPTH) || calls < 0 || seconds < 0 || seconds > MAX_SECONDS) {
        answer_refusal(request, "a number in the request is out of range");
        return false;
    }
    *order = (struct order){
        .port = (int)port,
        .sessions = (int)sessions,
        .workload = {(size_t)size, (size_t)reply_size, (uint32_t)depth, verify,
                     size <= SAMPLED_UP_TO && reply_size <= SAMPLED_UP_TO, bodies, at_random},
        .quota = {.calls = (uint64_t)calls, .seconds = seconds},
    };
    return true;
}

/* Refuses the request if it returns NULL. The new sessions copy the caller's class and transport.
 */
static struct call_back *connect_back(verve_endpoint *endpoint, verve_request *request,
                                      const struct order *order)
{
    struct verve_session_info caller = {0};
    char address[sizeof(caller.peer) + 8], tos[16];
    verve_config *same = verve_config_new();
    struct call_back *state =
        calloc(1, sizeof(*state) + (size_t)order->sessions * sizeof(verve_session *));

    verve_session_describe(verve_request_session(request), &caller, sizeof(caller));
    const char *colon = strrchr(caller.peer, ':');
    snprintf(address, sizeof(address), "%.*s:%d", colon ? (int)(colon - caller.peer) : 0,
             caller.peer, order->port);
    snprintf(tos, sizeof(tos), "%u", caller.tos);

    bool ready = state && same && verve_config_set(same, "tos", tos) == 0 &&
                 verve_config_set(same, "transports", verve_transport_name(caller.transport)) == 0;
    for (int i = 0; ready && i < order->sessions; i++) {
        ready = verve_connect(endpoint, address, same, &state->sessions[i]) == 0;
        state->flow.session_count += ready;
    }
    if (!ready) {
        answer_refusal(request, "it cannot connect to %s: %s", address,
                       state ? verve_errmsg() : "out of memory");
        if (state)
            destroy(state);
        state = NULL;
    }
    verve_config_free(same);
    return state;
}

void call_back_run(struct call_back **state, verve_endpoint *endpoint, verve_request *request,
                   const void *data, size_t len)
{
    struct order order;

    if (!read_order(&order, request, data, len))
        return;
    if (!*state)
        *state = connect_back(endpoint, request, &order);
    if (!*state)
        return;
    if ((*state)->request) {
        answer_refusal(request, "it is already calling this client");
        return;
    }

    struct flow *flow = &(*state)->flow;
    *flow = (struct flow){
        .sessions = (*state)->sessions,
        .session_count = flow->session_count,
        .latency = &(*state)->latency,
        .finished = report,
        .owner = *state,
    };
    (*state)->request = request;
    if (flow_create(flow, endpoint, &order.workload))
        report(flow);
    else
        flow_start(flow, &order.quota);
}

void call_back_add_counters(const struct call_back *state, uint64_t *values)
{
    for (uint32_t i = 0; state && i < state->flow.session_count; i++) {
        uint64_t more[VERVE_COUNTER_COUNT] = {0};
        verve_session_counters(state->sessions[i], more, VERVE_COUNTER_COUNT);
        for (int counter = 0; counter < VERVE_COUNTER_COUNT; counter++)
            values[counter] += more[counter];
    }
}

void call_back_release(struct call_back *state)
{
    if (!state)
        return;
    state->released = true;
    if (state->request)
        flow_abandon(&state->flow);
    else
        destroy(state);
}
